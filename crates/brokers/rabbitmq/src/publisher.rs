//! Publishing, on a connection of its own: a broker that is short of memory or disk stops reading from publishers,
//! and must still hear from the consumers that would relieve it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::types::ShortString;
use parking_lot::Mutex;
use pillion_core::{BrokerError, Message, Stored};
use tokio::task::coop::unconstrained;

use crate::amqp::{Channel, Content, short};
use crate::content;
use crate::layout::topic_exchange;
use crate::link::Link;
use crate::settings::{Declaring, Publishing};
use crate::topology::ensure_exchange;

/// Past this many topics, the channels of idle ones are closed.
const MOST_ROUTES: usize = 256;
const DIRECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Publisher {
    pub link: Link,
    declaring: Declaring,
    publishing: Publishing,
    /// A channel for each topic, since a refusal fails all that is under way on its channel.
    routes: Mutex<HashMap<String, Arc<Route>>>,
    direct: Route,
}

/// The lock is fair, so publishes that wait for the channel keep their order.
type Route = tokio::sync::Mutex<Option<Channel>>;

impl Publisher {
    pub fn new(link: Link, declaring: Declaring, publishing: Publishing) -> Self {
        Self { link, declaring, publishing, routes: Mutex::default(), direct: Route::default() }
    }

    pub async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        // The queue of a dead-letter topic is bound with the empty key, whatever key the message once had.
        let is_letter = content::is_dead_letter(message);
        let key = content::find(&message.metadata, "routingKey").filter(|_| !is_letter).unwrap_or("");
        let (exchange, key) = (short("a topic's name", topic)?, short("a routingKey", key)?);
        let content = content::published(message, self.publishing)?;
        let route = self.route(topic);
        let confirmed = {
            // Yielding to the runtime before joining the line would let later publishes pass.
            let mut channel = unconstrained(route.lock()).await;
            let channel = match &mut *channel {
                Some(channel) if channel.failure().is_none() => channel,
                stale => stale.insert(Box::pin(self.open(topic)).await?),
            };
            channel.room().await;
            channel.publish(exchange, key, content)
        };
        match confirmed.await? {
            Stored::NoSubscription if is_letter => {
                Err(BrokerError::rejected("no queue is bound to it for dead letters"))
            }
            stored => Ok(stored),
        }
    }

    /// Stores a message in one queue, confirmed whatever the options say. False if there is no such queue.
    pub async fn put(&self, queue: &ShortString, content: Content) -> Result<bool, BrokerError> {
        let stored = async {
            let confirmed = {
                let mut channel = unconstrained(self.direct.lock()).await;
                let channel = match &mut *channel {
                    Some(channel) if channel.failure().is_none() => channel,
                    stale => stale.insert(self.link.connection().await?.channel()?.confirming()),
                };
                channel.room().await;
                channel.publish(ShortString::default(), queue.clone(), content)
            };
            Ok(confirmed.await? == Stored::Confirmed)
        };
        let late = |_| Err(BrokerError::unavailable("RabbitMQ did not confirm the message in time"));
        tokio::time::timeout(DIRECT_TIMEOUT, stored).await.unwrap_or_else(late)
    }

    fn route(&self, topic: &str) -> Arc<Route> {
        let mut routes = self.routes.lock();
        if let Some(route) = routes.get(topic) {
            return route.clone();
        }
        if routes.len() >= MOST_ROUTES {
            routes.retain(|_, route| Arc::strong_count(route) > 1);
        }
        routes.entry(topic.to_owned()).or_default().clone()
    }

    /// Declares the exchange each time, since its having been deleted is one reason for a channel to close.
    async fn open(&self, topic: &str) -> Result<Channel, BrokerError> {
        let exchange = topic_exchange(self.declaring, topic)?;
        let connection = self.link.connection().await?;
        if let Some(difference) = ensure_exchange(&connection, &exchange).await? {
            tracing::warn!("{difference}");
        }
        let channel = connection.channel()?;
        Ok(if self.publishing.confirmed { channel.confirming() } else { channel })
    }
}
