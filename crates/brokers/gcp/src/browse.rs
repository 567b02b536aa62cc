//! Looking at a queue. Pub/Sub has no peek, so its waiting messages are pulled and handed back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::{BrokerError, Peeked};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::channel::Channel;
use crate::entities::Entity;
use crate::proto::ReceivedMessage;
use crate::rpc::{BATCH, Settlement};
use crate::{names, wire};

const MOST_MESSAGES: usize = 100_000;
const MOST_BYTES: usize = 256 << 20;
/// How long Google's answer must stay empty for a queue to count as read. An emulator can tell at once.
const QUIET: Duration = Duration::from_secs(3);
/// What is seen must not come round again while the rest is read.
const HOLD: Duration = Duration::from_secs(60);

pub struct Browser {
    channel: Arc<Channel>,
    is_emulator: bool,
    /// What the pages so far were cut from.
    listing: Mutex<Listing>,
}

#[derive(Default)]
struct Listing {
    queue: String,
    messages: Vec<Peeked>,
    is_complete: bool,
}

impl Browser {
    pub fn new(channel: Channel, is_emulator: bool) -> Self {
        Self { channel: channel.into(), is_emulator, listing: Mutex::default() }
    }

    pub async fn count(&self, queues: &[&Entity]) -> Result<u64, BrokerError> {
        let _one_at_a_time = self.listing.lock().await;
        Ok(self.read(queues, usize::MAX).await?.len() as u64)
    }

    /// Each reading starts from the queue's head, so it goes twice as far as the page needs, and is kept.
    pub async fn page(
        &self,
        queues: &[&Entity],
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        let mut listing = self.listing.lock().await;
        if after.is_none() || listing.queue != queues[0].name() {
            *listing = Listing { queue: queues[0].name().to_owned(), ..Listing::default() };
        }
        loop {
            let place = |id| listing.messages.iter().position(|peeked| peeked.id == id).map(|place| place + 1);
            let start = after.map_or(Some(0), place).unwrap_or(listing.messages.len());
            if listing.is_complete || start.saturating_add(limit) <= listing.messages.len() {
                return Ok(listing.messages[start..].iter().take(limit).cloned().collect());
            }
            let wanted = limit.saturating_add(2 * listing.messages.len());
            let mut found = self.read(queues, wanted).await?;
            listing.is_complete = found.len() < wanted;
            let known: HashSet<_> = listing.messages.iter().map(|peeked| &peeked.id).collect();
            found.retain(|peeked| !known.contains(&peeked.id));
            listing.messages.extend(found);
        }
    }

    /// Up to `wanted` waiting messages, each queue's by age.
    async fn read(&self, queues: &[&Entity], wanted: usize) -> Result<Vec<Peeked>, BrokerError> {
        let mut found = Vec::new();
        for (index, &queue) in queues.iter().enumerate() {
            let prefix = if index == 0 { "" } else { "replay-" };
            let (channel, queue, is_emulator) = (self.channel.clone(), queue.clone(), self.is_emulator);
            let left = wanted.saturating_sub(found.len());
            // In a task, so that the messages go back even if our caller gives up.
            let reading = tokio::spawn(async move {
                let mut visit = Visit { channel: &channel, queue: &queue, ack_ids: Vec::new() };
                let read = visit.read(left, is_emulator).await;
                channel.settle(queue.name(), &visit.ack_ids, Settlement::Lease(Duration::ZERO)).await?;
                read
            });
            let read = reading.await.map_err(|error| BrokerError::unavailable(error.to_string()))??;
            found.extend(read.into_iter().map(|peeked| Peeked { id: format!("{prefix}{}", peeked.id), ..peeked }));
        }
        Ok(found)
    }
}

struct Visit<'a> {
    channel: &'a Channel,
    queue: &'a Entity,
    ack_ids: Vec<String>,
}

impl Visit<'_> {
    async fn read(&mut self, wanted: usize, is_emulator: bool) -> Result<Vec<Peeked>, BrokerError> {
        let name = self.queue.name();
        let refuse = |why: &str| Err(BrokerError::rejected(format!("cannot look into {}: {why}", names::id_in(name))));
        match self.channel.subscription(name).await? {
            None => return Ok(Vec::new()),
            Some(found) if found.dead_letter_policy.is_some() => {
                return refuse("its dead-letter policy would count that as a failed attempt");
            }
            Some(found) if found.enable_message_ordering && is_emulator => {
                return refuse("the emulator would put its messages out of order");
            }
            Some(_) => {}
        }
        let (mut found, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
        while found.len() < wanted {
            if self.ack_ids.len() > MOST_MESSAGES || bytes > MOST_BYTES {
                return refuse("it holds more than 100,000 messages or 256 MB, which is more than can be read so");
            }
            let pulled = self.pull((wanted - found.len()).min(BATCH), is_emulator).await?;
            if pulled.is_empty() {
                break;
            }
            let held = self.ack_ids.len();
            for mut received in pulled {
                self.ack_ids.push(received.ack_id);
                if self.queue.admits(&received.message) && seen.insert(received.message.message_id.clone()) {
                    bytes += received.message.data.len();
                    let (message, time) = (wire::take(&mut received.message), received.message.publish_time);
                    let id = received.message.message_id;
                    found.push(((time.map(|time| (time.seconds, time.nanos)), id.len()), Peeked { id, message }));
                }
            }
            if found.len() < wanted {
                self.channel.settle(name, &self.ack_ids[held..], Settlement::Lease(HOLD)).await?;
            }
        }
        found.sort_by(|(age, peeked), (other_age, other)| (age, &peeked.id).cmp(&(other_age, &other.id)));
        Ok(found.into_iter().map(|(_, peeked)| peeked).collect())
    }

    /// Google may answer with nothing while there are messages, so an early empty answer is not believed.
    async fn pull(&self, most: usize, is_emulator: bool) -> Result<Vec<ReceivedMessage>, BrokerError> {
        let began = Instant::now();
        loop {
            let pulled = self.channel.pull(self.queue.name(), most, (!is_emulator).then_some(QUIET)).await?;
            if is_emulator || !pulled.is_empty() || began.elapsed() >= QUIET / 2 {
                return Ok(pulled);
            }
            sleep(QUIET / 30).await;
        }
    }
}
