//! A sidecar's account of its work at one moment.

use serde::{Deserialize, Serialize};

use crate::Stated;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Activity {
    pub app_id: String,
    /// It has asked its app for subscriptions, and each has joined its group.
    pub subscribed: bool,
    pub draining: bool,
    pub problems: Vec<Problem>,
    pub subscriptions: Vec<Subscribed>,
    pub published: Vec<Published>,
}

/// Something that is wrong now.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Problem {
    /// `error` or `warning`.
    pub severity: String,
    /// Such as `appAbsent`, `noHandler` or, for what is wrong in the files, `resources`.
    pub kind: String,
    /// With its remedy.
    pub cause: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subscribed {
    #[serde(flatten)]
    pub stated: Stated,
    pub paused: bool,
    /// How many calls are running. `calls` has only the oldest of very many.
    pub running: u64,
    pub calls: Vec<RunningCall>,
    /// Messages that wait in this replica for their next attempt.
    pub retrying: u64,
    pub totals: Totals,
    /// Only when asked for, and if the broker answers.
    pub at_broker: Option<AtBroker>,
}

/// Since the sidecar started.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    /// Messages that have ended in any way.
    pub ended: u64,
    pub retries: u64,
    pub dead_letters: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct AtBroker {
    pub waiting: u64,
    pub running: Option<u64>,
    pub parked: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunningCall {
    /// Names it to `cancel`.
    pub id: String,
    /// Of a bulk call, the first message's, as is `attempt`.
    pub event_id: Option<String>,
    /// The start of its payload, as text.
    pub excerpt: String,
    pub attempt: u32,
    pub messages: usize,
    pub age_seconds: f64,
    /// It has outlasted its `expectedDuration`.
    pub overdue: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Published {
    pub pubsub: String,
    pub topic: String,
    pub count: u64,
}
