//! Messages as Kafka records, as daprd writes and reads them.

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use pillion_core::{BrokerError, DeadLetter, Message, Metadata};
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use regex::Regex;

use crate::native;

/// The body that stands for a record without a value.
const TOMBSTONE: &[u8] = b"null";
const KEY: &str = "__key";
const PARTITION_NUMBER: &str = "partitionNumber";
/// Where a delivery came from.
const ORIGIN: [&str; 4] = ["__topic", "__partition", "__offset", "__timestamp"];
const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A record to write.
#[derive(Default)]
pub struct Outgoing {
    pub partition: Option<i32>,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(String, Bytes)>,
}

pub struct Codec {
    pub escapes: bool,
    pub excluded: Option<Regex>,
    pub largest: usize,
}

impl Codec {
    pub fn publication(&self, message: &Message) -> Result<Outgoing, BrokerError> {
        refuse_schemas(&message.metadata)?;
        // A dead letter was delivered before, and its partition number belongs to the topic that it came from.
        let is_letter = DeadLetter::read(&message.metadata).is_some();
        let mut record = self.encode(message, is_letter);
        if let Some(number) = message.metadata.get(PARTITION_NUMBER).filter(|_| !is_letter) {
            let invalid = || BrokerError::rejected("partitionNumber must be a whole number, from 0");
            record.partition = Some(number.trim().parse().ok().filter(|&number| number >= 0).ok_or_else(invalid)?);
        }
        let headers = record.headers.iter().map(|(name, value)| name.len() + value.len());
        let size = message.body.len() + record.key.as_ref().map_or(0, Bytes::len) + headers.sum::<usize>();
        if size > self.largest {
            let largest = self.largest;
            return Err(BrokerError::rejected(format!(
                "the message has {size} bytes, and maxMessageBytes is {largest}"
            )));
        }
        Ok(record)
    }

    /// A message that was delivered before, for the replay topic.
    pub fn replay(&self, message: &Message) -> Outgoing {
        let mut record = self.encode(message, true);
        record.headers.retain(|(name, _)| !ORIGIN.contains(&name.as_str()));
        Outgoing { partition: Some(0), ..record }
    }

    pub fn delivery(&self, record: &BorrowedMessage) -> Message {
        let text = |bytes| if self.escapes { escape(bytes) } else { lossy(bytes) };
        let timestamp = record.timestamp().to_millis().unwrap_or(0).to_string();
        let origin = [record.topic().into(), record.partition().to_string(), record.offset().to_string(), timestamp];
        let mut metadata = Metadata::new();
        metadata.extend(ORIGIN.map(String::from).into_iter().zip(origin));
        metadata.extend(record.key().map(|key| (KEY.into(), text(key))));
        let headers = native::headers(record).map(|(name, value)| (lossy(name), value));
        metadata.extend(headers.filter(|(name, _)| self.passes(name)).map(|(name, value)| (name, text(value))));
        Message { body: record.payload().map_or(Bytes::from_static(TOMBSTONE), Bytes::copy_from_slice), metadata }
    }

    fn encode(&self, message: &Message, was_delivered: bool) -> Outgoing {
        let bytes = |name: &str, text: &str| match self.escapes && was_delivered && !name.starts_with("pillion-dead-") {
            true => percent_decode_str(&text.replace('+', " ")).collect(),
            false => Bytes::copy_from_slice(text.as_bytes()),
        };
        let key = ["partitionKey", KEY].into_iter().find_map(|name| Some(bytes(name, message.metadata.get(name)?)));
        let headers = message.metadata.iter().filter(|(name, _)| self.passes(name));
        Outgoing {
            partition: None,
            key,
            value: (message.body != TOMBSTONE).then(|| message.body.clone()),
            headers: headers.map(|(name, value)| (name.clone(), bytes(name, value))).collect(),
        }
    }

    fn passes(&self, name: &str) -> bool {
        self.excluded.as_ref().is_none_or(|excluded| !excluded.is_match(name))
    }
}

impl Outgoing {
    /// A row of one of our compacted topics. Without a value, it deletes the row.
    pub fn row(key: impl Into<Bytes>, value: Option<Bytes>) -> Self {
        Self { partition: Some(0), key: Some(key.into()), value, headers: Vec::new() }
    }

    /// A row that [`read_letter`] gives back unchanged.
    pub fn letter(key: impl Into<Bytes>, letter: &Message) -> Self {
        let headers = letter.metadata.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
        Self { headers, ..Self::row(key, Some(letter.body.clone())) }
    }

    pub fn native_headers(&self) -> Option<OwnedHeaders> {
        let add = |all: OwnedHeaders, (key, value): &(String, Bytes)| all.insert(Header { key, value: Some(&**value) });
        let count = self.headers.len();
        (count > 0).then(|| self.headers.iter().fold(OwnedHeaders::new_with_capacity(count), add))
    }
}

pub fn read_letter(record: &BorrowedMessage) -> Message {
    Message {
        body: Bytes::copy_from_slice(record.payload().unwrap_or_default()),
        metadata: native::headers(record).map(|(name, value)| (lossy(name), lossy(value))).collect(),
    }
}

pub fn refuse_schemas(metadata: &Metadata) -> Result<(), BrokerError> {
    let mut types = metadata.iter().filter(|(name, _)| name.eq_ignore_ascii_case("valueSchemaType"));
    if types.any(|(_, kind)| !kind.is_empty() && !kind.eq_ignore_ascii_case("none")) {
        return Err(BrokerError::rejected(
            "valueSchemaType must be None: Avro and schema registries are not supported",
        ));
    }
    Ok(())
}

/// As a value in a URL's query.
pub fn escape(bytes: &[u8]) -> String {
    percent_encode(bytes, QUERY).to_string().replace("%20", "+")
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
