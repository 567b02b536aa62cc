//! A message in a report, with its bytes unchanged.

use base64::prelude::{BASE64_STANDARD, Engine};
use pillion_core::envelope::{self, Event};
use pillion_core::{Message, Metadata};
use serde::Serialize;
use serde_json::value::RawValue;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Content {
    /// These three are the CloudEvent's `id`, `time` and `source`, if there is one.
    pub event_id: Option<String>,
    pub published: Option<String>,
    pub source: Option<String>,
    /// The publisher's.
    pub metadata: Metadata,
    #[serde(flatten)]
    pub payload: Payload,
}

#[derive(Debug, Serialize)]
pub enum Payload {
    #[serde(rename = "data")]
    Json(Box<RawValue>),
    #[serde(rename = "data")]
    Text(String),
    #[serde(rename = "dataBase64")]
    Base64(String),
}

impl Content {
    pub(crate) fn of(message: Message, is_raw: bool) -> Self {
        let event = Event::parse(&message.body).ok().filter(|event| !is_raw && event.is_cloud_event());
        let attribute = |name| Some(event.as_ref()?.text(name)?.into_owned());
        Self {
            event_id: attribute("id"),
            published: attribute("time"),
            source: attribute("source"),
            payload: Payload::of(&message, event.as_ref()),
            metadata: message.metadata.clone(),
        }
    }
}

impl Payload {
    /// What was published: the envelope's data, or the whole body if there is no readable envelope.
    fn of(message: &Message, event: Option<&Event>) -> Self {
        let unwrapped = event.and_then(|event| Some((event.payload(&message.metadata).ok()?, event.payload_type())));
        let is_json =
            unwrapped.as_ref().is_some_and(|(_, kind)| envelope::Content::of(kind) == envelope::Content::Json);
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
