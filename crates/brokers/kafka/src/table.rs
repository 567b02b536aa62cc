//! A compacted topic, read as the latest record of each key.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use bytes::Bytes;
use pillion_core::BrokerError;
use rdkafka::Message as _;
use rdkafka::message::BorrowedMessage;
use tokio::sync::{Mutex, MutexGuard};

use crate::inspector::Inspector;

/// A reader that has been away longer may have missed deletions that were compacted since.
const LONGEST_ABSENCE: Duration = Duration::from_secs(1800);
const PAGE: usize = 20_000;

pub struct Table<V> {
    /// A record that it makes nothing of counts as a deletion.
    parse: fn(&BorrowedMessage) -> Option<V>,
    rows: Mutex<Rows<V>>,
}

pub struct Rows<V> {
    pub by_offset: BTreeMap<u64, (Bytes, V)>,
    offsets: HashMap<Bytes, u64>,
    next: u64,
    /// When the latest complete read began.
    as_of: Option<Instant>,
}

impl<V: Send + 'static> Table<V> {
    pub fn new(parse: fn(&BorrowedMessage) -> Option<V>) -> Self {
        Self { parse, rows: Mutex::new(Rows::new()) }
    }

    /// The rows, with every write that was confirmed before this call. Calls that wait together share one read.
    pub async fn rows(&self, inspector: &Inspector, topic: &str) -> Result<MutexGuard<'_, Rows<V>>, BrokerError> {
        let asked = Instant::now();
        let mut rows = self.rows.lock().await;
        if rows.as_of.is_some_and(|as_of| as_of > asked) {
            return Ok(rows);
        }
        let began = Instant::now();
        let log = match inspector.shape(topic).await? {
            Some(_) => inspector.extents(topic, 1).await?.remove(0),
            None => 0..0,
        };
        let is_cut = rows.by_offset.first_key_value().is_some_and(|(first, _)| *first < log.start);
        if is_cut || log.end < rows.next || rows.as_of.is_some_and(|as_of| as_of.elapsed() > LONGEST_ABSENCE) {
            *rows = Rows::new();
        }
        while rows.next < log.end {
            let parse = self.parse;
            let row = move |record: &BorrowedMessage| {
                Some((record.offset() as u64, Bytes::copy_from_slice(record.key()?), parse(record)))
            };
            let page = inspector.read((topic, 0), rows.next.max(log.start)..log.end, PAGE, row).await?;
            rows.next = page.get(PAGE - 1).map_or(log.end, |(last, ..)| last + 1);
            page.into_iter().for_each(|(offset, key, value)| rows.put(offset, key, value));
        }
        rows.as_of = Some(began);
        Ok(rows)
    }
}

impl<V> Rows<V> {
    fn new() -> Self {
        Self { by_offset: BTreeMap::new(), offsets: HashMap::new(), next: 0, as_of: None }
    }

    fn put(&mut self, offset: u64, key: Bytes, value: Option<V>) {
        if let Some(earlier) = self.offsets.remove(&key) {
            self.by_offset.remove(&earlier);
        }
        if let Some(value) = value {
            self.offsets.insert(key.clone(), offset);
            self.by_offset.insert(offset, (key, value));
        }
    }
}
