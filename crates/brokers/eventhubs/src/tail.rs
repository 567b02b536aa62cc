//! Reading every partition from its end through `$Default`, on links that evict no other reader.

use async_trait::async_trait;
use futures_util::future::select_all;
use pillion_azure::amqp::Receiver;
use pillion_core::{BrokerError, Lookout, Message};

use crate::event::Event;
use crate::hub::{DEFAULT_GROUP, Hub, is_occupied};

/// For each partition.
const CREDIT: usize = 20;

pub struct Tail {
    hub: Hub,
    all_properties: bool,
    /// The one whose turn it is comes first.
    readers: Vec<Reader>,
}

struct Reader {
    partition: u32,
    next: u64,
    link: Receiver,
}

impl Tail {
    pub async fn start(hub: Hub, all_properties: bool) -> Result<Self, BrokerError> {
        let mut readers = Vec::new();
        for (partition, extent) in hub.extents().await? {
            let next = extent.events.end;
            readers.push(Reader { partition, next, link: attach(&hub, partition, next).await? });
        }
        Ok(Self { hub, all_properties, readers })
    }
}

async fn attach(hub: &Hub, partition: u32, position: u64) -> Result<Receiver, BrokerError> {
    hub.receiver(DEFAULT_GROUP, partition, position, false).await.map_err(|fault| match is_occupied(&fault) {
        true => BrokerError::rejected(format!(
            "the event hub {:?} is watched through the consumer group {DEFAULT_GROUP}, which is in use; \
             give the app that reads it a group of its own",
            hub.name
        )),
        false => hub.explain(fault),
    })
}

#[async_trait]
impl Lookout for Tail {
    async fn next(&mut self) -> Result<Vec<Message>, BrokerError> {
        for reader in &mut self.readers {
            if !reader.link.is_open() {
                reader.link = attach(&self.hub, reader.partition, reader.next).await?;
            }
            reader.link.top_up(CREDIT);
        }
        let waits = Vec::from_iter(self.readers.iter().map(|reader| Box::pin(reader.link.arrivals())));
        let (arrivals, index, _) = select_all(waits).await;
        let (reader, mut seen) = (&mut self.readers[index], Vec::new());
        for arrival in arrivals.map_err(|fault| BrokerError::unavailable(fault.error.cause))? {
            let record = Event::read(arrival.payload, reader.next, self.all_properties, false).record;
            reader.next = record.offset + 1;
            seen.push(record.message);
        }
        self.readers.rotate_left(index + 1);
        Ok(seen)
    }
}
