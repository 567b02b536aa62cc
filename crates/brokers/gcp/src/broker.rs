//! The broker contract on one Google Cloud project.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::future::join_all;
use pillion_core::{
    Backlog, Broker, BrokerError, Consumer, CountPace, ErrorKind, Group, Message, Peeked, Profile, Queue, Stored,
};
use tonic::Code;

use crate::browse::Browser;
use crate::channel::{Access, Channel};
use crate::consumer::{GcpConsumer, Removes};
use crate::entities::{Entity, Layout};
use crate::intake::{Intake, Source};
use crate::monitoring::{self, Monitoring, OLDEST_SECONDS, UNFINISHED};
use crate::parking::Parking;
use crate::proto::{Attributes, Subscription};
use crate::publisher::Publisher;
use crate::rpc::{Fault, unless};
use crate::settings::Settings;
use crate::{findings, names, wire};

/// An emulator is counted by pulling its messages, which holds them up for a moment.
const EMULATOR_COUNT_EVERY: Duration = Duration::from_millis(500);
const REST_PER_MESSAGE: Duration = Duration::from_millis(2);

pub struct GcpBroker {
    settings: Arc<Settings>,
    /// For everything but publishes and the calls of consumers, which have their own.
    channel: Channel,
    publisher: Arc<Publisher>,
    parking: Arc<Parking>,
    browser: Browser,
    /// An emulator has none.
    monitoring: Option<Monitoring>,
    pace: CountPace,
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
            pace: CountPace::default(),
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

    async fn join(&self, group: &Group, queue: Queue, removes: Removes) -> Result<Arc<dyn Consumer>, BrokerError> {
        let layout = Layout::of(group, &self.settings)?;
        let Found { main, sides: mut found } = self.ensure(&layout).await?;
        // The subscriber's role may pull from a subscription that it may not look at.
        found.extend(unless(Code::PermissionDenied, main)?);
        Ok(self.start(layout, queue, &found, removes))
    }

    fn start(&self, layout: Arc<Layout>, queue: Queue, found: &[Subscription], removes: Removes) -> Arc<dyn Consumer> {
        let source = |entity: &Entity| {
            let actual = found.iter().find(|actual| actual.name == entity.name());
            let seconds = actual.and_then(|actual| actual.ack_deadline_seconds.try_into().ok());
            Source { entity: entity.clone(), ack_deadline: seconds.map(Duration::from_secs) }
        };
        let sources = entities_of(&layout, queue).into_iter().map(source).collect();
        // Google allows 100 calls at once on a connection, and pulls wait, so each consumer has its own.
        let intake = Intake::start(self.channel.twin(), self.settings.clone(), sources);
        Arc::new(GcpConsumer { intake, parking: self.parking.clone(), layout, removes })
    }

    /// The count of unfinished messages, and its time.
    async fn sample(&self, monitoring: &Monitoring, queue: &Entity) -> Result<(u64, SystemTime), BrokerError> {
        let id = names::id_in(queue.name());
        if let Some(sample) = monitoring.latest(UNFINISHED, id).await? {
            return Ok((sample.value, sample.time));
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
        let mut found = findings::findings(&self.channel, &layout, &self.settings).await?;
        found.push(match &self.monitoring {
            None => "an emulator's counts leave out running messages, so scaling sees no work while the last jobs run"
                .into(),
            Some(monitoring) => match monitoring.latest(UNFINISHED, names::id_in(layout.main.name())).await {
                Err(error) if error.kind != ErrorKind::Unavailable => {
                    format!("it cannot be counted or scaled: {error}")
                }
                _ => "Cloud Monitoring's count is up to 3 minutes old, so a worker at zero starts that late; \
                      keep one replica if jobs cannot wait"
                    .into(),
            },
        });
        Ok(found)
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        let cleans_up = group.per_process && self.settings.manages_entities;
        self.join(group, queue, if cleans_up { Removes::DeadQueue } else { Removes::Nothing }).await
    }

    async fn tail(&self, topic: &str) -> Result<Arc<dyn Consumer>, BrokerError> {
        let refuse = |why: &str| BrokerError::rejected(format!("{topic:?} cannot be watched: {why}"));
        if !self.settings.manages_entities {
            return Err(refuse("that takes a subscription of its own, and disableEntityManagement is set"));
        }
        let layout = Layout::of_onlooker(topic, &self.settings)?;
        let made = unless(Code::NotFound, self.channel.create_subscription(&layout.main.wanted).await)?;
        let made = made.ok_or_else(|| refuse("there is no such topic yet"))?;
        Ok(self.start(layout, Queue::Live, &[made], Removes::Subscription))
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
            let waiting = self.browser.count(&entities_of(&layout, queue)).await?;
            self.pace.rest(REST_PER_MESSAGE * waiting as u32);
            return Ok(Backlog { waiting, ..backlog });
        };
        for entity in entities_of(&layout, queue) {
            let (unfinished, time) = self.sample(monitoring, entity).await?;
            (backlog.waiting, backlog.as_of) = (backlog.waiting + unfinished, backlog.as_of.min(time));
        }
        Ok(backlog)
    }

    fn count_every(&self) -> Duration {
        if self.monitoring.is_some() { monitoring::FRESH } else { self.pace.period(EMULATOR_COUNT_EVERY) }
    }

    /// Never by peeking, which pulls: that holds a message up, and counts as an attempt under a dead-letter policy.
    async fn oldest_seconds(&self, group: &Group) -> Option<u64> {
        let (monitoring, layout) = (self.monitoring.as_ref()?, Layout::of(group, &self.settings).ok()?);
        let mut oldest = None;
        for entity in entities_of(&layout, Queue::Live) {
            let sample = monitoring.latest(OLDEST_SECONDS, names::id_in(entity.name())).await.ok()?;
            oldest = oldest.max(sample.map(|sample| sample.value));
        }
        oldest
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
