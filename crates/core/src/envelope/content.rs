use super::{CLOUD_EVENT_JSON, OCTET_STREAM};

/// How a payload travels, by its content type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Json,
    /// The publisher's own envelope.
    CloudEvent,
    Text,
    Binary,
    /// As text if it is UTF-8, else as binary.
    Other,
}

impl Content {
    pub fn of(content_type: &str) -> Self {
        let essence = content_type.split(';').next().unwrap_or_default().trim();
        let is = |name: &str| essence.eq_ignore_ascii_case(name);
        if is("application/json") {
            Self::Json
        } else if is(CLOUD_EVENT_JSON) {
            Self::CloudEvent
        } else if is(OCTET_STREAM) || is("application/cloudevents+protobuf") {
            Self::Binary
        } else if is("application/xml") || essence.get(..5).is_some_and(|kind| kind.eq_ignore_ascii_case("text/")) {
            Self::Text
        } else {
            Self::Other
        }
    }
}
