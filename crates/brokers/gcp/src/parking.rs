//! Storing a message in a side queue. Pub/Sub confirms and discards what no subscription waits for, so that is looked
//! for first.

use std::sync::Arc;
use std::time::Duration;

use pillion_core::{BrokerError, Message, Stored};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::channel::Channel;
use crate::entities::{Entity, SOURCE};
use crate::proto::Attributes;
use crate::publisher::Publisher;
use crate::{names, wire};

/// How long a queue that was seen is taken to be there. Looking has a small quota.
const TRUST: Duration = Duration::from_secs(5);

pub struct Parking {
    channel: Channel,
    publisher: Arc<Publisher>,
    /// The queues that were seen lately. Callers take turns, so their messages keep their order.
    seen: Mutex<Vec<(String, Instant)>>,
}

impl Parking {
    pub fn new(channel: Channel, publisher: Arc<Publisher>) -> Arc<Self> {
        Arc::new(Self { channel, publisher, seen: Mutex::default() })
    }

    pub async fn store(&self, queue: &Entity, message: &Message, mut others: Attributes) -> Result<(), BrokerError> {
        others.extend(queue.source.clone().map(|source| (SOURCE.to_owned(), source)));
        let message = wire::for_side_queue(message, others)?;
        self.look_for(queue).await?;
        let topic = names::id_in(&queue.wanted.topic);
        if self.publisher.publish(topic, message).await? == Stored::NoSubscription {
            self.seen.lock().await.clear();
            return Err(BrokerError::unavailable(format!("topic {topic:?} has no subscription to keep it")));
        }
        Ok(())
    }

    async fn look_for(&self, queue: &Entity) -> Result<(), BrokerError> {
        let mut seen = self.seen.lock().await;
        seen.retain(|(_, at)| at.elapsed() < TRUST);
        if seen.iter().any(|(name, _)| name == queue.name()) {
            return Ok(());
        }
        if let Err(fault) = queue.ensure(&self.channel).await {
            // On the user's own dead-letter topic, the user's own subscription will do.
            let may_be_kept = queue.source.is_some() && !fault.error.is_transient();
            if !(may_be_kept && self.channel.has_subscriptions(&queue.wanted.topic).await?) {
                return Err(fault.into());
            }
        }
        seen.push((queue.name().to_owned(), Instant::now()));
        Ok(())
    }

    /// Deletes a queue with its letters, and its topic unless others share that.
    pub async fn remove(&self, queue: &Entity) -> Result<(), BrokerError> {
        self.seen.lock().await.clear();
        self.channel.delete_subscription(queue.name()).await?;
        if queue.source.is_none() {
            self.channel.delete_topic(&queue.wanted.topic).await?;
        }
        Ok(())
    }
}
