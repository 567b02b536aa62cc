//! A message as a stream entry, with daprd's fields `data` and `metadata`.

use std::fmt;

use pillion_core::{Message, Metadata, Receipt};
use redis::{Cmd, RedisWrite, ToRedisArgs, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(u128);

impl EntryId {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (millis, sequence) = str::from_utf8(text).ok()?.split_once('-')?;
        Some(Self(u128::from(millis.parse::<u64>().ok()?) << 64 | u128::from(sequence.parse::<u64>().ok()?)))
    }

    /// The least id after this one, if there is any.
    pub fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(Self)
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", (self.0 >> 64) as u64, self.0 as u64)
    }
}

impl ToRedisArgs for EntryId {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        out.write_arg_fmt(self);
    }
}

/// Which stream of a queue holds an entry. The numbers are indexes of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The topic, or for the queue of dead letters their stream.
    Main = 0,
    Replay = 1,
}

impl Source {
    pub const ALL: [Self; 2] = [Self::Main, Self::Replay];

    /// An id fills a receipt, so a replayed one is marked in the upper half of its sequence number.
    /// Redis counts that number from 0 in each millisecond, and never gets there.
    const REPLAY_MARK: u128 = 0xFFFF_FFFE << 32;

    pub fn receipt(self, id: EntryId) -> Receipt {
        match self {
            Self::Main => Receipt(id.0),
            Self::Replay => Receipt(id.0 | Self::REPLAY_MARK),
        }
    }

    pub fn of(receipt: Receipt) -> (Self, EntryId) {
        match receipt.0 & (0xFFFF_FFFF << 32) {
            Self::REPLAY_MARK => (Self::Replay, EntryId(receipt.0 ^ Self::REPLAY_MARK)),
            _ => (Self::Main, EntryId(receipt.0)),
        }
    }
}

pub struct Entry {
    pub id: EntryId,
    pub message: Message,
}

impl Entry {
    /// Reads `[id, [field, value, ...]]`. The body keeps the buffer that the reply came in.
    pub fn read(stream: &str, reply: Value) -> Option<Self> {
        let [Value::BulkString(id), Value::Array(fields)] = items(reply)? else { return None };
        let id = EntryId::parse(&id)?;
        let mut message = Message::default();
        let mut fields = fields.into_iter();
        while let (Some(Value::BulkString(name)), Some(Value::BulkString(value))) = (fields.next(), fields.next()) {
            match name.as_slice() {
                b"data" => message.body = value.into(),
                b"metadata" => message.metadata = read_metadata(stream, id, &value),
                _ => {}
            }
        }
        Some(Self { id, message })
    }
}

/// The items of an array of known length.
pub fn items<const N: usize>(reply: Value) -> Option<[Value; N]> {
    match reply {
        Value::Array(items) => items.try_into().ok(),
        _ => None,
    }
}

fn read_metadata(stream: &str, id: EntryId, json: &[u8]) -> Metadata {
    serde_json::from_slice::<Option<Metadata>>(json).map(Option::unwrap_or_default).unwrap_or_else(|_| {
        tracing::warn!(stream, %id, "an entry's metadata is not a JSON object of strings, and is left out");
        Metadata::new()
    })
}

/// Ends an XADD with the message's fields.
pub fn write_fields(command: &mut Cmd, message: &Message) {
    command.arg("data").arg(&message.body[..]);
    if !message.metadata.is_empty() {
        command.arg("metadata").arg(serde_json::to_vec(&message.metadata).expect("a map of strings is valid JSON"));
    }
}
