//! Reading a queue without taking from it. AMQP cannot, so messages are got and then left to go back to their places.

use std::collections::VecDeque;
use std::sync::Arc;

use amq_protocol::types::ShortString;
use parking_lot::Mutex;
use pillion_core::BrokerError;

use crate::amqp::{Connection, Content};

const BATCH: usize = 128;
const MOST_BYTES_AHEAD: usize = 64 << 20;

/// Each reading starts at the head of the queue. Keeping as much again as was passed over lets the pages of a long
/// queue cost a few readings, not one each.
#[derive(Default)]
pub struct Peeker(Mutex<Option<Ahead>>);

struct Ahead {
    queue: ShortString,
    position: usize,
    messages: VecDeque<Content>,
}

impl Peeker {
    /// Up to `limit` messages after the first `position`.
    pub async fn page(
        &self,
        connection: &Arc<Connection>,
        queue: &ShortString,
        position: usize,
        limit: usize,
    ) -> Result<Vec<Content>, BrokerError> {
        let kept = self.0.lock().take().filter(|ahead| ahead.queue == *queue && ahead.position == position);
        let mut messages = match kept {
            Some(ahead) => ahead.messages,
            None => read(connection, queue, position, limit).await?,
        };
        let page = Vec::from_iter(messages.drain(..limit.min(messages.len())));
        let (queue, position) = (queue.clone(), position + page.len());
        *self.0.lock() = (!messages.is_empty()).then_some(Ahead { queue, position, messages });
        Ok(page)
    }
}

async fn read(
    connection: &Arc<Connection>,
    queue: &ShortString,
    skip: usize,
    limit: usize,
) -> Result<VecDeque<Content>, BrokerError> {
    let (channel, end) = (connection.channel()?, skip.saturating_add(limit.max(skip)));
    let (mut messages, mut seen, mut bytes) = (VecDeque::new(), 0, 0);
    while seen < end && (messages.len() < limit || bytes < MOST_BYTES_AHEAD) {
        let wanted = BATCH.min(end - seen);
        let got = channel.get(queue, wanted).await?;
        let (count, passed) = (got.len(), skip.saturating_sub(seen));
        let kept = got.into_iter().skip(passed).map(|incoming| incoming.content);
        messages.extend(kept.inspect(|content| bytes += content.body.len()));
        seen += count;
        if count < wanted {
            break;
        }
    }
    channel.close().await;
    Ok(messages)
}
