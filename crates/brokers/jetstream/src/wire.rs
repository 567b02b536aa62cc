//! A message as NATS carries it.

use std::collections::BTreeMap;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderName, Subject};
use pillion_core::{Message, Metadata};
use ring::digest::{Context, SHA256};
use serde_json::value::RawValue;

use crate::names;

/// The publisher's metadata as one JSON object, since not every key can be a header. The name holds its version.
pub const METADATA: &str = "Pillion-Metadata-V1";
const METADATA_HEADER: HeaderName = HeaderName::from_static(METADATA);
/// What a sidecar stamps anew on each publish.
const STAMPS: [&str; 6] = ["time", "expiration", "traceid", "traceparent", "tracestate", "baggage"];

/// A stream discards a message whose `id` it has seen lately.
pub fn headers(message: &Message, id: Option<String>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if let Some(id) = id {
        headers.insert(NATS_MESSAGE_ID, id);
    }
    if !message.metadata.is_empty() {
        let json = serde_json::to_string(&message.metadata).expect("a map of strings is valid JSON");
        // The server searches all header text for the names of its own.
        headers.insert(METADATA_HEADER, json.replace("Nats-", r"Nats\u002d"));
    }
    headers
}

/// The same only for the same CloudEvent on the same topic. The event's own `id` would not do: a stream would take a
/// dead letter, or another event under that id, for a repeat.
pub fn event_id(topic: &str, message: &Message) -> Option<String> {
    let event: BTreeMap<&str, &RawValue> = serde_json::from_slice(&message.body).ok()?;
    if !event.contains_key("id") || !event.contains_key("specversion") {
        return None;
    }
    let members = event.iter().map(|(&name, value)| (name, value.get()));
    let metadata = message.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let mut digest = Context::new(&SHA256);
    for (name, value) in members.chain([("", topic)]).chain(metadata).filter(|(name, _)| !STAMPS.contains(name)) {
        for text in [name, value] {
            digest.update(&(text.len() as u32).to_be_bytes());
            digest.update(text.as_bytes());
        }
    }
    Some(names::hex(&digest.finish()))
}

pub fn read(message: async_nats::Message) -> Message {
    let header = message.headers.as_ref().and_then(|headers| headers.get(METADATA_HEADER));
    Message { metadata: read_metadata(header.map(|json| json.as_str())), body: message.payload }
}

/// With its subject as the metadata `Topic`, as daprd has it.
pub fn read_from_topic(mut heard: async_nats::Message) -> Message {
    let subject = std::mem::replace(&mut heard.subject, Subject::from_static(""));
    let mut message = read(heard);
    message.metadata.insert("Topic".into(), subject.into_string());
    message
}

/// From a block of headers as the server stores it.
pub fn stored_metadata(headers: &[u8]) -> Metadata {
    let text = String::from_utf8_lossy(headers);
    read_metadata(text.lines().find_map(|line| line.strip_prefix(METADATA)?.strip_prefix(':')))
}

fn read_metadata(json: Option<&str>) -> Metadata {
    json.map_or(Ok(Metadata::new()), serde_json::from_str).unwrap_or_else(|_| {
        tracing::warn!("a message's header {METADATA} is not a JSON object of strings, and is left out");
        Metadata::new()
    })
}

/// What the subject for acknowledging a delivery says about it.
#[derive(Debug, PartialEq)]
pub struct Stamp {
    /// From 1.
    pub delivery: u64,
    pub sequence: u64,
    pub stored_at: u64,
}

impl Stamp {
    /// Reads `$JS.ACK.<stream>.<consumer>.<delivery>.<sequence>.<consumer's sequence>.<time>.<pending>`, or the
    /// longer form with a domain and an account before the stream.
    pub fn read(subject: &str) -> Option<Self> {
        let mut numbers = subject.split('.').skip(if subject.split('.').count() == 9 { 4 } else { 6 }).map(str::parse);
        Some(Self {
            delivery: numbers.next()?.ok()?,
            sequence: numbers.next()?.ok()?,
            stored_at: numbers.nth(1)?.ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_forms_of_an_ack_subject() {
        for subject in ["$JS.ACK.S.c.2.7.9.1700.0", "$JS.ACK._.hash.S.c.2.7.9.1700.0", "$JS.ACK.d.h.S.c.2.7.9.1700.0.x"]
        {
            assert_eq!(Stamp::read(subject), Some(Stamp { delivery: 2, sequence: 7, stored_at: 1700 }));
        }
        assert_eq!(Stamp::read("_INBOX.x"), None);
    }
}
