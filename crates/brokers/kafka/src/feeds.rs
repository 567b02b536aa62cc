//! The records that librdkafka has read ahead, partition by partition.
//!
//! Each partition has its own queue, which librdkafka stops filling when it is full. So a slow job holds up
//! neither the other partitions nor the group's heartbeat.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_partitions::{Record, Source};
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use crate::client::Context;
use crate::names::Names;
use crate::settings::Settings;

pub struct Feeds {
    settings: Arc<Settings>,
    feeds: Mutex<BTreeMap<u32, Feed>>,
}

struct Feed {
    queue: PartitionQueue<Context>,
    may_have_records: Arc<AtomicBool>,
}

impl Feeds {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, feeds: Mutex::default() }
    }

    /// Reads these partitions, each from its offset. librdkafka calls `wake` when one has records again.
    pub fn start(
        &self,
        client: &Arc<BaseConsumer<Context>>,
        names: &Names,
        positions: &[(u32, u64)],
        wake: impl Fn() + Clone + Send + Sync + 'static,
    ) -> KafkaResult<()> {
        self.stop();
        let mut list = TopicPartitionList::new();
        for &(id, offset) in positions {
            let (topic, partition) = names.partition(id);
            list.add_partition_offset(topic, partition, Offset::Offset(offset as i64))?;
            // Before the assignment, or the first records would go to the client's main queue.
            let queue = client.split_partition_queue(topic, partition);
            let mut queue = queue.ok_or(KafkaError::MessageConsumption(Code::UnknownPartition))?;
            let may_have_records = Arc::new(AtomicBool::new(true));
            let (flag, wake) = (may_have_records.clone(), wake.clone());
            queue.set_nonempty_callback(move || {
                flag.store(true, SeqCst);
                wake();
            });
            self.feeds.lock().insert(id, Feed { queue, may_have_records });
        }
        client.assign(&list)
    }

    pub fn stop(&self) {
        self.feeds.lock().clear();
    }
}

impl Source for Feeds {
    fn next(&self, partition: u32) -> Option<Record> {
        let feeds = self.feeds.lock();
        let feed = feeds.get(&partition).filter(|feed| feed.may_have_records.swap(false, SeqCst))?;
        // Errors have been shown to the client's context.
        let record = std::iter::from_fn(|| feed.queue.poll(Duration::ZERO)).find_map(Result::ok)?;
        feed.may_have_records.store(true, SeqCst);
        Some(Record {
            offset: record.offset() as u64,
            timestamp: record.timestamp().to_millis().unwrap_or(0),
            key: record.key().map(Record::digest),
            message: self.settings.codec.delivery(&record),
        })
    }
}
