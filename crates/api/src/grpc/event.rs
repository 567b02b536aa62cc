//! An event in its protobuf form and the answer to it, for calls and streams alike.

use std::borrow::Cow;

use pillion_engine::{Answer, Call};
use pillion_proto::runtime::topic_event_response::TopicEventResponseStatus;
use pillion_proto::runtime::{TopicEventCeRequest, TopicEventRequest};
use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::Value;

/// These have fields of their own; every other attribute is an extension.
const FIELDS: [&str; 7] = ["id", "source", "type", "specversion", "datacontenttype", "data", "data_base64"];
/// Protobuf libraries stop at a depth of 100, and each level of JSON costs up to three.
const DEEPEST: usize = 24;

/// The error is the answer for a message that has no such form.
pub fn cloud_event(call: &Call) -> Result<TopicEventCeRequest, Answer> {
    let (event, data) = (&call.event, call.payload()?);
    // All the members of plain JSON from a producer without Dapr are payload.
    let is_envelope = event.is_cloud_event();
    let text = |name| event.text(name).filter(|_| is_envelope).map(Cow::into_owned).unwrap_or_default();
    let extensions = event.attributes().filter(|(name, _)| is_envelope && !FIELDS.contains(name));
    Ok(TopicEventCeRequest {
        id: text("id"),
        source: text("source"),
        r#type: text("type"),
        spec_version: text("specversion"),
        data_content_type: event.payload_type().into_owned(),
        data,
        extensions: Some(Struct {
            fields: extensions.map(|(name, json)| (name.to_owned(), extension(json))).collect(),
        }),
    })
}

pub fn topic_event(call: &Call) -> Result<TopicEventRequest, Answer> {
    let TopicEventCeRequest { id, source, r#type, spec_version, data_content_type, data, extensions } =
        cloud_event(call)?;
    let (topic, pubsub_name, path) = (call.topic.into(), call.pubsub.into(), call.path.into());
    Ok(TopicEventRequest {
        id,
        source,
        r#type,
        spec_version,
        data_content_type,
        topic,
        data,
        pubsub_name,
        path,
        extensions,
    })
}

pub fn answer(status: i32) -> Answer {
    match TopicEventResponseStatus::try_from(status) {
        Ok(TopicEventResponseStatus::Success) => Answer::Success,
        Ok(TopicEventResponseStatus::Drop) => Answer::Drop,
        Ok(TopicEventResponseStatus::Retry) => Answer::failed("status RETRY"),
        Err(_) => Answer::UnknownStatus(format!("status {status}")),
    }
}

/// A value that protobuf cannot hold as it is goes as its JSON text.
fn extension(json: &str) -> prost_types::Value {
    let value = serde_json::from_str(json).ok().and_then(|value| convert(value, 0));
    value.unwrap_or_else(|| json.into())
}

fn convert(value: Value, depth: usize) -> Option<prost_types::Value> {
    let inner = |value| convert(value, depth + 1).filter(|_| depth < DEEPEST);
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => {
            Kind::NumberValue(number.as_f64().filter(|float| number.is_f64() || float.abs() < 2f64.powi(53))?)
        }
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => {
            Kind::ListValue(ListValue { values: items.into_iter().map(inner).collect::<Option<_>>()? })
        }
        Value::Object(members) => {
            let fields = members.into_iter().map(|(name, value)| Some((name, inner(value)?)));
            Kind::StructValue(Struct { fields: fields.collect::<Option<_>>()? })
        }
    };
    Some(kind.into())
}
