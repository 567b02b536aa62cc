//! The broker contract on one Google Cloud project.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::future::join_all;
use pillion_core::{Backlog, Broker, BrokerError, Consumer, Group, Message, Peeked, Profile, Queue, Stored};
use tonic::Code;

use crate::browse::Browser;
use crate::channel::{Access, Channel};
use crate::consumer::GcpConsumer;
use crate::entities::{Entity, Layout};
use crate::intake::{Intake, Source};
use crate::monitoring::Monitoring;
use crate::parking::Parking;
use crate::proto::{Attributes, Subscription};
use crate::publisher::Publisher;
use crate::rpc::{Fault, unless};
use crate::settings::Settings;
use crate::{findings, names, wire};

pub struct GcpBroker {
    settings: Arc<Settings>,
    /// For everything but publishes and the calls of consumers, which have their own.
    channel: Channel,
    publisher: Arc<Publisher>,
    parking: Arc<Parking>,
    browser: Browser,
    /// An emulator has none.
    monitoring: Option<Monitoring>,
}

/// A group's subscriptions as they are. A side queue that cannot be had is left out.
struct Found {
    main: Result<Subscription, Fault>,
    sides: Vec<Subscription>,
}

impl GcpBroker {
    pub fn new(settings: Settings) -> Self {
        let (access, project) = (Access::new(&settings), &settings.project);
        let channel = Channel::new(access.clone(), settings.endpoint.clone());
        let publisher = Publisher::new(channel.twin(), project.clone(), settings.manages_entities);
        let monitoring = settings.cloud.as_ref().map(|cloud| Channel::new(access, cloud.monitoring.clone()));
        Self {
            monitoring: monitoring.map(|channel| Monitoring::new(channel, project.clone())),
            parking: Parking::new(channel.twin(), publisher.clone()),
            browser: Browser::new(channel.twin(), settings.is_emulator()),
            settings: Arc::new(settings),
            publisher,
            channel,
        }
    }

    /// The side queues come first, so that nothing is ever forwarded to a topic without a subscription.
    async fn ensure(&self, layout: &Layout) -> Result<Found, BrokerError> {
        let mut sides = Vec::new();
        for side in join_all(Vec::from_iter(layout.sides().map(|side| side.ensure(&self.channel)))).await {
            match side {
                Ok(side) => sides.push(side),
                Err(fault) if fault.error.is_transient() || fault.code == Code::Unavailable => return Err(fault.into()),
                Err(Fault { error, .. }) => tracing::warn!("messages cannot be parked or replayed, as {error}"),
            }
        }
        Ok(Found { main: layout.main.ensure(&self.channel).await, sides })
    }

    async fn join(&self, group: &Group, queue: Queue, cleans_up: bool) -> Result<Arc<dyn Consumer>, BrokerError> {
        let layout = Layout::of(group, &self.settings)?;
        let Found { main, sides: mut found } = self.ensure(&layout).await?;
        // The subscriber's role may pull from a subscription that it may not look at.
        found.extend(unless(Code::PermissionDenied, main)?);
        let source = |entity: &Entity| {
            let actual = found.iter().find(|actual| actual.name == entity.name());
            let seconds = actual.and_then(|actual| actual.ack_deadline_seconds.try_into().ok());
            Source { entity: entity.clone(), ack_deadline: seconds.map(Duration::from_secs) }
        };
        let sources = entities_of(&layout, queue).into_iter().map(source).collect();
        // Google allows 100 calls at once on a connection, and pulls wait, so each consumer has its own.
        let intake = Intake::start(self.channel.twin(), self.settings.clone(), sources);
        Ok(Arc::new(GcpConsumer { intake, parking: self.parking.clone(), layout, cleans_up }))
    }

    /// The count of unfinished messages, and its time.
    async fn sample(&self, monitoring: &Monitoring, queue: &Entity) -> Result<(u64, SystemTime), BrokerError> {
        let id = names::id_in(queue.name());
        if let Some(sample) = monitoring.latest(id).await? {
            return Ok((sample.unfinished, sample.time));
        }
        match self.channel.subscription(queue.name()).await? {
            None => Ok((0, SystemTime::now())),
            Some(_) => Err(BrokerError::unavailable(format!(
                "Cloud Monitoring has no recent count for {id:?}; a new subscription's first takes a few minutes"
            ))),
        }
    }
}

fn entities_of(layout: &Layout, queue: Queue) -> Vec<&Entity> {
    match queue {
        Queue::Live => [&layout.main].into_iter().chain(&layout.replay).collect(),
        Queue::Dead => vec![&layout.dead],
    }
}

#[async_trait]
impl Broker for GcpBroker {
    fn profile(&self) -> &Profile {
        &self.settings.profile
    }

    fn entities(&self, group: &Group) -> String {
        format!("topic {:?}, subscription {:?}", group.topic, names::subscription_id(group))
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        Ok(self.channel.ask_about(&names::topic(&self.settings.project, "pillion-ping")?).await?)
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        self.publisher.publish(topic, wire::for_topic(message, self.settings.ordering_key.as_deref())?).await
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        let layout = Layout::of(group, &self.settings)?;
        Ok(self.ensure(&layout).await?.main.map(drop)?)
    }

    async fn findings(&self, group: &Group) -> Result<Vec<String>, BrokerError> {
        let layout = Layout::of(group, &self.settings)?;
        findings::findings(&self.channel, &layout, &self.settings).await
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        self.join(group, queue, group.per_process && self.settings.manages_entities).await
    }

    async fn visit(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        self.join(group, queue, false).await
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        let layout = Layout::of(group, &self.settings)?;
        let queue =
            layout.replay.as_ref().ok_or_else(|| BrokerError::rejected("a per-process group has no replay queue"))?;
        self.parking.store(queue, message, Attributes::new()).await
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let layout = Layout::of(group, &self.settings)?;
        let mut backlog = Backlog { waiting: 0, running: None, as_of: SystemTime::now() };
        let Some(monitoring) = &self.monitoring else {
            return Ok(Backlog { waiting: self.browser.count(&entities_of(&layout, queue)).await?, ..backlog });
        };
        for entity in entities_of(&layout, queue) {
            let (unfinished, time) = self.sample(monitoring, entity).await?;
            (backlog.waiting, backlog.as_of) = (backlog.waiting + unfinished, backlog.as_of.min(time));
        }
        Ok(backlog)
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        let layout = Layout::of(group, &self.settings)?;
        self.browser.page(&entities_of(&layout, queue), after, limit).await
    }
}
