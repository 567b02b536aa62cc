//! What the engine needs of an app, whichever protocol it speaks.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use pillion_core::Message;
use pillion_core::envelope::Event;
use pillion_telemetry::TraceContext;
use tokio::sync::watch;
use uuid::Uuid;

/// One attempt at one message.
pub struct Call<'a> {
    pub pubsub: &'a str,
    pub topic: &'a str,
    /// The route, as declared.
    pub path: &'a str,
    /// For a raw subscription, the event made around the message.
    pub event: Event<'a>,
    pub message: &'a Message,
    pub raw: bool,
    /// An HTTP app is to get the bare payload.
    pub unwrap: bool,
    /// Unique, and the same at each attempt in this replica.
    pub id: Uuid,
    /// From 1.
    pub attempt: u32,
    pub trace: Option<TraceContext>,
}

impl Call<'_> {
    /// The bytes that were published. The error is the answer for a message whose envelope has none.
    pub fn payload(&self) -> Result<Bytes, Answer> {
        if self.raw {
            return Ok(self.message.body.clone());
        }
        self.event
            .payload(&self.message.metadata)
            .map_err(|error| Answer::Undecodable(format!("the payload cannot be read: {error}")))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Success,
    Drop,
    Failed(Failure),
    /// A 2xx with this `status`, which Dapr does not define.
    UnknownStatus(String),
    /// HTTP 404 or gRPC UNIMPLEMENTED.
    NoHandler(String),
    /// The message cannot be put into this protocol's form, so the app was not called.
    Undecodable(String),
    /// The app cannot have seen the message: it refused the connection, say.
    NotDelivered,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// The code that a retry policy's `matching` looks at, if the app sent one.
    pub status: Option<Status>,
    /// How long the app asks to be left alone.
    pub retry_after: Option<Duration>,
    /// What the app said, or what went wrong.
    pub response: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Http(u16),
    Grpc(u16),
}

impl Answer {
    pub(crate) fn reached_the_app(&self) -> bool {
        !matches!(self, Self::NotDelivered | Self::Undecodable(_))
    }

    /// A failure with no status code.
    pub fn failed(response: impl Into<String>) -> Self {
        Self::Failed(Failure { status: None, retry_after: None, response: response.into() })
    }
}

#[async_trait]
pub trait Handler: Send + Sync {
    /// Dropped before its end only when a deadline that the user wrote has passed.
    async fn call(&self, call: &Call<'_>) -> Answer;

    /// One call for several messages with the same route; one answer for each, in order.
    async fn call_bulk(&self, calls: &[Call<'_>]) -> Vec<Answer>;

    /// Whether the app can take calls. While it cannot, nothing is fetched for it.
    fn presence(&self) -> watch::Receiver<bool>;
}
