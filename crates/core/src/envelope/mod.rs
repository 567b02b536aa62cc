//! The CloudEvent around a payload. The payload's bytes are checked and copied, never parsed into
//! a tree, so numbers and spacing arrive as they were sent.

mod content;
mod read;
mod write;

pub use content::Content;
pub use read::Event;
pub use write::{Stamp, Trace, seal, wrap_raw};

pub const CLOUD_EVENT_JSON: &str = "application/cloudevents+json";
pub const OCTET_STREAM: &str = "application/octet-stream";
pub const EVENT_TYPE: &str = "com.dapr.event.sent";

/// Message metadata that marks a payload which claimed to be JSON and was not. In the envelope it
/// is a string, like a real JSON string, yet its quotes are ours and must come off again.
const QUOTED: &str = "pillion-data-quoted";

/// How every envelope that [`seal`] makes around a JSON payload begins.
const DATA_FIRST: &str = r#"{"data":"#;

#[derive(Debug, thiserror::Error)]
pub enum EnvelopeError {
    #[error("it is not UTF-8 text")]
    NotText,
    #[error("it is not a JSON object")]
    NotAnObject,
    #[error("it is not valid JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("its data_base64 is not a base64 string")]
    NotBase64,
}

#[cfg(test)]
mod tests;
