//! A lasting copy of a group's offsets. Kafka forgets those of a group that has had no member for a week, which is
//! how a worker that was scaled to zero looks, and the group would then skip all that has waited for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use pillion_core::{BrokerError, ErrorKind};
use pillion_partitions::Checkpoint;
use rdkafka::Message as _;
use rdkafka::message::BorrowedMessage;
use tokio::sync::Mutex;

use crate::inspector::Inspector;
use crate::names::Names;
use crate::offsets::Positions;
use crate::publisher::Publisher;
use crate::record::Outgoing;

/// Writes one subscription's bookmarks. A row's key is `topic/partition`, and its value `offset note`.
pub struct Bookmarks {
    inspector: Arc<Inspector>,
    publisher: Arc<Publisher>,
    names: Names,
    written: Mutex<BTreeMap<u32, Checkpoint>>,
}

impl Bookmarks {
    pub fn new(inspector: Arc<Inspector>, publisher: Arc<Publisher>, names: Names) -> Self {
        Self { inspector, publisher, names, written: Mutex::default() }
    }

    /// Copies what the group has committed, whichever member did so.
    pub async fn save(&self, topics: &[&str]) -> Result<(), BrokerError> {
        let mut written = self.written.lock().await;
        let committed = Positions::read(&self.inspector, &self.names, topics).await?.committed;
        let mut writes = Vec::new();
        for (id, checkpoint) in committed.iter().filter(|(id, checkpoint)| written.get(id) != Some(checkpoint)) {
            let (topic, partition) = self.names.partition(*id);
            let value = format!("{} {}", checkpoint.position(), checkpoint.note());
            let row = Outgoing::row(format!("{topic}/{partition}"), Some(value.into()));
            writes.push(self.publisher.send(&self.names.bookmarks, row));
        }
        try_join_all(writes).await?;
        *written = committed;
        Ok(())
    }
}

/// A topic's bookmarks, by partition.
pub async fn read(
    inspector: &Inspector,
    names: &Names,
    topic: &str,
) -> Result<BTreeMap<usize, Checkpoint>, BrokerError> {
    let rows = match inspector.bookmarks.rows(inspector, &names.bookmarks).await {
        Err(error) if error.kind == ErrorKind::Denied => return Ok(BTreeMap::new()),
        rows => rows?,
    };
    let partition = |key: &[u8]| str::from_utf8(key).ok()?.strip_prefix(topic)?.strip_prefix('/')?.parse().ok();
    Ok(rows.by_offset.values().filter_map(|(key, checkpoint)| Some((partition(key)?, checkpoint.clone()))).collect())
}

pub fn parse(record: &BorrowedMessage) -> Option<Checkpoint> {
    let (position, note) = str::from_utf8(record.payload()?).ok()?.split_once(' ')?;
    Some(Checkpoint::read(position.parse().ok()?, note))
}
