//! A payload in a report, with its bytes unchanged.

use base64::prelude::{BASE64_STANDARD, Engine};
use pillion_core::Message;
use pillion_core::envelope::{Content, Event};
use serde::Serialize;
use serde_json::value::RawValue;

#[derive(Debug, Serialize)]
pub enum Payload {
    #[serde(rename = "data")]
    Json(Box<RawValue>),
    #[serde(rename = "data")]
    Text(String),
    #[serde(rename = "dataBase64")]
    Base64(String),
}

impl Payload {
    /// What was published: the envelope's data, or the whole body if there is no readable envelope.
    pub(crate) fn of(message: &Message, event: Option<&Event>) -> Self {
        let unwrapped = event.and_then(|event| Some((event.payload(&message.metadata).ok()?, event.payload_type())));
        let is_json = unwrapped.as_ref().is_some_and(|(_, content_type)| Content::of(content_type) == Content::Json);
        let bytes = unwrapped.as_ref().map_or(&message.body, |(bytes, _)| bytes);
        match str::from_utf8(bytes) {
            Ok(text) if is_json && let Ok(json) = serde_json::from_str(text) => Self::Json(json),
            Ok(text) => Self::Text(text.to_owned()),
            Err(_) => Self::Base64(BASE64_STANDARD.encode(bytes)),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::Json(json) => json.get(),
            Self::Text(text) | Self::Base64(text) => text,
        }
    }
}
