use std::fmt::Display;

use fe2o3_amqp_types::definitions::Error;
use pillion_core::{BrokerError, ErrorKind};

use super::text_of;

/// A failed AMQP operation.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The broker's name for it, such as `amqp:not-found`. Empty if it is not the broker's word.
    pub condition: String,
    pub error: BrokerError,
}

impl Fault {
    pub const NOT_FOUND: &str = "amqp:not-found";
    pub const BUSY: &str = "com.microsoft:server-busy";
    pub const TIMEOUT: &str = "com.microsoft:timeout";
    pub const LOCK_LOST: &str = "com.microsoft:message-lock-lost";
    pub const SESSION_LOCK_LOST: &str = "com.microsoft:session-lock-lost";
    pub const TOO_LARGE: &str = "amqp:link:message-size-exceeded";
    const UNAUTHORIZED: &str = "amqp:unauthorized-access";

    pub fn new(condition: &str, description: &str) -> Self {
        let kind = match condition {
            Self::UNAUTHORIZED | "com.microsoft:auth-failed" => ErrorKind::Denied,
            Self::NOT_FOUND
            | Self::TOO_LARGE
            | Self::LOCK_LOST
            | Self::SESSION_LOCK_LOST
            | "amqp:not-allowed"
            | "amqp:not-implemented"
            | "amqp:decode-error"
            | "amqp:invalid-field"
            | "com.microsoft:argument-error"
            | "com.microsoft:argument-out-of-range"
            | "com.microsoft:entity-disabled" => ErrorKind::Rejected,
            _ => ErrorKind::Unavailable,
        };
        let cause = format!("{description} ({condition})").trim_start().to_owned();
        Self { condition: condition.to_owned(), error: BrokerError { kind, cause } }
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition == condition
    }

    pub(super) fn unavailable(cause: impl Display) -> Self {
        BrokerError::unavailable(cause.to_string()).into()
    }

    /// `otherwise` is the cause if the broker gave none.
    pub(super) fn from_broker(error: Option<Error>, otherwise: &str) -> Self {
        let Some(error) = error else { return Self::unavailable(otherwise) };
        let condition = serde_amqp::to_value(&error.condition).ok().as_ref().and_then(text_of);
        Self::new(&condition.unwrap_or_default(), error.description.as_deref().unwrap_or(otherwise))
    }

    /// For a reply that names no condition.
    pub(super) fn condition_of(status: i64) -> &'static str {
        match status {
            400 => "com.microsoft:argument-error",
            401 | 403 => Self::UNAUTHORIZED,
            404 => Self::NOT_FOUND,
            408 => Self::TIMEOUT,
            410 => Self::LOCK_LOST,
            429 | 503 => Self::BUSY,
            _ => "amqp:internal-error",
        }
    }
}

impl From<BrokerError> for Fault {
    fn from(error: BrokerError) -> Self {
        Self { condition: String::new(), error }
    }
}

impl From<Fault> for BrokerError {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}
