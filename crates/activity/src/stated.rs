//! A subscription, whole enough for a command to act on it or write it to a file.

use pillion_config::{Bulk, Origin, Subscription, SubscriptionSpec};
use pillion_core::Metadata;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stated {
    pub pubsub: String,
    pub topic: String,
    pub origin: Origin,
    pub metadata: Metadata,
    /// Each is a match and a path; the default has an empty match.
    pub routes: Vec<(String, String)>,
    pub dead_letter_topic: Option<String>,
    /// The most messages in a call, and the most milliseconds to wait for them.
    pub bulk: Option<(i64, i64)>,
}

impl From<&Subscription> for Stated {
    fn from(subscription: &Subscription) -> Self {
        let SubscriptionSpec { pubsub, topic, metadata, routes, bulk, .. } = subscription.spec();
        let bulk = bulk.map(|bulk| (bulk.max_messages as i64, bulk.max_wait.as_millis() as i64));
        let dead_letter_topic = subscription.dead_letter_topic.clone();
        Self { pubsub, topic, origin: subscription.origin, metadata, routes, dead_letter_topic, bulk }
    }
}

impl Stated {
    /// `None` if a sidecar of another version has stated what this one cannot read.
    pub fn of_app(&self, app_id: &str) -> Option<Subscription> {
        let Self { pubsub, topic, origin, metadata, routes, dead_letter_topic, bulk } = self.clone();
        let bulk = bulk.map(|(messages, milliseconds)| Bulk::new(messages, milliseconds));
        let dead_letter_topic = dead_letter_topic.unwrap_or_default();
        let spec = SubscriptionSpec { pubsub, topic, metadata, routes, dead_letter_topic, bulk };
        Some(spec.check(origin).ok()?.for_app(app_id))
    }
}
