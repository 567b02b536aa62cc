//! The broker's calls, each a job for the worker.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use pillion_core::{Backlog, Broker, BrokerError, Consumer, Group, Ledger, Message, Peeked, Profile, Queue, Stored};

use crate::config::Config;
use crate::consumer::SqliteConsumer;
use crate::database::Access;
use crate::ledger::SqliteLedger;
use crate::worker::Worker;

pub struct SqliteBroker {
    profile: Profile,
    worker: Arc<Worker>,
}

impl SqliteBroker {
    pub fn new(config: Config) -> Self {
        Self { profile: config.profile(), worker: Arc::new(Worker::new(config)) }
    }
}

#[async_trait]
impl Broker for SqliteBroker {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn entities(&self, group: &Group) -> String {
        format!("topic {:?}, group {:?} in {:?}", group.topic, group.consumer_id, self.worker.config.path)
    }

    fn delays(&self) -> bool {
        true
    }

    /// In a file beside the broker's, so that claims and messages do not wait for each other's lock.
    fn ledger(&self) -> Option<Arc<dyn Ledger>> {
        Some(Arc::new(SqliteLedger::at(self.worker.config.path.with_extension("claims.db"))))
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        self.worker.call(Access::Write, |_| Ok(())).await
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        let (topic, message) = (topic.to_owned(), message.clone());
        let subscribed = self.worker.call(Access::Durable, move |store| store.publish(&topic, &message)).await?;
        Ok(if subscribed { Stored::Confirmed } else { Stored::NoSubscription })
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        let group = group.clone();
        self.worker.call(Access::Durable, move |store| store.provision(&group, Queue::Live).map(drop)).await
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        Ok(Arc::new(SqliteConsumer::join(self.worker.clone(), group.clone(), queue).await?))
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        let (group, message) = (group.clone(), message.clone());
        self.worker.call(Access::Durable, move |store| store.add_to_group(&group, Queue::Live, &message)).await
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let group = group.clone();
        let (waiting, running) = self.worker.call(Access::Read, move |store| store.backlog(&group, queue)).await?;
        Ok(Backlog { waiting, running: Some(running), as_of: SystemTime::now() })
    }

    /// A count reads the queue's stored size and the index of held messages, and takes no lock.
    fn count_every(&self) -> Duration {
        Duration::from_millis(25)
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        let Ok(after) = after.unwrap_or("0").parse() else {
            return Err(BrokerError::rejected("a message id on pubsub.sqlite is a whole number"));
        };
        let group = group.clone();
        self.worker.call(Access::Read, move |store| store.peek(&group, queue, after, limit)).await
    }

    async fn reserve(&self, consumer_id: &str) -> Result<(), BrokerError> {
        let consumer_id = consumer_id.to_owned();
        self.worker.call(Access::Write, move |store| store.reserve(&consumer_id)).await
    }

    async fn end_reservation(&self, consumer_id: &str) -> Result<(), BrokerError> {
        let consumer_id = consumer_id.to_owned();
        self.worker.call(Access::Write, move |store| store.end_reservation(&consumer_id)).await
    }
}
