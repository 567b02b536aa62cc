//! The record that a dead letter carries in its metadata. It is stored, so it is versioned.

use std::fmt;

use jiff::Timestamp;

use crate::{Message, Metadata};

const PREFIX: &str = "pillion-dead-";
const VERSION: &str = "1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadReason {
    /// The attempts were used up.
    Failed,
    /// The app answered 2xx with a `status` that Dapr does not define.
    UnknownStatus,
    /// The app has no handler there: HTTP 404 or gRPC UNIMPLEMENTED.
    NoHandler,
    Undecodable,
    /// A routing rule could not be evaluated.
    RuleFailed,
    /// Its idempotency key could not be computed.
    NoKey,
    /// The app answered DROP.
    Dropped,
    Expired,
    /// No routing rule matched.
    Unmatched,
    /// An operator cancelled its call.
    Cancelled,
}

impl DeadReason {
    pub const ALL: [Self; 10] = [
        Self::Failed,
        Self::UnknownStatus,
        Self::NoHandler,
        Self::Undecodable,
        Self::RuleFailed,
        Self::NoKey,
        Self::Dropped,
        Self::Expired,
        Self::Unmatched,
        Self::Cancelled,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::UnknownStatus => "unknown-status",
            Self::NoHandler => "no-handler",
            Self::Undecodable => "undecodable",
            Self::RuleFailed => "rule-failed",
            Self::NoKey => "no-key",
            Self::Dropped => "dropped",
            Self::Expired => "expired",
            Self::Unmatched => "unmatched",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for DeadReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Where a dead letter came from, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    /// The topic as the app names it.
    pub topic: String,
    pub consumer_id: String,
    /// A [`DeadReason`] as text, so that reasons of later versions stay readable.
    pub reason: String,
    /// The app's last response, or what was wrong with the message.
    pub response: String,
    pub attempts: u32,
    pub time: Timestamp,
}

impl DeadLetter {
    /// The message with this record in place of any earlier one.
    pub fn attach_to(&self, message: &Message) -> Message {
        let mut letter = message.clone();
        for (key, value) in [
            ("version", VERSION.to_owned()),
            ("topic", self.topic.clone()),
            ("consumer", self.consumer_id.clone()),
            ("reason", self.reason.clone()),
            ("response", self.response.clone()),
            ("attempts", self.attempts.to_string()),
            ("time", format!("{:.3}", self.time)),
        ] {
            letter.metadata.insert(format!("{PREFIX}{key}"), value);
        }
        letter
    }

    /// `None` for a message that Pillion did not dead-letter.
    pub fn read(metadata: &Metadata) -> Option<Self> {
        let field = |key: &str| metadata.get(&format!("{PREFIX}{key}"));
        Some(Self {
            topic: field("topic")?.clone(),
            consumer_id: field("consumer")?.clone(),
            reason: field("reason")?.clone(),
            response: field("response").cloned().unwrap_or_default(),
            attempts: field("attempts")?.parse().ok()?,
            time: field("time")?.parse().ok()?,
        })
    }

    /// The message as it was published.
    pub fn detach_from(mut letter: Message) -> Message {
        letter.metadata.retain(|key, _| !key.starts_with(PREFIX));
        letter
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_comes_off_as_it_went_on() {
        let mut message = Message::new("body");
        message.metadata.insert("tenant".into(), "a".into());
        let record = DeadLetter {
            topic: "jobs".into(),
            consumer_id: "worker".into(),
            reason: DeadReason::Failed.to_string(),
            response: "HTTP 500".into(),
            attempts: 10,
            time: "2027-01-01T00:00:00.123Z".parse().unwrap(),
        };
        let letter = record.attach_to(&message);
        assert_eq!(letter.metadata["pillion-dead-attempts"], "10");
        assert_eq!(DeadLetter::read(&letter.metadata), Some(record));
        assert_eq!(DeadLetter::read(&message.metadata), None);
        assert_eq!(DeadLetter::detach_from(letter), message);
    }
}
