//! A group's committed offsets, and where it starts if it has none.

use std::collections::BTreeMap;

use pillion_core::BrokerError;
use pillion_partitions::Checkpoint;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use crate::bookmarks;
use crate::client::persist;
use crate::inspector::{Client, Inspector, number, partition_list};
use crate::names::Names;

/// Checkpoints by partition id.
#[derive(Default)]
pub struct Positions {
    pub committed: BTreeMap<u32, Checkpoint>,
    /// Where the other partitions start.
    pub starts: Vec<(u32, Checkpoint)>,
}

impl Positions {
    /// Reads the positions in those of `topics` that exist.
    pub async fn read(inspector: &Inspector, names: &Names, topics: &[&str]) -> Result<Self, BrokerError> {
        let mut positions = Self::default();
        for topic in topics {
            if let Some(shape) = inspector.shape(topic).await? {
                positions.add(inspector, names, topic, shape.partitions).await?;
            }
        }
        Ok(positions)
    }

    pub fn all(self) -> BTreeMap<u32, Checkpoint> {
        self.committed.into_iter().chain(self.starts).collect()
    }

    async fn add(&mut self, inspector: &Inspector, names: &Names, topic: &str, count: i32) -> Result<(), BrokerError> {
        let (mut found, mut extents) = (committed(&inspector.client, names, topic, count).await?, Vec::new());
        if found.iter().any(Option::is_none) {
            // In this order, a start is never later than one that another replica has committed meanwhile.
            extents = inspector.extents(topic, count).await?;
            found = committed(&inspector.client, names, topic, count).await?;
        }
        let (starts_at_oldest, is_replay) = (inspector.client.settings.starts_at_oldest, topic == names.replay);
        // A bookmark may be that of a deleted topic, so it is not asked where the oldest message was asked for.
        let asks = found.iter().any(Option::is_none) && !names.per_process && (is_replay || !starts_at_oldest);
        let bookmarks = if asks { bookmarks::read(inspector, names, topic).await? } else { BTreeMap::new() };
        // We commit all of a topic's partitions at once. One that is missing was added since, and is all new.
        let was_started = found.iter().flatten().any(|(_, note)| Checkpoint::is_our_note(note));
        let from_oldest = was_started || !bookmarks.is_empty() || is_replay || starts_at_oldest;
        for (partition, found) in found.into_iter().enumerate() {
            let id = names.partition_id(topic, partition as i32);
            let is_in_log = |bookmark: &&Checkpoint| bookmark.position() <= extents[partition].end;
            match found {
                Some((offset, note)) => drop(self.committed.insert(id, Checkpoint::read(offset, &note))),
                None if let Some(bookmark) = bookmarks.get(&partition).filter(is_in_log) => {
                    self.starts.push((id, bookmark.clone()));
                }
                None if from_oldest => self.starts.push((id, Checkpoint::at(extents[partition].start))),
                None => self.starts.push((id, Checkpoint::at(extents[partition].end))),
            }
        }
        Ok(())
    }
}

/// Each partition's offset and note.
async fn committed(
    client: &Client,
    names: &Names,
    topic: &str,
    count: i32,
) -> Result<Vec<Option<(u64, String)>>, BrokerError> {
    let doing = format!("read the offsets of group {:?}", names.group);
    let ask = || {
        let list = partition_list(topic, count);
        client.ask(&doing, move |client, patience| {
            let list = client.committed_offsets(list, patience)?;
            let mut found = list.elements();
            found.sort_by_key(|it| it.partition());
            found
                .iter()
                .map(|it| it.error().map(|()| number(it.offset()).map(|at| (at, it.metadata().to_owned()))))
                .collect()
        })
    };
    persist(client.settings.patience, ask).await
}

/// While a group has members, only they can commit. Others get [`Code::UnknownMemberId`].
pub async fn commit(client: &Client, names: &Names, checkpoints: &[(u32, Checkpoint)]) -> Result<(), Code> {
    if checkpoints.is_empty() {
        return Ok(());
    }
    let list = list(names, checkpoints);
    client.ask_for_code(move |client, _| client.commit(&list?, CommitMode::Sync)).await
}

pub fn explain(client: &Client, names: &Names, code: Code) -> BrokerError {
    client.explain(&format!("commit the offsets of group {:?}", names.group), code)
}

fn list(names: &Names, checkpoints: &[(u32, Checkpoint)]) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (id, checkpoint) in checkpoints {
        let (topic, partition) = names.partition(*id);
        let mut element = list.add_partition(topic, partition);
        element.set_offset(Offset::Offset(checkpoint.position() as i64))?;
        element.set_metadata(checkpoint.note());
    }
    Ok(list)
}
