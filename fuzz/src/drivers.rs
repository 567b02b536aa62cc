//! Drivers' options, and what they read from their brokers. Opening a driver connects to nothing.

use bytes::Bytes;
use futures_util::FutureExt;
use pillion_azure::amqp;
use pillion_core::{Drivers, Options};
use pillion_partitions::Checkpoint;

use crate::first_line;

pub static DRIVERS: Drivers = &[
    &pillion_memory::DESCRIPTOR,
    &pillion_sqlite::DESCRIPTOR,
    &pillion_redis::DESCRIPTOR,
    &pillion_rabbitmq::DESCRIPTOR,
    &pillion_jetstream::DESCRIPTOR,
    &pillion_servicebus::TOPICS,
    &pillion_eventhubs::DESCRIPTOR,
];

/// A component's type, and then `name=value` on each line: connection strings, addresses and the rest.
pub fn options(input: &[u8]) {
    const SECRET: &str = "hunter2";
    let (type_name, lines) = first_line(input);
    let lines = String::from_utf8_lossy(lines);
    let Some(driver) = DRIVERS.iter().find(|driver| driver.types.contains(&&*type_name)) else { return };
    let options: Options = lines.lines().filter_map(|line| line.split_once('=')).collect();
    for error in (driver.open)(&options).err().unwrap_or_default() {
        assert!(!error.to_string().contains(SECRET), "{error}");
    }
}

pub fn checkpoint(input: &[u8]) {
    let (position, note) = first_line(input);
    let checkpoint = Checkpoint::read(position.parse().unwrap_or(0), &String::from_utf8_lossy(note));
    let again = Checkpoint::read(checkpoint.position(), &checkpoint.note());
    // A note may leave out some of what is finished, but never adds to it.
    assert!(checkpoint.unfinished(0..u64::MAX).iter().all(|gap| !again.is_finished(gap.start)));
}

pub fn amqp_1_0(input: &[u8]) {
    if let Ok(message) = amqp::Message::decode(Bytes::copy_from_slice(input)) {
        drop((message.bytes(), message.annotation("x-opt-offset").map(amqp::text_of), message.field("messages")));
    }
}

// These two decoders are private to their drivers, so their files are compiled here too.

#[allow(dead_code)]
#[path = "../../crates/brokers/redis/src/entry.rs"]
mod entry;

pub fn redis_entry(input: &[u8]) {
    if let Some(entry) = redis::parse_redis_value(input).ok().and_then(|reply| entry::Entry::read("jobs", reply)) {
        assert_eq!(entry::EntryId::parse(entry.id.to_string().as_bytes()), Some(entry.id));
    }
}

#[allow(dead_code)]
#[path = "../../crates/brokers/rabbitmq/src/amqp/frames.rs"]
mod frames;

// What `frames` takes from its parent.
const CONTENT_TOO_LARGE: u16 = 311;
type Result<T> = std::result::Result<T, Fault>;

#[allow(dead_code)]
#[derive(Debug)]
struct Fault {
    code: u16,
    text: String,
}

impl Fault {
    fn passing(text: impl Into<String>) -> Self {
        Self { code: 0, text: text.into() }
    }
}

struct Content {
    properties: amq_protocol::protocol::BasicProperties,
    body: Bytes,
}

pub fn amqp_0_9(mut input: &[u8]) {
    let mut reader = frames::Reader::default();
    while let Some(Ok(())) = reader.fill(&mut input).now_or_never() {
        while let Ok(Some(_)) = reader.next() {}
    }
}
