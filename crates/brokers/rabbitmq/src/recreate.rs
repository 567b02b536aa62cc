//! Making a queue anew with its messages.
//!
//! The messages, and the bindings, move to a side queue and then to the new queue. A message leaves one queue only
//! once the next has confirmed it, and one of the two is always bound. So an interruption at any point loses nothing,
//! and the side queue's being there tells the next `provision` to complete the work.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::queue;
use amq_protocol::types::ShortString;
use pillion_core::{BrokerError, Queue, duration};
use tokio::time::{Instant, sleep};

use crate::amqp::{ACCESS_REFUSED, Channel, Connection, RESOURCE_LOCKED};
use crate::layout::Layout;
use crate::running;
use crate::shape::{Shape, count};
use crate::topology::{ensure_dead_queue, ensure_exchange};
use crate::transfer::{Room, carry, forward};

const STOP_PATIENCE: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_millis(200);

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
            self.vacate(&route, &found.shape, wanted).await?;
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

    /// Moves all that the queue has to the side queue, and deletes it.
    async fn vacate(&self, route: &Move, shape: &Shape, wanted: &Shape) -> Result<(), BrokerError> {
        let (queue, side, channel) = (&route.queue, &route.side, self.connection.channel()?.confirming());
        let counts = count(&self.connection, queue).await?.unwrap_or_default();
        // Its consumers cannot stop first, or it would be deleted with its messages.
        let outstay = shape.auto_delete && counts.consumer_count > 0;
        if !outstay {
            self.check_unused(queue).await?;
        }
        Room::of(wanted, queue).take(counts.message_count.into(), 0)?;
        Shape::lasting().declare(&self.connection, side).await?;
        self.hand_over(route, (queue, side), wanted).await?;
        if !outstay {
            self.check_unused(queue).await?;
        } else if !self.outstay(&channel, route).await? {
            channel.close().await;
            self.hand_over(route, (side, queue), shape).await?;
            self.connection.channel()?.delete_queue(side, true).await?;
            let cause = format!("the replicas on queue {:?} were not stopped, so it is left as it was", queue.as_str());
            return Err(BrokerError::rejected(cause));
        }
        Ok(channel.delete_queue(queue, !outstay && !shape.is_quorum()).await?)
    }

    /// Consumes from an auto-delete queue until all others have left, to keep what they give back. False if they stay.
    async fn outstay(&self, channel: &Channel, route: &Move) -> Result<bool, BrokerError> {
        let (name, patience) = (route.queue.as_str(), duration::format(STOP_PATIENCE));
        channel.consume(&route.queue, "pillion-recreate".into(), Default::default()).await?;
        tracing::warn!(
            "the messages of queue {name:?} are safe in a side queue; now stop its replicas, within {patience}"
        );
        let (deadline, mut was_alone) = (Instant::now() + STOP_PATIENCE, false);
        while Instant::now() < deadline || was_alone {
            let counts = count(&self.connection, &route.queue).await?.unwrap_or_default();
            channel.catch_up().await?;
            let stragglers = channel.deliveries()?;
            let alone = counts.consumer_count <= 1 && counts.message_count == 0 && stragglers.is_empty();
            if alone && was_alone {
                return Ok(true);
            }
            was_alone = alone;
            forward(channel, &stragglers, &route.side).await?;
            sleep(LOOK_EVERY).await;
        }
        Ok(false)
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
        match (consumers, running::count(&self.connection.channel()?, self.layout).await?.unwrap_or(0)) {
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
