//! Watching an exchange through a queue that ends with its connection.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::ShortString;
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pillion_core::{BrokerError, Group, Lookout, Message};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::amqp::{Channel, Connection};
use crate::broker::Host;
use crate::content;
use crate::shape::{MAX_BYTES, Shape, mismatch};
use crate::topology::ensure_exchange;

const EVERY_KEY: &str = "#";
const FAREWELL: Duration = Duration::from_secs(2);
/// For publishes that were routed before the unbinding to reach the queue.
const STRAGGLERS: Duration = Duration::from_millis(100);
const PREFETCH: u16 = 256;
/// A reader that stalls loses the oldest messages, and does not fill the broker.
const MOST_BYTES: i64 = 64 << 20;

type Queue = (ShortString, Arc<Connection>);

pub struct Tail {
    host: Arc<Host>,
    exchange: exchange::Declare,
    bell: Arc<Notify>,
    channel: Option<Channel>,
    /// The latest queue, and the connection that owns it.
    queue: Arc<Mutex<Option<Queue>>>,
}

impl Tail {
    pub async fn start(host: Arc<Host>, exchange: exchange::Declare) -> Result<Self, BrokerError> {
        let mut tail = Self { host, exchange, bell: Arc::default(), channel: None, queue: Arc::default() };
        tail.channel = Some(tail.open().await?);
        Ok(tail)
    }

    async fn open(&self) -> Result<Channel, BrokerError> {
        let connection = self.host.link.connection().await?.another().await?;
        self.check_exchange(&connection).await?;
        let name = ShortString::from(Group::onlooker("").consumer_id);
        let shape = Shape::lasting().with_number(MAX_BYTES, Some(MOST_BYTES));
        let channel = connection.channel()?.ringing(self.bell.clone());
        channel.declare_queue(queue::Declare { durable: false, exclusive: true, ..shape.declaration(&name) }).await?;
        channel.bind(&name, &self.exchange.exchange, &EVERY_KEY.into()).await?;
        channel.prefetch(PREFETCH).await?;
        channel.consume(&name, name.clone(), Default::default()).await?;
        *self.queue.lock() = Some((name, connection));
        Ok(channel)
    }

    /// Other kinds of exchange have no key for all messages, or deal each message to one queue.
    async fn check_exchange(&self, connection: &Arc<Connection>) -> Result<(), BrokerError> {
        ensure_exchange(connection, &self.exchange).await?;
        let again = exchange::Declare { passive: false, ..self.exchange.clone() };
        let refusal = connection.channel()?.declare_exchange(again).await.err();
        let kind = match refusal.as_ref().and_then(mismatch) {
            Some(("type", actual)) => actual.unwrap_or("unknown").trim_matches('\''),
            _ => self.exchange.kind.as_str(),
        };
        if matches!(kind, "fanout" | "topic" | "headers") {
            return Ok(());
        }
        Err(BrokerError::rejected(format!(
            "exchange {:?} is of the kind {kind}, which cannot give one more queue a copy of every message; \
             use `pillion peek`",
            self.exchange.exchange.as_str()
        )))
    }
}

#[async_trait]
impl Lookout for Tail {
    /// RabbitMQ refuses a publish if one of its queues ends under it, and the other queues would get its retry twice.
    fn farewell(&self) -> BoxFuture<'static, ()> {
        let (queue, exchange) = (self.queue.clone(), self.exchange.exchange.clone());
        let unbinding = async move {
            let (name, connection) = queue.lock().take()?;
            connection.channel().ok()?.unbind(&name, &exchange, &EVERY_KEY.into()).await.ok()?;
            sleep(STRAGGLERS).await;
            Some(())
        };
        Box::pin(async { _ = timeout(FAREWELL, unbinding).await })
    }

    async fn next(&mut self) -> Result<Vec<Message>, BrokerError> {
        let channel = match self.channel.take() {
            Some(channel) => channel,
            None => self.open().await?,
        };
        self.bell.notified().await;
        let seen = channel.deliveries()?;
        seen.last().into_iter().for_each(|last| channel.ack(last.tag, true));
        self.channel = Some(channel);
        Ok(seen.iter().map(|seen| content::decode(&seen.content, self.host.consuming.show_properties)).collect())
    }
}
