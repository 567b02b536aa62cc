//! The subscriptions that an app states in its own code.

use pillion_config::{Bulk, SubscriptionSpec};
use pillion_proto::runtime::TopicSubscription;

use crate::json::{self, Object};

/// A mistake in one entry leaves the others usable.
pub fn from_json(body: &[u8]) -> Result<Vec<Result<SubscriptionSpec, String>>, String> {
    if body.trim_ascii().is_empty() {
        return Ok(Vec::new());
    }
    let entries =
        json::objects(body).map_err(|cause| format!("the answer to GET /dapr/subscribe is unusable: {cause}"))?;
    let numbered =
        |(index, entry)| read(entry).map_err(|cause| format!("entry {} of /dapr/subscribe: {cause}", index + 1));
    Ok(entries.iter().enumerate().map(numbered).collect())
}

fn read(entry: &Object) -> Result<SubscriptionSpec, String> {
    let written: Object = entry.get("routes", "an object")?;
    let rules: Vec<Object> = written.get("rules", "an array of objects")?;
    let mut routes =
        rules.iter().map(|rule| Ok((rule.text("match")?, rule.text("path")?))).collect::<Result<Vec<_>, String>>()?;
    let default = [written.text("default")?, entry.text("route")?].into_iter().find(|path| !path.is_empty());
    routes.extend(default.map(|path| (String::new(), path)));

    let bulk: Object = entry.get("bulkSubscribe", "an object")?;
    let limits =
        Bulk::new(bulk.get("maxMessagesCount", "a whole number")?, bulk.get("maxAwaitDurationMs", "a whole number")?);
    Ok(SubscriptionSpec {
        pubsub: entry.text("pubsubname")?,
        topic: entry.text("topic")?,
        metadata: entry.metadata()?,
        routes,
        dead_letter_topic: entry.text("deadLetterTopic")?,
        bulk: bulk.get::<bool>("enabled", "true or false")?.then_some(limits),
    })
}

pub fn from_grpc(subscription: TopicSubscription) -> SubscriptionSpec {
    let TopicSubscription { pubsub_name, topic, metadata, routes, dead_letter_topic, bulk_subscribe } = subscription;
    let written = routes.unwrap_or_default();
    let mut routes: Vec<_> = written.rules.into_iter().map(|rule| (rule.r#match, rule.path)).collect();
    // gRPC needs no path: with no route at all, handlers go by the topic.
    if routes.is_empty() || !written.default.is_empty() {
        routes.push((String::new(), written.default));
    }
    let bulk = bulk_subscribe.filter(|bulk| bulk.enabled);
    let bulk = bulk.map(|bulk| Bulk::new(bulk.max_messages_count.into(), bulk.max_await_duration_ms.into()));
    SubscriptionSpec { pubsub: pubsub_name, topic, metadata, routes, dead_letter_topic, bulk }
}
