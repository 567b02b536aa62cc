//! Errors of brokers, and the causes of any error.

use std::error::Error;

/// What a caller should do about a [`BrokerError`]. Drivers classify; nobody reads the text to decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Down, restarting, throttling or timed out: the same call may work later.
    Unavailable,
    /// The credentials are wrong or lack a right.
    Denied,
    /// The broker will never take this request as it is.
    Rejected,
}

/// A failed broker operation. Its text names the cause and never holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct BrokerError {
    pub kind: ErrorKind,
    pub cause: String,
}

impl BrokerError {
    pub fn unavailable(cause: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Unavailable, cause: cause.into() }
    }

    pub fn denied(cause: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Denied, cause: cause.into() }
    }

    pub fn rejected(cause: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Rejected, cause: cause.into() }
    }

    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }
}

/// An error and all that led to it, outermost first.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The outer errors of HTTP libraries say little.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
