//! Making envelopes.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::{Content, EVENT_TYPE, EnvelopeError, Event, OCTET_STREAM, QUOTED};
use crate::{Message, Metadata, random_id};

/// W3C trace context and baggage as text; each is empty if there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub parent: String,
    pub state: String,
    pub baggage: String,
}

/// What the sidecar adds to a payload.
pub struct Stamp<'a> {
    pub source: &'a str,
    pub pubsub: &'a str,
    pub topic: &'a str,
    pub trace: &'a Trace,
    pub expiration: Option<Timestamp>,
}

/// Puts a payload in its envelope. `metadata` travels along, and may hold `cloudevent.*` overrides.
/// It fails only for a publisher's own CloudEvent that is not a JSON object.
pub fn seal(
    payload: &Bytes,
    content_type: &str,
    mut metadata: Metadata,
    stamp: &Stamp,
) -> Result<Message, EnvelopeError> {
    // An app may publish again with the metadata that it was given.
    metadata.remove(QUOTED);
    let content = Content::of(content_type);
    let mut object = Object::with_room_for(payload.len());
    match (content, std::str::from_utf8(payload)) {
        (Content::CloudEvent, _) => return Ok(Message { body: complete(&Event::parse(payload)?, stamp), metadata }),
        (Content::Binary, _) | (_, Err(_)) => object.base64(payload),
        (Content::Json, Ok(text)) if serde_json::from_str::<IgnoredAny>(text).is_ok() => object.json("data", text),
        (_, Ok(text)) => {
            if content == Content::Json {
                metadata.insert(QUOTED.into(), "true".into());
            }
            object.text("data", text);
        }
    }

    let written = |name: &str| {
        let (_, value) = metadata.iter().find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty())?;
        Some(value.as_str())
    };
    object.text("datacontenttype", if content_type.is_empty() { "text/plain" } else { content_type });
    match written("cloudevent.id") {
        Some(id) => object.text("id", id),
        None => object.id(random_id()),
    }
    object.text("source", written("cloudevent.source").unwrap_or(stamp.source));
    object.json("specversion", r#""1.0""#);
    object.text("type", written("cloudevent.type").unwrap_or(EVENT_TYPE));
    if let Some(subject) = written("cloudevent.subject") {
        object.text("subject", subject);
    }
    object.time("time", Timestamp::now());
    let parent = written("cloudevent.traceparent").or(written("cloudevent.traceid")).unwrap_or(&stamp.trace.parent);
    object.text("traceid", parent);
    object.text("traceparent", parent);
    object.text("tracestate", written("cloudevent.tracestate").unwrap_or(&stamp.trace.state));
    if !stamp.trace.baggage.is_empty() {
        object.text("baggage", &stamp.trace.baggage);
    }
    Ok(Message { body: object.close_with(stamp), metadata })
}

/// Keeps all that the publisher wrote in its own CloudEvent, and fills in what it left out.
fn complete(event: &Event, stamp: &Stamp) -> Bytes {
    let mut object = Object::with_room_for(event.json().len());
    for (name, value) in event.attributes() {
        let replaced = matches!(name, "topic" | "pubsubname") || name == "expiration" && stamp.expiration.is_some();
        if !replaced && (value != "null" || name == "data") {
            object.separate();
            object.quote(name);
            object.0.push(b':');
            object.0.extend_from_slice(value.as_bytes());
        }
    }
    let own_parent = event.trace_parent();
    let parent = own_parent.as_deref().unwrap_or(&stamp.trace.parent);
    let defaults = [
        ("source", "Dapr"),
        ("specversion", "1.0"),
        ("type", EVENT_TYPE),
        ("traceid", parent),
        ("traceparent", parent),
        ("tracestate", &stamp.trace.state),
    ];
    let baggage = Some(("baggage", stamp.trace.baggage.as_str())).filter(|(_, value)| !value.is_empty());
    for (name, value) in defaults.into_iter().chain(baggage).filter(|(name, _)| !event.has(name)) {
        object.text(name, value);
    }
    if !event.has("time") {
        object.time("time", Timestamp::now());
    }
    object.close_with(stamp)
}

/// The CloudEvent that a subscription with `rawPayload` is given for a message.
pub fn wrap_raw(message: &Message, id: Uuid, pubsub: &str, topic: &str) -> Bytes {
    let mut object = Object::with_room_for(message.body.len());
    object.base64(&message.body);
    object.text("datacontenttype", OCTET_STREAM);
    object.id(id);
    object.text("source", "Dapr");
    object.text("specversion", "1.0");
    object.text("type", EVENT_TYPE);
    for name in ["traceid", "traceparent", "tracestate", "baggage"] {
        if let Some(value) = message.metadata.get(name) {
            object.text(name, value);
        }
    }
    object.close_with(&Stamp { source: "", pubsub, topic, trace: &Trace::default(), expiration: None })
}

/// A JSON object being written. Names are ours and need no escaping.
struct Object(Vec<u8>);

impl Object {
    const ATTRIBUTES: usize = 512;

    fn with_room_for(payload: usize) -> Self {
        Self(Vec::with_capacity(payload + Self::ATTRIBUTES))
    }

    fn separate(&mut self) {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
    }

    fn quote(&mut self, text: &str) {
        serde_json::to_writer(&mut self.0, text).expect("a Vec takes any string");
    }

    fn json(&mut self, name: &'static str, value: &str) {
        self.separate();
        for part in ["\"", name, "\":", value] {
            self.0.extend_from_slice(part.as_bytes());
        }
    }

    fn text(&mut self, name: &'static str, value: &str) {
        self.json(name, "");
        self.quote(value);
    }

    fn id(&mut self, id: Uuid) {
        self.text("id", id.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
    }

    fn time(&mut self, name: &'static str, time: Timestamp) {
        self.json(name, "\"");
        DateTimePrinter::new().precision(Some(0)).print_timestamp(&time, &mut self.0).expect("a Vec takes any time");
        self.0.push(b'"');
    }

    fn base64(&mut self, payload: &[u8]) {
        self.json("data_base64", "\"");
        let (start, length) = (self.0.len(), payload.len().div_ceil(3) * 4);
        self.0.reserve_exact(length + Self::ATTRIBUTES);
        self.0.resize(start + length, 0);
        BASE64_STANDARD.encode_slice(payload, &mut self.0[start..]).expect("the room was just made");
        self.0.push(b'"');
    }

    fn close_with(mut self, stamp: &Stamp) -> Bytes {
        if let Some(expiration) = stamp.expiration {
            self.time("expiration", expiration);
        }
        self.text("pubsubname", stamp.pubsub);
        self.text("topic", stamp.topic);
        self.0.push(b'}');
        self.0.into()
    }
}
