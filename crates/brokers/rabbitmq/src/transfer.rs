//! Moving messages from one queue to another without loss.

use amq_protocol::types::ShortString;
use futures_util::future::try_join_all;
use pillion_core::{BrokerError, Stored};

use crate::amqp::{Channel, Incoming};
use crate::content;
use crate::shape::{MAX_BYTES, MAX_LENGTH, Shape};

/// Also the most messages that an interruption can leave in both queues.
const BATCH: usize = 64;

/// Moves messages until it has moved `enough` or there are none, and says how many.
pub async fn carry(
    channel: &Channel,
    from: &ShortString,
    to: &ShortString,
    enough: u64,
    room: &mut Room<'_>,
) -> Result<u64, BrokerError> {
    let mut moved = 0;
    while moved < enough {
        let batch = channel.get(from, BATCH).await?;
        if batch.is_empty() {
            break;
        }
        room.take(batch.len() as u64, batch.iter().map(|incoming| incoming.content.body.len() as u64).sum())?;
        forward(channel, &batch, to).await?;
        moved += batch.len() as u64;
    }
    Ok(moved)
}

/// Acknowledges the messages once `to` has confirmed their copies.
pub async fn forward(channel: &Channel, batch: &[Incoming], to: &ShortString) -> Result<(), BrokerError> {
    let copies = batch.iter().map(|Incoming { content, .. }| content::copy(content, content::failures(content)));
    let copies = Vec::from_iter(copies.map(|copy| channel.publish(ShortString::default(), to.clone(), copy)));
    if try_join_all(copies).await?.contains(&Stored::NoSubscription) {
        return Err(BrokerError::unavailable(format!("queue {:?} was deleted meanwhile", to.as_str())));
    }
    batch.last().into_iter().for_each(|last| channel.ack(last.tag, true));
    Ok(())
}

/// What a queue can take before it would drop its oldest message.
pub struct Room<'a> {
    queue: &'a ShortString,
    messages: u64,
    bytes: u64,
}

impl<'a> Room<'a> {
    pub fn of(shape: &Shape, queue: &'a ShortString) -> Self {
        let [messages, bytes] = [MAX_LENGTH, MAX_BYTES].map(|limit| shape.number(limit).unwrap_or(u64::MAX));
        Self { queue, messages, bytes }
    }

    pub fn take(&mut self, messages: u64, bytes: u64) -> Result<(), BrokerError> {
        let left = self.messages.checked_sub(messages).zip(self.bytes.checked_sub(bytes));
        (self.messages, self.bytes) = left.ok_or_else(|| {
            BrokerError::rejected(format!(
                "the messages of queue {:?} do not fit within maxLen and maxLenBytes; none is lost: raise the limit, \
                 and run `pillion provision --recreate` again",
                self.queue.as_str()
            ))
        })?;
        Ok(())
    }
}
