//! The broker contract on Redis.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::{
    Backlog, Broker, BrokerError, Consumer, CountPace, ErrorKind, Group, Ledger, Lookout, Message, Peeked, Profile,
    Queue, Stored,
};

use crate::consumer::RedisConsumer;
use crate::ledger::RedisLedger;
use crate::locator::Locator;
use crate::publisher::Publisher;
use crate::router::Router;
use crate::settings::{Leases, Settings};
use crate::streams::Streams;
use crate::sweeper::Sweeper;
use crate::tail::Tail;
use crate::{errors, findings, peek};

const COUNT_EVERY: Duration = Duration::from_millis(25);
/// Counting a trimmed stream means reading its waiting entries, so after a long backlog the server gets a rest.
const LONG_BACKLOG: u64 = 500;
const REST: Duration = Duration::from_millis(500);

pub struct RedisBroker {
    profile: Profile,
    leases: Leases,
    trims_finished: bool,
    publisher: Arc<Publisher>,
    /// Carries every command but publishes, blocking reads and some acknowledgements.
    router: Arc<Router>,
    sweeper: Sweeper,
    pace: CountPace,
}

impl RedisBroker {
    pub fn new(Settings { topology, leases, trim, trims_finished, profile }: Settings) -> Self {
        let locator = Arc::new(Locator::new(topology));
        let publisher = Arc::new(Publisher::new(Router::new(locator.clone()), trim));
        let (sweeper, pace) = Default::default();
        Self { profile, leases, trims_finished, publisher, router: Router::new(locator), sweeper, pace }
    }

    fn streams(&self, group: &Group, queue: Queue) -> Streams {
        Streams::new(&self.router, self.leases, group, queue)
    }

    /// Creates the queue's streams, or only the topic's if the user may touch no others.
    async fn create(&self, group: &Group, queue: Queue) -> Result<Streams, BrokerError> {
        let streams = self.streams(group, queue);
        match streams.create().await {
            Err(denial) if denial.kind == ErrorKind::Denied => {
                let streams = streams.without_side_keys();
                streams.create().await?;
                tracing::warn!(
                    stream = group.topic,
                    group = group.consumer_id,
                    "messages cannot be parked or replayed until the Redis user is allowed ~pillion:* ({denial})"
                );
                Ok(streams)
            }
            created => created.map(|()| streams),
        }
    }
}

#[async_trait]
impl Broker for RedisBroker {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn entities(&self, group: &Group) -> String {
        format!("stream {:?}, group {:?}", group.topic, group.consumer_id)
    }

    async fn findings(&self, group: &Group) -> Result<Vec<String>, BrokerError> {
        findings::of_server(&self.router.to(&group.topic)).await
    }

    fn ledger(&self) -> Option<Arc<dyn Ledger>> {
        Some(Arc::new(RedisLedger(self.router.clone())))
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        let route = self.router.to("");
        match route.send(&redis::cmd("PING")).await? {
            reply if errors::has_code(&reply, "NOPERM") => Ok(()),
            reply => route.decode(reply),
        }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        self.publisher.publish(topic, message).await
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        self.create(group, Queue::Live).await.map(drop)
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        if queue == Queue::Dead {
            self.provision(group).await?;
        }
        let streams = self.create(group, queue).await?;
        streams.check_support().await?;
        let consumer = RedisConsumer::new(streams, self.publisher.clone(), self.trims_finished && queue == Queue::Live);
        self.sweeper.watch(&consumer);
        Ok(consumer)
    }

    async fn tail(&self, topic: &str) -> Result<Arc<dyn Consumer>, BrokerError> {
        Ok(Tail::start(self.router.to(topic), topic).await?.into_consumer())
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        self.streams(group, Queue::Live).replay(message).await
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let streams = self.streams(group, queue);
        let backlog = match streams.backlog().await {
            Err(error) if error.kind == ErrorKind::Denied => streams.without_side_keys().backlog().await,
            counted => counted,
        }?;
        if queue == Queue::Live && backlog.waiting >= LONG_BACKLOG {
            self.pace.rest(REST);
        }
        Ok(backlog)
    }

    fn count_every(&self) -> Duration {
        self.pace.period(COUNT_EVERY)
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        let streams = self.streams(group, queue);
        match peek::peek(&streams, after, limit).await {
            Err(error) if error.kind == ErrorKind::Denied => {
                peek::peek(&streams.without_side_keys(), after, limit).await
            }
            page => page,
        }
    }
}
