//! Between Dapr's metadata and the fields of a Service Bus message.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use pillion_azure::amqp::types::messaging::{Header, MessageId};
use pillion_azure::amqp::{self, Body, Value, number_of, text_of};
use pillion_core::{BrokerError, DELIVER_AT, DeadLetter, Group, Message, Metadata, duration};

/// Dapr puts this before every key that it delivers.
const PREFIX: &str = "metadata.";
/// Pillion's own keys go without the prefix.
const OURS: &str = "pillion-";
/// The engine reads these as they were published, so they are delivered both ways.
const TRACE_KEYS: [&str; 4] = ["traceparent", "traceid", "tracestate", "baggage"];
/// A copy gets a new id, or duplicate detection would swallow it. The app is shown the first.
const FIRST_ID: &str = "pillion-message-id";
const REASON: &str = "DeadLetterReason";
const DESCRIPTION: &str = "DeadLetterErrorDescription";
pub const BATCH_BYTES: &str = "maxBulkPubBytes";

pub const PARTITION_KEY: &str = "x-opt-partition-key";
pub const SEQUENCE_NUMBER: &str = "x-opt-sequence-number";
pub const ENQUEUED_TIME: &str = "x-opt-enqueued-time";
pub const LOCKED_UNTIL: &str = "x-opt-locked-until";
const SCHEDULED_TIME: &str = "x-opt-scheduled-enqueue-time";

/// A message as an app published it, or a dead letter on its way to a dead-letter topic.
pub fn to_publish(message: &Message) -> Result<amqp::Message, BrokerError> {
    if DeadLetter::read(&message.metadata).is_some() {
        return Ok(to_copy(message));
    }
    let mut out = amqp::Message { body: Body::Data(message.body.clone()), ..amqp::Message::default() };
    for (key, value) in &message.metadata {
        match key.as_str() {
            "id" | "correlationID" | "ScheduledEnqueueTimeUtc" if value.is_empty() => {}
            "id" => drop(out.properties.message_id.get_or_insert(value.clone().into())),
            "correlationID" => drop(out.properties.correlation_id.get_or_insert(value.clone().into())),
            "ScheduledEnqueueTimeUtc" => schedule(&mut out, parse_time(value)?),
            DELIVER_AT => message.deliver_at().into_iter().for_each(|time| schedule(&mut out, time)),
            BATCH_BYTES => {}
            _ if key.eq_ignore_ascii_case("ttl") || key.eq_ignore_ascii_case("ttlInSeconds") => expire(&mut out, value),
            _ => set(&mut out, key, value),
        }
    }
    match (&out.properties.group_id, out.annotation(PARTITION_KEY).and_then(text_of)) {
        (Some(session), Some(key)) if *session != key => {
            Err(BrokerError::rejected("SessionId and PartitionKey must be equal if both are given"))
        }
        _ => Ok(out),
    }
}

/// A delivered message as it was published, less its schedule and its time to live.
pub fn to_copy(message: &Message) -> amqp::Message {
    let mut out = amqp::Message { body: Body::Data(message.body.clone()), ..amqp::Message::default() };
    for (key, value) in &message.metadata {
        match key.strip_prefix(PREFIX).unwrap_or(key) {
            "DeliveryCount" | "SequenceNumber" | "LockToken" | REASON | DESCRIPTION => {}
            "EnqueuedTimeUtc" | "LockedUntilUtc" | "ScheduledEnqueueTimeUtc" => {}
            "MessageId" => set(&mut out, FIRST_ID, value),
            key => set(&mut out, key, value),
        }
    }
    out
}

/// The properties to add to a message as it moves to the dead-letter queue.
pub fn dead_letter_properties(letter: &Message) -> Metadata {
    let ours = letter.metadata.iter().filter(|(key, _)| key.starts_with(OURS));
    let mut properties: Metadata = ours.map(|(key, value)| (key.clone(), value.clone())).collect();
    if let Some(record) = DeadLetter::read(&letter.metadata) {
        properties.extend(cause_of_death(&record.reason, &record.response));
    }
    properties
}

/// What Azure's own tools show of a dead letter.
pub fn cause_of_death(reason: &str, description: &str) -> Metadata {
    [(REASON.into(), reason.into()), (DESCRIPTION.into(), description.chars().take(1000).collect())].into()
}

fn set(out: &mut amqp::Message, key: &str, value: &str) {
    let (properties, text) = (&mut out.properties, (!value.is_empty()).then(|| value.to_owned()));
    match key {
        "MessageId" => properties.message_id = text.map(Into::into),
        "CorrelationId" => properties.correlation_id = text.map(Into::into),
        "SessionId" => properties.group_id = Some(value.to_owned()),
        "Label" => properties.subject = text,
        "ReplyTo" => properties.reply_to = text,
        "To" => properties.to = text,
        "ContentType" => properties.content_type = text.map(Into::into),
        "PartitionKey" => drop(text.map(|key| out.annotations.insert(PARTITION_KEY.into(), key.into()))),
        _ => drop(out.application.insert(key.to_owned(), value.into())),
    }
}

fn parse_time(text: &str) -> Result<Timestamp, BrokerError> {
    let text = text.trim();
    text.parse().ok().or_else(|| httpdate::parse_http_date(text).ok()?.try_into().ok()).ok_or_else(|| {
        BrokerError::rejected("ScheduledEnqueueTimeUtc must be a time such as 2030-01-31T09:00:00Z, or an HTTP date")
    })
}

fn schedule(out: &mut amqp::Message, time: Timestamp) {
    if time > Timestamp::now() {
        out.annotations.insert(SCHEDULED_TIME.into(), Value::Timestamp(time.as_millisecond().into()));
    }
}

/// The header holds 49 days at most. Azure takes a longer life from the two times.
fn expire(out: &mut amqp::Message, text: &str) {
    let life = duration::parse_or_count(text.trim(), Duration::from_secs(1)).filter(|life| !life.is_zero());
    let Some(millis) = life.filter(|_| out.header.is_none()).map(|life| life.as_millis().max(1) as i64) else { return };
    out.header = Some(Header { ttl: Some(millis.try_into().unwrap_or(u32::MAX)), ..Header::default() });
    if millis > u32::MAX.into() {
        let now = Timestamp::now().as_millisecond();
        out.properties.creation_time = Some(now.into());
        out.properties.absolute_expiry_time = Some((now + millis).into());
    }
}

/// A message for the app, with the lock's token in base64 if it is locked.
pub fn from_broker(mut message: amqp::Message, lock_token: Option<String>) -> Message {
    let id = |id: Option<MessageId>| match id? {
        MessageId::String(text) => Some(text),
        MessageId::Ulong(number) => Some(number.to_string()),
        MessageId::Uuid(id) => text_of(&Value::Uuid(id)),
        MessageId::Binary(bytes) => text_of(&Value::Binary(bytes)),
    };
    let first_id = message.application.shift_remove(FIRST_ID).as_ref().and_then(text_of);
    let properties = std::mem::take(&mut message.properties);
    let date = |name| time_of(&message, name).map(httpdate::fmt_http_date);
    let deliveries = message.header.as_ref().map_or(0, |header| header.delivery_count).saturating_add(1);
    let fields = [
        ("MessageId", first_id.or(id(properties.message_id))),
        ("CorrelationId", id(properties.correlation_id)),
        ("SessionId", properties.group_id),
        ("Label", properties.subject),
        ("ReplyTo", properties.reply_to),
        ("To", properties.to),
        ("ContentType", properties.content_type.map(|symbol| symbol.0)),
        ("PartitionKey", message.annotation(PARTITION_KEY).and_then(text_of)),
        ("SequenceNumber", message.annotation(SEQUENCE_NUMBER).and_then(text_of)),
        ("DeliveryCount", Some(deliveries.to_string())),
        ("LockToken", lock_token),
        ("EnqueuedTimeUtc", date(ENQUEUED_TIME)),
        ("LockedUntilUtc", date(LOCKED_UNTIL)),
        ("ScheduledEnqueueTimeUtc", date(SCHEDULED_TIME)),
    ];

    let mut metadata = Metadata::new();
    for (key, value) in message.application.iter() {
        let Some(text) = text_of(value) else { continue };
        if key.starts_with(OURS) || TRACE_KEYS.contains(&key.as_str()) {
            metadata.insert(key.clone(), text.clone());
        }
        if !key.starts_with(OURS) {
            metadata.insert([PREFIX, key].concat(), text);
        }
    }
    metadata.extend(fields.into_iter().filter_map(|(key, value)| value.map(|value| ([PREFIX, key].concat(), value))));
    Message { body: message.bytes(), metadata }
}

/// `None` outside the years that an HTTP date can hold.
pub fn time_of(message: &amqp::Message, annotation: &str) -> Option<SystemTime> {
    const YEAR_10_000: u64 = 253_402_300_800_000;
    let millis = u64::try_from(number_of(message.annotation(annotation)?)?).ok();
    millis.filter(|millis| *millis < YEAR_10_000).map(|millis| UNIX_EPOCH + Duration::from_millis(millis))
}

/// Gives Pillion's record to a letter that Azure or another client dead-lettered. Azure does not keep the time of
/// that, so the record has the time of the publish.
pub fn with_record(letter: Message, group: &Group) -> Message {
    let field = |key| letter.metadata.get(&[PREFIX, key].concat());
    let Some(reason) = field(REASON).filter(|_| DeadLetter::read(&letter.metadata).is_none()) else { return letter };
    let record = DeadLetter {
        topic: group.topic.clone(),
        consumer_id: group.consumer_id.clone(),
        reason: reason.clone(),
        response: field(DESCRIPTION).cloned().unwrap_or_default(),
        attempts: field("DeliveryCount").and_then(|count| count.parse::<u32>().ok()).map_or(0, |count| count - 1),
        time: field("EnqueuedTimeUtc").and_then(|time| parse_time(time).ok()).unwrap_or_default(),
    };
    record.attach_to(&letter)
}
