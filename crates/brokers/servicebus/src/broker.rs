use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use pillion_azure::amqp::{Client, Fault, Payload};
use pillion_core::{
    Backlog, Broker, BrokerError, BulkEntry, Consumer, CountPace, ErrorKind, Group, Message, Peeked, Profile, Queue,
    Stored,
};

use crate::admin::{Admin, Description};
use crate::consumer::ServiceBusConsumer;
use crate::entity::Entity;
use crate::feeder::Feeder;
use crate::findings;
use crate::inspect::Inspector;
use crate::layout::{Kind, Layout, check_name, requires_sessions};
use crate::message::{to_copy, with_record};
use crate::publisher::Publisher;
use crate::settings::Settings;
use crate::tray::Tray;

/// A count costs 20 of the Standard tier's 1,000 credits a second.
const COUNT_EVERY: Duration = Duration::from_secs(2);

pub struct ServiceBus {
    /// What a Dapr topic is here.
    kind: Kind,
    settings: Settings,
    profile: Profile,
    client: Client,
    /// `None` with `disableEntityManagement`.
    admin: Option<Arc<Admin>>,
    publisher: Publisher,
    pace: CountPace,
}

impl ServiceBus {
    pub fn new(kind: Kind, settings: Settings) -> Self {
        let client = Client::new(settings.namespace.clone(), settings.patience);
        let admin = settings.manages.then(|| Arc::new(Admin::new(settings.namespace.clone(), settings.creation)));
        let publisher = Publisher::new(kind, client.clone(), admin.clone());
        Self { kind, profile: settings.profile(), settings, client, admin, publisher, pace: CountPace::default() }
    }

    fn admin_of(&self, layout: &Layout) -> Option<&Arc<Admin>> {
        self.admin.as_ref().filter(|_| layout.is_entity())
    }

    fn inspector(&self, group: &Group) -> Result<Inspector<'_>, BrokerError> {
        Ok(Inspector { client: &self.client, layout: Layout::of(self.kind, group)? })
    }

    async fn join(&self, layout: &Layout, queue: Queue) -> Result<ServiceBusConsumer, BrokerError> {
        let (found, live) = (self.prepare(layout).await?, queue == Queue::Live);
        if let Some(conflict) = found.filter(|_| live).and_then(|found| findings::session_conflict(layout, found)) {
            return Err(BrokerError::rejected(conflict));
        }
        let (tray, admin) = (Arc::<Tray>::default(), self.admin_of(layout).cloned());
        let feeder = |(index, address)| {
            let entity = Entity::new(&self.client, address, found.and_then(|found| found.lock));
            Feeder { entity, index, tray: tray.clone(), layout: layout.clone(), admin: admin.clone() }
        };
        let feeders = layout.addresses(queue).into_iter().enumerate().map(feeder).collect();
        let sessions = layout.sessions.filter(|_| live);
        // maxActiveMessages is for the app. A command holds every dead letter that it passes over.
        let most_held = if live { self.settings.most_held } else { usize::MAX };
        ServiceBusConsumer::join(tray, feeders, sessions, self.settings.renewal, most_held).await
    }

    /// Provisions if it may. The Listen right is enough for an entity that exists.
    async fn prepare(&self, layout: &Layout) -> Result<Option<Description>, BrokerError> {
        let Some(admin) = self.admin_of(layout) else { return Ok(None) };
        match admin.provide(layout).await {
            Err(error) if error.kind == ErrorKind::Denied => {
                tracing::warn!("{layout} is used as it is: {error}");
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

#[async_trait]
impl Broker for ServiceBus {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn orders(&self, group: &Group) -> bool {
        self.kind == Kind::Topic && requires_sessions(group)
    }

    fn delays(&self) -> bool {
        true
    }

    fn entities(&self, group: &Group) -> String {
        match self.kind {
            Kind::Queue => format!("queue {:?}", group.topic),
            _ => format!("topic {:?}, subscription {:?}", group.topic, group.consumer_id),
        }
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        Ok(self.client.ping().await?)
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        self.publisher.publish(topic, message).await
    }

    async fn publish_entries(&self, topic: &str, entries: &[BulkEntry<'_>]) -> Result<(), BrokerError> {
        self.publisher.publish_all(topic, entries).await
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        let inspector = self.inspector(group)?;
        let layout = &inspector.layout;
        let Some(admin) = self.admin_of(layout) else {
            // A topic discards what no subscription waits for. A queue that is missing refuses it.
            return if layout.topic.is_some() { inspector.find().await } else { Ok(()) };
        };
        match (admin.provide(layout).await, &layout.replay) {
            (Err(denial), _) if denial.kind == ErrorKind::Denied => inspector.find().await.map_err(|_| denial),
            (Ok(_), Some(replay)) => admin.provide_replay(replay).await.map(drop),
            (provided, _) => provided.map(drop),
        }
    }

    async fn findings(&self, group: &Group) -> Result<Vec<String>, BrokerError> {
        let layout = Layout::of(self.kind, group)?;
        let admin = self.admin_of(&layout).map(|admin| &**admin);
        findings::of(group, &layout, &self.client, admin, self.settings.creation).await
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        let layout = Layout::of(self.kind, group)?;
        let mut consumer = self.join(&layout, queue).await?;
        let admin = self.admin_of(&layout).filter(|_| queue == Queue::Live && layout.per_process).cloned();
        consumer.to_delete = admin.map(|admin| (admin, layout));
        Ok(Arc::new(consumer))
    }

    async fn tail(&self, topic: &str) -> Result<Arc<dyn Consumer>, BrokerError> {
        let refuse = |why: &str| Err(BrokerError::rejected(format!("{topic:?} cannot be watched: {why}")));
        check_name(self.kind, topic)?;
        let admin = match (self.kind, &self.admin) {
            (Kind::Queue, _) => return refuse("a queue gives each message to one receiver; use `pillion peek`"),
            (_, None) => return refuse("that takes a subscription of its own, and disableEntityManagement is set"),
            (_, Some(admin)) => admin,
        };
        if admin.describe(Kind::Topic, topic).await?.is_none() {
            return refuse("there is no such topic yet");
        }
        self.consume(&Group::onlooker(topic), Queue::Live).await
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        let layout = Layout::of(self.kind, group)?;
        let queue = layout.replay.as_ref().or((self.kind == Kind::Queue).then_some(&layout.path)).ok_or_else(|| {
            BrokerError::rejected(format!("{layout} has no replay queue: it is per process, or its name is too long"))
        })?;
        self.client.send(queue, Payload::single(&to_copy(message))).await.map_err(|fault| {
            match fault.is(Fault::NOT_FOUND) {
                true => BrokerError::rejected(format!("a replay needs the queue {queue:?}; create it")),
                false => fault.error,
            }
        })
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let (inspector, as_of) = (self.inspector(group)?, SystemTime::now());
        let admin = self.admin_of(&inspector.layout).map(|admin| &**admin);
        Ok(Backlog { waiting: inspector.count(admin, queue, &self.pace).await?, running: None, as_of })
    }

    fn count_every(&self) -> Duration {
        self.pace.period(COUNT_EVERY)
    }

    async fn usable_replicas(&self, group: &Group) -> Result<Option<u64>, BrokerError> {
        if self.orders(group) { self.inspector(group)?.sessions().await } else { Ok(None) }
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        let page = self.inspector(group)?.peek(queue, after, limit).await?;
        let recorded = |Peeked { id, message }| Peeked { id, message: with_record(message, group) };
        Ok(if queue == Queue::Dead { page.into_iter().map(recorded).collect() } else { page })
    }
}
