//! A message as Pub/Sub carries it.

use pillion_core::{BrokerError, Message, Metadata};
use prost::Message as _;

use crate::proto::{Attributes, PubsubMessage};

/// The publisher's metadata is one JSON object, cut into attributes that are numbered from 0, since Pub/Sub refuses
/// some keys and long values. The name holds the version of this format.
const METADATA: &str = "pillion-v1-metadata-";
const LONGEST_VALUE: usize = 1024;
const MOST_ATTRIBUTES: usize = 100;
/// For an app's publish. It leaves room for a dead letter's record.
const MOST_METADATA: usize = 64_000;
pub const LONGEST_KEY: usize = 1024;
/// Of a request, less room for the topic's name.
pub const MOST_BYTES: usize = 10_000_000 - 1000;
const ORDERING_KEY: &str = "orderingKey";

/// For an app's topic. `default_key` is `None` without ordering.
pub fn for_topic(message: &Message, default_key: Option<&str>) -> Result<PubsubMessage, BrokerError> {
    let own_key = || message.metadata.get(ORDERING_KEY).map(String::as_str).filter(|key| !key.is_empty());
    let key = default_key.map_or("", |default| own_key().unwrap_or(default));
    within("ordering key", key.len(), LONGEST_KEY, "bytes")?;
    let attributes = attributes(message);
    within("metadata", attributes.values().map(String::len).sum(), MOST_METADATA, "bytes as JSON")?;
    checked(PubsubMessage {
        data: message.body.clone(),
        attributes,
        ordering_key: key.to_owned(),
        ..Default::default()
    })
}

/// For a side queue, with `others` as attributes too.
pub fn for_side_queue(message: &Message, mut others: Attributes) -> Result<PubsubMessage, BrokerError> {
    others.extend(attributes(message));
    within("metadata", others.len(), MOST_ATTRIBUTES, "attributes")?;
    checked(PubsubMessage { data: message.body.clone(), attributes: others, ..Default::default() })
}

/// What a message adds to a request.
pub fn size(message: &PubsubMessage) -> usize {
    message.encoded_len() + 5
}

fn checked(message: PubsubMessage) -> Result<PubsubMessage, BrokerError> {
    within("whole", size(&message), MOST_BYTES, "bytes").map(|()| message)
}

fn within(part: &str, count: usize, most: usize, unit: &str) -> Result<(), BrokerError> {
    if count > most {
        let cause = format!("the message is too large for Pub/Sub: its {part} has {count} {unit}, and {most} fit");
        return Err(BrokerError::rejected(cause));
    }
    Ok(())
}

fn attributes(message: &Message) -> Attributes {
    let mut attributes = Attributes::new();
    // Pub/Sub refuses a message that has neither data nor attributes.
    if message.metadata.is_empty() && !message.body.is_empty() {
        return attributes;
    }
    let json = serde_json::to_string(&message.metadata).expect("a map of strings is valid JSON");
    let mut rest = json.as_str();
    while !rest.is_empty() {
        let (part, tail) = rest.split_at(rest.floor_char_boundary(LONGEST_VALUE));
        attributes.insert(format!("{METADATA}{}", attributes.len()), part.to_owned());
        rest = tail;
    }
    attributes
}

/// Takes the data and our attributes out, and leaves those of other producers, which daprd shows to no app either.
pub fn take(received: &mut PubsubMessage) -> Message {
    let mut message = Message::new(std::mem::take(&mut received.data));
    if received.attributes.is_empty() {
        return message;
    }
    let json: String = (0..).map_while(|part| received.attributes.remove(&format!("{METADATA}{part}"))).collect();
    if !json.is_empty() {
        message.metadata = serde_json::from_str(&json).unwrap_or_else(|_| {
            tracing::warn!("a message's attributes {METADATA}* are not a JSON object of strings, and are left out");
            Metadata::new()
        });
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(key: &str, value: String) -> Message {
        Message { body: "body".into(), metadata: [(key.to_owned(), value)].into() }
    }

    #[test]
    fn any_metadata_travels_within_the_limits_on_attributes() {
        let message = with("goog", "é🔑".repeat(4000));
        let mut sent = for_topic(&message, None).unwrap();
        assert!(sent.attributes.iter().all(|(key, value)| key.starts_with("pillion") && value.len() <= 1024));
        sent.attributes.insert("theirs".into(), "kept".into());
        assert_eq!(take(&mut sent), message);
        assert_eq!(Vec::from_iter(sent.attributes.keys()), ["theirs"]);
    }

    #[test]
    fn a_key_is_sent_only_with_ordering() {
        let key = |message, default| for_topic(&message, default).unwrap().ordering_key;
        assert_eq!(key(with(ORDERING_KEY, "own".into()), None), "");
        assert_eq!(key(with(ORDERING_KEY, "own".into()), Some("default")), "own");
        assert_eq!(key(with(ORDERING_KEY, String::new()), Some("default")), "default");
    }

    #[test]
    fn what_is_too_large_is_refused_by_name() {
        for (message, part) in [
            (Message::new(vec![0; 10_000_000]), "whole"),
            (with("key", "x".repeat(64_000)), "metadata"),
            (with(ORDERING_KEY, "x".repeat(1025)), "ordering key"),
        ] {
            let error = for_topic(&message, Some("")).unwrap_err();
            assert!(!error.is_transient() && error.cause.contains(part), "{error}");
        }
    }
}
