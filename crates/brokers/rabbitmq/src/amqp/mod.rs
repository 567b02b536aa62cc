//! Connections and channels on `amq-protocol`, the codec of the `lapin` client.
//!
//! `lapin` itself gives each connection a thread, which triples the CPU that a message costs here. This client runs on
//! the caller's runtime, and sends a request when it is made, not when it is awaited, so a sequence travels as one write.

mod channel;
mod confirms;
mod connection;
mod frames;
mod handshake;
mod methods;
mod session;

use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::ShortString;
use bytes::Bytes;
pub use channel::Channel;
pub use connection::Connection;
pub use frames::is_writable;
pub use handshake::Server;
use pillion_core::BrokerError;

pub const CONTENT_TOO_LARGE: u16 = 311;
pub const ACCESS_REFUSED: u16 = 403;
pub const NOT_FOUND: u16 = 404;
pub const RESOURCE_LOCKED: u16 = 405;
pub const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

pub type Result<T> = std::result::Result<T, Fault>;

/// Why a request failed.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The reply code with which the broker refused the channel or the sign-in, or else 0.
    pub code: u16,
    pub text: String,
}

impl Fault {
    pub fn passing(text: impl Into<String>) -> Self {
        Self { code: 0, text: text.into() }
    }
}

impl From<Fault> for BrokerError {
    fn from(Fault { code, text }: Fault) -> Self {
        match code {
            ACCESS_REFUSED | NOT_ALLOWED => Self::denied(text),
            CONTENT_TOO_LARGE | PRECONDITION_FAILED => Self::rejected(text),
            _ => Self::unavailable(text),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Content {
    pub properties: BasicProperties,
    pub body: Bytes,
}

/// A message that a channel holds until it is acknowledged or the channel closes.
#[derive(Debug)]
pub struct Incoming {
    pub tag: u64,
    /// Empty for a message that was got without a consumer.
    pub consumer: ShortString,
    pub redelivered: bool,
    pub content: Content,
}

/// Checks text for a field that holds 255 bytes.
pub fn short(what: &str, text: &str) -> std::result::Result<ShortString, BrokerError> {
    let fitting = ShortString::try_new(text).ok().filter(|_| !text.contains('\0'));
    fitting.ok_or_else(|| BrokerError::rejected(format!("on RabbitMQ, {what} has at most 255 bytes and no NUL")))
}
