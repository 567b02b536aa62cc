//! The subscriptions that an app states in its own code.

use pillion_config::{Bulk, SubscriptionSpec};
use pillion_proto::runtime::TopicSubscription;

/// A mistake in one entry leaves the others usable.
pub fn from_json(body: &[u8]) -> Result<Vec<Result<SubscriptionSpec, String>>, String> {
    let entries = SubscriptionSpec::list_from_json(body).map_err(|error| error.to_line())?;
    Ok(entries.into_iter().map(|entry| entry.map_err(|error| error.cause)).collect())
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
