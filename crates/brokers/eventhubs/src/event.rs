//! Messages as events, and events as messages.

use bytes::Bytes;
use jiff::Timestamp;
use pillion_azure::amqp::types::messaging::MessageId;
use pillion_azure::amqp::{self, Body, Fields, Value, number_of, text_of};
use pillion_core::{Message, Metadata};
use pillion_partitions::Record;

const KEY: &str = "partitionKey";
const KEY_ANNOTATION: &str = "x-opt-partition-key";
const OFFSET: &str = "x-opt-offset";
const SEQUENCE: &str = "x-opt-sequence-number";
const ENQUEUED: &str = "x-opt-enqueued-time";
/// The annotations that daprd gives to the app.
const DELIVERED: [&str; 9] = [
    SEQUENCE,
    OFFSET,
    ENQUEUED,
    KEY_ANNOTATION,
    "iothub-connection-device-id",
    "iothub-connection-auth-generation-id",
    "iothub-connection-auth-method",
    "iothub-connection-module-id",
    "iothub-enqueuedtime",
];

pub fn key_of(message: &Message) -> Option<&str> {
    message.metadata.get(KEY).map(String::as_str).filter(|key| !key.is_empty())
}

/// What makes Event Hubs choose the partition by `key`.
pub fn routing(key: Option<&str>) -> Fields {
    key.map(|key| (KEY_ANNOTATION.into(), Value::String(key.to_owned()))).into_iter().collect()
}

pub fn outgoing(message: &Message) -> amqp::Message {
    let properties = message.metadata.iter().filter(|(name, _)| *name != KEY);
    amqp::Message {
        annotations: routing(key_of(message)),
        application: properties.map(|(name, value)| (name.clone(), Value::String(value.clone()))).collect(),
        body: Body::Data(message.body.clone()),
        ..amqp::Message::default()
    }
}

pub struct Event {
    /// Its `offset` is the sequence number.
    pub record: Record,
    /// What Event Hubs calls the offset, and what daprd resumes from.
    pub offset: Option<String>,
}

impl Event {
    /// Bytes that are no AMQP message become the body of the event that was `expected`, so that they can be parked.
    pub fn read(payload: Bytes, expected: u64, all_properties: bool, keyed: bool) -> Self {
        let Ok(event) = amqp::Message::decode(payload.clone()) else {
            let record = Record { offset: expected, timestamp: 0, key: None, message: Message::new(payload) };
            return Self { record, offset: None };
        };
        let mut metadata = Metadata::new();
        // Pillion's own say why a dead letter is one.
        let properties = event.application.iter().filter(|(name, _)| all_properties || name.starts_with("pillion-"));
        metadata.extend(properties.filter_map(|(name, value)| Some((name.clone(), text(value)?))));
        let annotations = event.annotations.iter().filter(|(name, _)| DELIVERED.contains(&name.as_str()));
        metadata.extend(annotations.filter_map(|(name, value)| Some((name.0.clone(), text(value)?))));
        metadata.extend(event.properties.message_id.as_ref().and_then(|id| match id {
            MessageId::String(id) => Some(("message-id".to_owned(), id.clone())),
            _ => None,
        }));

        let (number, offset) = (|name| event.annotation(name).and_then(number_of), event.annotation(OFFSET));
        let key = event.annotation(KEY_ANNOTATION).filter(|_| keyed).and_then(text_of);
        let record = Record {
            offset: number(SEQUENCE).and_then(|number| number.try_into().ok()).unwrap_or(expected),
            timestamp: number(ENQUEUED).unwrap_or(0),
            key: key.map(|key| Record::digest(key.as_bytes())),
            message: Message { body: event.bytes(), metadata },
        };
        Self { record, offset: offset.and_then(text_of) }
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Timestamp(time) => Some(Timestamp::from_second(time.milliseconds().div_euclid(1000)).ok()?.to_string()),
        other => text_of(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_no_message_are_kept() {
        let Event { record, offset } = Event::read(Bytes::from_static(b"\x00\x53\x75\xa0\x09cut"), 7, true, true);
        assert_eq!((record.offset, &record.message.body[5..], offset), (7, &b"cut"[..], None));
    }
}
