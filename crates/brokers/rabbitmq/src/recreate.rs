//! Making a queue anew with its messages.
//!
//! The messages, and the bindings, move to a side queue and then to the new queue. A message leaves one queue only
//! once the next has confirmed it, and one of the two is always bound. So an interruption at any point loses nothing,
//! and the side queue's being there tells the next `provision` to complete the work.

use std::sync::Arc;

use amq_protocol::protocol::queue;
use amq_protocol::types::ShortString;
use futures_util::future::try_join_all;
use pillion_core::{BrokerError, Queue, Stored};

use crate::amqp::{ACCESS_REFUSED, Channel, Connection, RESOURCE_LOCKED};
use crate::layout::Layout;
use crate::shape::{MAX_BYTES, MAX_LENGTH, Shape, count};
use crate::topology::{ensure_dead_queue, ensure_exchange};
use crate::{content, running};

/// Also the most messages that an interruption can leave in both queues.
const BATCH: usize = 64;

/// The sole right to convert a group's queues. It ends with its connection, which is therefore its own.
pub struct Conversion<'a> {
    connection: Arc<Connection>,
    layout: &'a Layout,
}

/// One queue on its way.
struct Move {
    queue: ShortString,
    side: ShortString,
    exchange: ShortString,
    keys: Vec<ShortString>,
}

/// `None` unless the queue is being recreated, or that was interrupted.
pub async fn messages_in_transit(
    connection: &Arc<Connection>,
    layout: &Layout,
    queue: Queue,
) -> Result<Option<u64>, BrokerError> {
    match count(connection, &Move::of(layout, queue).side).await {
        Err(fault) if fault.code == ACCESS_REFUSED => Ok(None),
        counted => Ok(counted?.map(|counts| counts.message_count.into())),
    }
}

impl<'a> Conversion<'a> {
    pub async fn begin(beside: &Connection, layout: &'a Layout) -> Result<Self, BrokerError> {
        let connection = beside.another().await?;
        let lock = queue::Declare { queue: layout.side_queue("lock"), exclusive: true, ..Default::default() };
        match connection.channel()?.declare_queue(lock).await {
            Err(fault) if fault.code == RESOURCE_LOCKED => {
                Err(BrokerError::unavailable(format!("queue {:?} is being recreated", layout.queue.as_str())))
            }
            locked => Ok(locked.map(|_| Self { connection, layout })?),
        }
    }

    /// With `reshape`, makes the queues what the layout says. Without, only completes an interrupted conversion.
    pub async fn run(self, reshape: bool) -> Result<Vec<String>, BrokerError> {
        let (connection, layout) = (&self.connection, self.layout);
        let result = async {
            ensure_exchange(connection, &layout.exchange).await?;
            ensure_dead_queue(connection, layout).await?;
            let mut changes = Vec::from_iter(self.convert(Queue::Live, &layout.shape, reshape).await?);
            let reshape = reshape && layout.declaring.dead_letters;
            changes.extend(self.convert(Queue::Dead, &layout.dead_shape(connection), reshape).await?);
            if reshape && ensure_exchange(connection, &layout.dead_exchange()).await?.is_some() {
                // This exchange is the queue's own, and keeps no messages.
                connection.channel()?.delete_exchange(&layout.dead_exchange().exchange).await?;
                ensure_dead_queue(connection, layout).await?;
            }
            Ok(changes)
        };
        let result = result.await;
        connection.channel()?.delete_queue(&layout.side_queue("lock"), false).await?;
        result
    }

    async fn convert(&self, queue: Queue, wanted: &Shape, reshape: bool) -> Result<Option<String>, BrokerError> {
        let (connection, route) = (&self.connection, Move::of(self.layout, queue));
        let (channel, name) = (connection.channel()?, route.queue.as_str());
        let mut found = wanted.declare_or_adopt(connection, &route.queue).await?;
        let change = if reshape && !found.differences.is_empty() {
            self.check_unused(&route.queue).await?;
            Room::of(wanted, &route.queue).take(self.waiting(&route.queue).await?, 0)?;
            Shape::lasting().declare(connection, &route.side).await?;
            self.hand_over(&route, (&route.queue, &route.side), wanted).await?;
            self.check_unused(&route.queue).await?;
            channel.delete_queue(&route.queue, !found.shape.is_quorum()).await?;
            wanted.declare(connection, &route.queue).await?;
            found.shape = wanted.clone();
            format!(
                "recreated queue {name:?}, whose {}",
                found.differences.join(", and whose ").replace(" is ", " was ")
            )
        } else if count(connection, &route.side).await?.is_some() {
            format!("completed the interrupted conversion of queue {name:?}")
        } else {
            return Ok(None);
        };
        let moved = self.hand_over(&route, (&route.side, &route.queue), &found.shape).await?;
        channel.delete_queue(&route.side, true).await?;
        Ok(Some(format!("{change}; messages carried over: {moved}")))
    }

    /// Moves the messages and the bindings. Most messages go first, so that new ones do not pass them.
    async fn hand_over(
        &self,
        route: &Move,
        (from, to): (&ShortString, &ShortString),
        limits: &Shape,
    ) -> Result<u64, BrokerError> {
        // A channel that has used a queue crashes on one of the same name and another type.
        let channel = &self.connection.channel()?.confirming();
        let mut room = Room::of(limits, &route.queue);
        room.take(self.waiting(to).await?, 0)?;
        let most = carry(channel, from, to, self.waiting(from).await?, &mut room).await?;
        for key in &route.keys {
            // What is published between the two reaches both queues.
            let bound = channel.bind(to, &route.exchange, key);
            tokio::try_join!(bound, channel.unbind(from, &route.exchange, key))?;
        }
        let rest = carry(channel, from, to, u64::MAX, &mut room).await?;
        channel.close().await;
        Ok(most + rest)
    }

    async fn waiting(&self, queue: &ShortString) -> Result<u64, BrokerError> {
        Ok(count(&self.connection, queue).await?.map_or(0, |counts| counts.message_count.into()))
    }

    /// Deleting a queue also deletes the messages that its consumers hold.
    async fn check_unused(&self, queue: &ShortString) -> Result<(), BrokerError> {
        let consumers = count(&self.connection, queue).await?.map_or(0, |counts| counts.consumer_count);
        match (consumers, running::count(&self.connection, self.layout).await?.unwrap_or(0)) {
            (0, 0) => Ok(()),
            (_, jobs) => Err(BrokerError::rejected(format!(
                "queue {:?} is in use (consumers: {consumers}, running jobs: {jobs}); stop its replicas and run this again",
                queue.as_str()
            ))),
        }
    }
}

impl Move {
    fn of(layout: &Layout, queue: Queue) -> Self {
        let (side, exchange, keys) = match queue {
            Queue::Live => ("moving", layout.exchange.exchange.clone(), layout.keys.clone()),
            Queue::Dead => {
                let keys = layout.declaring.dead_letters.then(ShortString::default);
                ("moving-dead", layout.dead_exchange().exchange, Vec::from_iter(keys))
            }
        };
        Self { queue: layout.name_of(queue), side: layout.side_queue(side), exchange, keys }
    }
}

/// Moves messages until it has moved `enough` or there are none, and says how many.
async fn carry(
    channel: &Channel,
    from: &ShortString,
    to: &ShortString,
    enough: u64,
    room: &mut Room<'_>,
) -> Result<u64, BrokerError> {
    let mut moved = 0;
    while moved < enough {
        let batch = channel.get(from, BATCH).await?;
        let Some(last) = batch.last().map(|incoming| incoming.tag) else { break };
        room.take(batch.len() as u64, batch.iter().map(|incoming| incoming.content.body.len() as u64).sum())?;
        let copies =
            batch.iter().map(|incoming| content::copy(&incoming.content, content::failures(&incoming.content)));
        let copies = Vec::from_iter(copies.map(|copy| channel.publish(ShortString::default(), to.clone(), copy)));
        if try_join_all(copies).await?.contains(&Stored::NoSubscription) {
            return Err(BrokerError::unavailable(format!("queue {:?} was deleted meanwhile", to.as_str())));
        }
        channel.ack(last, true);
        moved += batch.len() as u64;
    }
    Ok(moved)
}

/// What a queue can take before it would drop its oldest message.
struct Room<'a> {
    queue: &'a ShortString,
    messages: u64,
    bytes: u64,
}

impl<'a> Room<'a> {
    fn of(shape: &Shape, queue: &'a ShortString) -> Self {
        let [messages, bytes] = [MAX_LENGTH, MAX_BYTES].map(|limit| shape.number(limit).unwrap_or(u64::MAX));
        Self { queue, messages, bytes }
    }

    fn take(&mut self, messages: u64, bytes: u64) -> Result<(), BrokerError> {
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
