//! Looking at topics without joining a group.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use pillion_core::BrokerError;
use pillion_partitions::Checkpoint;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use crate::bookmarks;
use crate::client::{Connection, Context, persist};
use crate::settings::Settings;
use crate::table::Table;

/// A read gives up its turn after this many records or bytes, so that each ends well within its time.
const MOST_RECORDS: usize = 20_000;
const MOST_BYTES: usize = 16 << 20;

pub type Client = Connection<BaseConsumer<Context>>;

/// A client that names a group, to read and write its offsets, and never joins it.
pub struct Inspector {
    pub client: Client,
    pub bookmarks: Table<Checkpoint>,
    /// It has one assignment at a time.
    reading: Arc<Mutex<()>>,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub partitions: i32,
    pub replicas: usize,
}

impl Inspector {
    pub async fn open(settings: &Arc<Settings>, group: &str) -> Result<Self, BrokerError> {
        let mut config = settings.reader.clone();
        config.set("group.id", group);
        let client = Connection::open(settings, config, Context::default()).await?;
        Ok(Self { client, bookmarks: Table::new(bookmarks::parse), reading: Arc::default() })
    }

    /// `None` if there is no such topic.
    pub async fn shape(&self, topic: &str) -> Result<Option<Shape>, BrokerError> {
        let doing = format!("look up topic {topic:?}");
        let ask = || {
            let topic = topic.to_owned();
            self.client.ask(&doing, move |client, patience| {
                let metadata = client.fetch_metadata(Some(&topic), patience)?;
                let found = metadata.topics().first().ok_or(KafkaError::MetadataFetch(Code::BadMessage))?;
                let replicas = found.partitions().first().map_or(1, |first| first.replicas().len());
                match found.error().map(Code::from) {
                    None => Ok(Some(Shape { partitions: found.partitions().len() as i32, replicas })),
                    Some(Code::UnknownTopicOrPartition) => Ok(None),
                    Some(code) => Err(KafkaError::MetadataFetch(code)),
                }
            })
        };
        persist(self.client.settings.patience, ask).await
    }

    /// The offsets that each of a topic's first `partitions` holds.
    pub async fn extents(&self, topic: &str, partitions: i32) -> Result<Vec<Range<u64>>, BrokerError> {
        let doing = format!("read the offsets of topic {topic:?}");
        let ask = || {
            let topic = topic.to_owned();
            self.client.ask(&doing, move |client, patience| {
                let [starts, ends] = [Offset::Beginning, Offset::End].map(|edge| {
                    let mut list = partition_list(&topic, partitions);
                    list.set_all_offsets(edge)?;
                    let found = client.offsets_for_times(list, patience)?;
                    let offset = |partition| {
                        let found = found.find_partition(&topic, partition).ok_or(KafkaError::NoMessageReceived)?;
                        found.error()?;
                        number(found.offset()).ok_or(KafkaError::OffsetFetch(Code::OffsetNotAvailable))
                    };
                    (0..partitions).map(offset).collect::<KafkaResult<Vec<_>>>()
                });
                Ok(starts?.into_iter().zip(ends?).map(|(start, end)| start..end).collect())
            })
        };
        persist(self.client.settings.patience, ask).await
    }

    /// What `pick` makes of the records in `offsets`, until it has made `most`.
    pub async fn read<T: Send + 'static>(
        &self,
        (topic, partition): (&str, i32),
        mut offsets: Range<u64>,
        most: usize,
        pick: impl Fn(&BorrowedMessage) -> Option<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>, BrokerError> {
        let (mut picked, pick, doing) = (Vec::new(), Arc::new(pick), format!("read topic {topic:?}"));
        while !offsets.is_empty() && picked.len() < most {
            let (topic, left, wanted) = (topic.to_owned(), offsets.clone(), most - picked.len());
            let (reading, pick) = (self.reading.clone(), pick.clone());
            let turn = self.client.ask(&doing, move |client, patience| {
                let _one_at_a_time = reading.lock();
                let unknown = KafkaError::MessageConsumption(Code::UnknownPartition);
                let queue = client.split_partition_queue(&topic, partition).ok_or(unknown)?;
                let mut list = TopicPartitionList::new();
                list.add_partition_offset(&topic, partition, Offset::Offset(left.start as i64))?;
                client.assign(&list)?;
                let result = read_some(|| queue.poll(patience), left, wanted, &*pick);
                client.unassign().and(result)
            });
            let (more, next) = turn.await?;
            picked.extend(more);
            offsets.start = next;
        }
        Ok(picked)
    }
}

/// Also returns the offset to go on from.
fn read_some<'a, T>(
    poll: impl Fn() -> Option<KafkaResult<BorrowedMessage<'a>>>,
    Range { mut start, end }: Range<u64>,
    most: usize,
    pick: &impl Fn(&BorrowedMessage) -> Option<T>,
) -> KafkaResult<(Vec<T>, u64)> {
    let (mut picked, mut records, mut bytes) = (Vec::new(), 0, 0);
    while start < end && picked.len() < most && records < MOST_RECORDS && bytes < MOST_BYTES {
        match poll().ok_or(KafkaError::MessageConsumption(Code::OperationTimedOut))? {
            Ok(record) if (record.offset() as u64) < end => {
                picked.extend(pick(&record));
                (start, records, bytes) = (record.offset() as u64 + 1, records + 1, bytes + record.payload_len());
            }
            Ok(_) | Err(KafkaError::PartitionEOF(_)) => start = end,
            Err(error) => return Err(error),
        }
    }
    Ok((picked, start))
}

pub fn partition_list(topic: &str, partitions: i32) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in 0..partitions {
        list.add_partition(topic, partition);
    }
    list
}

pub fn number(offset: Offset) -> Option<u64> {
    offset.to_raw()?.try_into().ok()
}
