//! The broker contract on one RabbitMQ virtual host.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use pillion_core::{
    Backlog, Broker, BrokerError, Consumer, Group, Lookout, Message, Pauses, Peeked, Profile, Queue, Stored,
};
use tokio::sync::Mutex;

use crate::amqp::{Channel, Connection};
use crate::consumer::RabbitConsumer;
use crate::layout::{Layout, queue_name, topic_exchange};
use crate::link::Link;
use crate::peek::Peeker;
use crate::publisher::Publisher;
use crate::recreate::{Conversion, messages_in_transit};
use crate::settings::{Consuming, Declaring, Settings};
use crate::shape::{Shape, count, count_on};
use crate::tail::Tail;
use crate::{content, running, topology};

pub struct RabbitBroker {
    host: Arc<Host>,
    declaring: Declaring,
    profile: Profile,
    pauses: Option<Pauses>,
    peeker: Peeker,
    /// Kept, as counts come several times a second and a channel costs the broker more than a count does.
    counting: Mutex<Option<Channel>>,
}

/// What the broker's consumers share with it.
pub struct Host {
    /// Carries all but publishes.
    pub link: Link,
    pub publisher: Publisher,
    pub consuming: Consuming,
}

impl Host {
    /// As [`topology::provision`], after completing any conversion that was interrupted.
    pub async fn provision(&self, layout: &Layout) -> Result<(Shape, Vec<String>), BrokerError> {
        let connection = self.link.connection().await?;
        let mut completed = Vec::new();
        for queue in [Queue::Live, Queue::Dead] {
            if !layout.declaring.passive_queue && messages_in_transit(&connection, layout, queue).await?.is_some() {
                completed.extend(self.convert(layout, false).await?);
            }
        }
        let (shape, findings) = topology::provision(&connection, layout).await?;
        Ok((shape, [completed, findings].concat()))
    }

    async fn convert(&self, layout: &Layout, reshape: bool) -> Result<Vec<String>, BrokerError> {
        Conversion::begin(&*self.link.connection().await?, layout).await?.run(reshape).await
    }
}

impl RabbitBroker {
    pub fn new(Settings { server, declaring, publishing, consuming, pauses, profile }: Settings) -> Self {
        let server = Arc::new(server);
        let publisher = Publisher::new(Link::new(server.clone()), declaring, publishing);
        let host = Arc::new(Host { link: Link::new(server), publisher, consuming });
        Self { host, declaring, profile, pauses, peeker: Peeker::default(), counting: Mutex::default() }
    }

    async fn join(&self, group: &Group, queue: Queue, visiting: bool) -> Result<Arc<dyn Consumer>, BrokerError> {
        let layout = Layout::new(self.declaring, group)?;
        Ok(Arc::new(RabbitConsumer::join(self.host.clone(), layout, queue, visiting).await?))
    }

    async fn look_at(&self, group: &Group) -> Result<(Layout, Arc<Connection>), BrokerError> {
        Ok((Layout::new(self.declaring, group)?, self.host.link.connection().await?))
    }
}

#[async_trait]
impl Broker for RabbitBroker {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn retry_pauses(&self) -> Option<Pauses> {
        self.pauses
    }

    fn entities(&self, group: &Group) -> String {
        format!("exchange {:?}, queue {:?}", group.topic, queue_name(group))
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        Ok(self.host.publisher.link.connection().await?.channel()?.catch_up().await?)
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        self.host.publisher.publish(topic, message).await
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        self.host.provision(&Layout::new(self.declaring, group)?).await.map(drop)
    }

    async fn recreate(&self, group: &Group, for_daprd: bool) -> Result<Vec<String>, BrokerError> {
        let layout = if for_daprd { Layout::for_daprd } else { Layout::new }(self.declaring, group)?;
        let changes = if self.declaring.passive_queue { Vec::new() } else { self.host.convert(&layout, true).await? };
        self.host.provision(&layout).await.map(|_| changes)
    }

    async fn findings(&self, group: &Group) -> Result<Vec<String>, BrokerError> {
        let (layout, connection) = self.look_at(group).await?;
        topology::inspect(&connection, &layout).await
    }

    async fn obstacles_to_daprd(&self, group: &Group) -> Result<Vec<String>, BrokerError> {
        let layout = Layout::for_daprd(self.declaring, group)?;
        topology::obstacles_to_daprd(&self.host.link.connection().await?, &layout).await
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        self.join(group, queue, queue == Queue::Dead).await
    }

    async fn visit(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        self.join(group, queue, true).await
    }

    async fn tail(&self, topic: &str) -> Result<Arc<dyn Consumer>, BrokerError> {
        Ok(Tail::start(self.host.clone(), topic_exchange(self.declaring, topic)?).await?.into_consumer())
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        let (layout, content) = (Layout::new(self.declaring, group)?, content::encode(message, content::PERSISTENT)?);
        match self.host.publisher.put(&layout.queue, content).await? {
            true => Ok(()),
            false => Err(BrokerError::rejected(format!("queue {:?} does not exist", layout.queue.as_str()))),
        }
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let (layout, connection) = self.look_at(group).await?;
        let mut kept = self.counting.lock().await;
        // In this order, as a message goes from waiting to running.
        let waiting = count_on(connection.reuse(&mut kept)?, &layout.name_of(queue)).await?;
        let running = match queue {
            Queue::Live => running::count(connection.reuse(&mut kept)?, &layout).await?,
            Queue::Dead => Some(0),
        };
        let waiting = waiting.map_or(0, |counts| counts.message_count.into());
        Ok(Backlog { waiting, running, as_of: SystemTime::now() })
    }

    fn count_every(&self) -> Duration {
        Duration::from_millis(250)
    }

    async fn usable_replicas(&self, group: &Group) -> Result<Option<u64>, BrokerError> {
        Ok(Layout::new(self.declaring, group)?.shape.has_single_consumer().then_some(1))
    }

    /// A peek takes a message for a moment, which would let a single active consumer have the next one first.
    async fn oldest_seconds(&self, group: &Group) -> Option<u64> {
        if Layout::new(self.declaring, group).ok()?.shape.has_single_consumer() {
            return None;
        }
        pillion_core::by_peeking(self, group).await
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        let position = after.map_or(Ok(0), str::parse::<usize>);
        let position = position.map_err(|_| BrokerError::rejected("on RabbitMQ a message's id is its position"))?;
        let (layout, connection) = self.look_at(group).await?;
        let name = layout.name_of(queue);
        if count(&connection, &name).await?.is_none_or(|counts| counts.message_count == 0) {
            return Ok(Vec::new());
        }
        if queue == Queue::Live && topology::ensure_queue(&connection, &layout).await?.shape.is_quorum() {
            return Err(BrokerError::rejected(
                "a quorum queue cannot be peeked at: each look counts as a delivery, and too many discard the message",
            ));
        }
        let page = self.peeker.page(&connection, &name, position, limit).await?;
        let decode = |content| content::decode(content, self.host.consuming.show_properties);
        let peeked = |(content, number): (_, usize)| Peeked { id: number.to_string(), message: decode(content) };
        Ok(page.iter().zip(position.saturating_add(1)..).map(peeked).collect())
    }
}
