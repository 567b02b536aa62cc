//! What an ordered subscription keeps in order.

use crate::Group;

const BY_KEY: &str = "pillion-lanes-by-key";
const PER_CALL: &str = "pillion-lanes-per-call";

/// A lane is a run of messages that the app must see in order. Different lanes run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes {
    /// Each key has a lane, and so has each message without a key. Otherwise each partition is one lane.
    pub by_key: bool,
    /// The most messages of one lane that may be out together, to fill one bulk call.
    pub per_call: usize,
}

impl Group {
    /// How the consumer is to divide an [ordered](crate::Profile::ordered) group.
    pub fn lanes(&self) -> Lanes {
        let per_call = self.metadata.get(PER_CALL).and_then(|count| count.parse().ok());
        Lanes {
            by_key: self.metadata.get(BY_KEY).is_some_and(|flag| flag == "true"),
            per_call: per_call.unwrap_or(1).max(1),
        }
    }

    pub fn with_lanes(mut self, lanes: Lanes) -> Self {
        self.metadata.insert(BY_KEY.into(), lanes.by_key.to_string());
        self.metadata.insert(PER_CALL.into(), lanes.per_call.to_string());
        self
    }
}
