//! A message's metadata as AMQP properties, and back.

use std::collections::BTreeMap;
use std::time::Duration;

use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use pillion_core::{BrokerError, DeadLetter, Message, Metadata, duration};

use crate::amqp::{Content, is_writable, short};
use crate::settings::Publishing;

/// The publisher's metadata as a JSON object, since AMQP limits the names of headers.
const METADATA: &str = "pillion-v1-metadata";
const FAILURES: &str = "pillion-v1-failures";
/// A quorum queue's count of the times that a message came back to it.
const DELIVERY_COUNT: &str = "x-delivery-count";
/// Headers that would mislead the broker if they were published again.
const NOT_COPIED: [&str; 5] = [DELIVERY_COUNT, "x-acquired-count", "CC", "BCC", FAILURES];
pub const PERSISTENT: u8 = 2;
/// The broker refuses more, which is ten years.
const LONGEST_TTL: Duration = Duration::from_secs(315_360_000);

/// The value of a key in any letter case, unless it is empty.
pub fn find<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a str> {
    let mut written = metadata.iter().filter(|(name, value)| name.eq_ignore_ascii_case(key) && !value.is_empty());
    written.next().map(|(_, value)| value.as_str())
}

pub fn is_dead_letter(message: &Message) -> bool {
    !message.metadata.is_empty() && DeadLetter::read(&message.metadata).is_some()
}

/// A message for a topic. A dead letter never expires.
pub fn published(message: &Message, settings: Publishing) -> Result<Content, BrokerError> {
    let Content { mut properties, body } = encode(message, settings.delivery_mode)?;
    let asked = find(&message.metadata, "ttl").or_else(|| find(&message.metadata, "ttlInSeconds")).and_then(|text| {
        let ttl = duration::parse_or_count(text.trim(), Duration::from_secs(1)).filter(|ttl| !ttl.is_zero());
        if ttl.is_none() {
            tracing::warn!("a message's ttl is ignored: it must be above 0, as a duration such as 90s or in seconds");
        }
        ttl
    });
    if let Some(ttl) = asked.or(settings.ttl).filter(|ttl| *ttl <= LONGEST_TTL && !is_dead_letter(message)) {
        properties = properties.with_expiration(ttl.as_millis().to_string().into());
    }
    Ok(Content { properties, body })
}

pub fn encode(Message { body, metadata }: &Message, delivery_mode: u8) -> Result<Content, BrokerError> {
    let mut properties = BasicProperties::default().with_content_type("text/plain".into());
    if delivery_mode > 0 {
        properties = properties.with_delivery_mode(delivery_mode);
    }
    type Setter = fn(BasicProperties, ShortString) -> BasicProperties;
    let named: [(_, Setter); 4] = [
        ("contentType", BasicProperties::with_content_type),
        ("messageID", BasicProperties::with_message_id),
        ("correlationID", BasicProperties::with_correlation_id),
        ("type", BasicProperties::with_type),
    ];
    for (key, set) in named {
        if let Some(value) = find(metadata, key) {
            properties = set(properties, short(key, value)?);
        }
    }
    if let Some(priority) = find(metadata, "priority").and_then(|text| text.trim().parse::<i64>().ok()) {
        properties = properties.with_priority(priority.clamp(0, 255) as u8);
    }
    if !metadata.is_empty() {
        properties = with_metadata(properties, metadata);
    }
    Ok(Content { properties, body: body.clone() })
}

pub fn decode(Content { properties, body }: &Content, show_properties: bool) -> Message {
    let stored = header(properties, METADATA).and_then(AMQPValue::as_long_string);
    let mut metadata: Metadata =
        stored.and_then(|json| serde_json::from_slice(json.as_bytes()).ok()).unwrap_or_default();
    if show_properties {
        let named = [
            ("messageid", properties.message_id()),
            ("correlationid", properties.correlation_id()),
            ("type", properties.kind()),
            ("contenttype", properties.content_type()),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?.to_string())));
        let headers = properties.headers().iter().flatten().map(|(name, value)| (name.as_str(), text(value)));
        let shown =
            named.chain(headers).filter(|(name, value)| !value.is_empty() && ![METADATA, FAILURES].contains(name));
        metadata.extend(shown.map(|(name, value)| (format!("metadata.{name}"), value)));
    }
    Message { body: body.clone(), metadata }
}

pub fn failures(content: &Content) -> u32 {
    count(content, FAILURES)
}

pub fn returns(content: &Content) -> u32 {
    count(content, DELIVERY_COUNT)
}

/// What sets a message apart from others, and stays the same when it is delivered again.
pub fn identity(Content { properties, body }: &Content) -> impl std::hash::Hash {
    let headers = properties.headers().iter().flatten().filter(|(name, _)| !NOT_COPIED.contains(&name.as_str()));
    let headers = Vec::from_iter(headers.map(|(name, value)| (name, text(value))));
    (body, properties.message_id(), properties.correlation_id(), headers)
}

/// The message as it is published again to its own queue.
pub fn copy(original: &Content, failures: u32) -> Content {
    let mut properties = lasting_properties(&original.properties);
    if let Some(expiration) = original.properties.expiration() {
        properties = properties.with_expiration(expiration.clone());
    }
    if failures > 0 {
        properties = with_header(properties, FAILURES, AMQPValue::LongLongInt(failures.into()));
    }
    Content { properties, body: original.body.clone() }
}

/// A dead letter that keeps the properties and headers of the message that it was.
pub fn parked(letter: &Message, original: &BasicProperties) -> Content {
    Content { properties: with_metadata(lasting_properties(original), &letter.metadata), body: letter.body.clone() }
}

/// All but the expiration, and the user, whom the broker would check against ours, and what cannot be written.
fn lasting_properties(original: &BasicProperties) -> BasicProperties {
    let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
    macro_rules! keep {
        ($($get:ident $set:ident),*) => {$(
            if let Some(value) = original.$get()
                && is_writable(BasicProperties::default().$set(value.to_owned()))
            {
                properties = properties.$set(value.to_owned());
            }
        )*};
    }
    keep!(content_type with_content_type, content_encoding with_content_encoding, priority with_priority);
    keep!(correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id);
    keep!(timestamp with_timestamp, kind with_type, app_id with_app_id);
    let Some(headers) = original.headers() else { return properties };
    let mut headers = headers.inner().clone();
    let alone = |name: &ShortString, value: &AMQPValue| {
        BasicProperties::default().with_headers(BTreeMap::from([(name.clone(), value.clone())]).into())
    };
    headers.retain(|name, value| !NOT_COPIED.contains(&name.as_str()) && is_writable(alone(name, value)));
    properties.with_headers(headers.into())
}

fn with_metadata(properties: BasicProperties, metadata: &Metadata) -> BasicProperties {
    let json = serde_json::to_vec(metadata).expect("text pairs are JSON");
    with_header(properties, METADATA, AMQPValue::LongString(json.into()))
}

fn with_header(properties: BasicProperties, name: &str, value: AMQPValue) -> BasicProperties {
    let mut headers: FieldTable = properties.headers().clone().unwrap_or_default();
    headers.insert(name.into(), value);
    properties.with_headers(headers)
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

fn count(content: &Content, name: &str) -> u32 {
    header(&content.properties, name).and_then(|value| text(value).parse().ok()).unwrap_or(0)
}

pub fn text(value: &AMQPValue) -> String {
    match value {
        AMQPValue::Boolean(flag) => flag.to_string(),
        AMQPValue::ShortShortInt(number) => number.to_string(),
        AMQPValue::ShortShortUInt(number) => number.to_string(),
        AMQPValue::ShortInt(number) => number.to_string(),
        AMQPValue::ShortUInt(number) => number.to_string(),
        AMQPValue::LongInt(number) => number.to_string(),
        AMQPValue::LongUInt(number) => number.to_string(),
        AMQPValue::LongLongInt(number) => number.to_string(),
        AMQPValue::Timestamp(seconds) => seconds.to_string(),
        AMQPValue::Float(number) => number.to_string(),
        AMQPValue::Double(number) => number.to_string(),
        AMQPValue::DecimalValue(number) => format!("{}e-{}", number.value, number.scale),
        AMQPValue::ShortString(words) => words.to_string(),
        AMQPValue::LongString(bytes) => String::from_utf8_lossy(bytes.as_bytes()).into_owned(),
        AMQPValue::ByteArray(bytes) => String::from_utf8_lossy(bytes.as_slice()).into_owned(),
        AMQPValue::FieldArray(items) => format!("[{}]", Vec::from_iter(items.into_iter().map(text)).join(" ")),
        AMQPValue::FieldTable(table) => {
            let pairs = table.into_iter().map(|(name, value)| format!("{name}:{}", text(value)));
            format!("map[{}]", Vec::from_iter(pairs).join(" "))
        }
        AMQPValue::Void => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol::types::parsing::parse_short_string;

    use super::*;

    #[test]
    fn a_message_with_a_nul_in_a_name_can_be_published_again() {
        let (_, nul) = parse_short_string(&[1, 0][..]).unwrap();
        let headers = BTreeMap::from([nul.clone(), "kept".into()].map(|name| (name, AMQPValue::Boolean(true))));
        let properties = BasicProperties::default().with_message_id(nul).with_headers(headers.into());
        assert!(!is_writable(properties.clone()));
        let copy = copy(&Content { properties, body: Default::default() }, 0).properties;
        assert!(header(&copy, "kept").is_some() && is_writable(copy));
    }
}
