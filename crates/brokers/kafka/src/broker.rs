//! The broker contract on one Kafka cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use pillion_core::{
    Backlog, Broker, BrokerError, ClaimStore, Consumer, ErrorKind, Group, Lookout, Message, Pauses, Peeked, Profile,
    Queue, Stored,
};
use pillion_partitions::{HandOver, Holdings};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::bookmarks::Bookmarks;
use crate::claims::TopicClaims;
use crate::client::persist;
use crate::consumer::KafkaConsumer;
use crate::dead::{DeadConsumer, DeadLetters};
use crate::inspector::Inspector;
use crate::member::Member;
use crate::names::{Names, check_topic};
use crate::offsets::{self, Positions};
use crate::publisher::Publisher;
use crate::record::refuse_schemas;
use crate::settings::Settings;
use crate::survey;
use crate::tail::Tail;
use crate::topics::{self, Side};

pub struct KafkaBroker {
    settings: Arc<Settings>,
    publisher: Arc<Publisher>,
    /// Writes to side topics, and always waits for every replica.
    side_publisher: Arc<Publisher>,
    /// By the group's name.
    groups: tokio::sync::Mutex<HashMap<String, GroupParts>>,
    /// By their topic's name.
    dead: Mutex<HashMap<String, Arc<DeadLetters>>>,
}

/// What all subscriptions of a group share.
type GroupParts = (Arc<Inspector>, Arc<TopicClaims>);

/// What serves one subscription.
struct Parts {
    names: Names,
    inspector: Arc<Inspector>,
    claims: Arc<TopicClaims>,
    dead: Arc<DeadLetters>,
    side_publisher: Arc<Publisher>,
}

/// What a subscription can use of its side topics.
struct Prepared<'a> {
    /// Those to read.
    topics: Vec<&'a str>,
    has_claims: bool,
    bookmarks: Option<Arc<Bookmarks>>,
}

impl KafkaBroker {
    pub fn new(settings: Settings) -> Self {
        let (mut safe, settings) = (settings.producer.clone(), Arc::new(settings));
        let publisher = Arc::new(Publisher::new(settings.clone(), safe.clone()));
        let side_publisher = match safe.get("acks") {
            Some("all") => publisher.clone(),
            _ => Arc::new(Publisher::new(settings.clone(), safe.set("acks", "all").clone())),
        };
        Self { settings, publisher, side_publisher, groups: Default::default(), dead: Mutex::default() }
    }

    async fn parts(&self, group: &Group) -> Result<Parts, BrokerError> {
        check_topic(&group.topic)?;
        let (names, mut groups) = (Names::of(group, &self.settings), self.groups.lock().await);
        if !groups.contains_key(&names.group) {
            let inspector = Arc::new(Inspector::open(&self.settings, &names.group).await?);
            let claims = TopicClaims::new(names.claims.clone(), inspector.clone(), self.side_publisher.clone());
            groups.insert(names.group.clone(), (inspector, Arc::new(claims)));
        }
        let (inspector, claims) = groups[&names.group].clone();
        let open = || Arc::new(DeadLetters::new(names.clone(), inspector.clone(), self.side_publisher.clone()));
        let dead = self.dead.lock().entry(names.dead.clone()).or_insert_with(open).clone();
        Ok(Parts { names, inspector, claims, dead, side_publisher: self.side_publisher.clone() })
    }
}

impl Parts {
    /// Makes the side topic, or says what is lost without it. The dead-letter one is made when first needed.
    async fn has(&self, side: Side) -> Result<bool, BrokerError> {
        if self.names.per_process {
            return Ok(false);
        }
        let mut made = topics::ensure_side(&self.inspector, &self.names, side, side == Side::Dead).await;
        if made.is_ok() && side == Side::Claims {
            made = self.claims.list(&self.names.topic).await.map(drop);
        }
        match made {
            Err(error) if !error.is_transient() => tracing::warn!("{}", side.warning(&self.names, &error)),
            made => return made.map(|()| true),
        }
        Ok(false)
    }

    /// Makes the side topics.
    async fn prepare(&self) -> Result<Prepared<'_>, BrokerError> {
        let [replay, claims, bookmarks, dead] =
            [Side::Replay, Side::Claims, Side::Bookmarks, Side::Dead].map(|side| self.has(side));
        let (has_replay, has_claims, has_bookmarks, _) = tokio::try_join!(replay, claims, bookmarks, dead)?;
        let bookmarks = Bookmarks::new(self.inspector.clone(), self.side_publisher.clone(), self.names.clone());
        Ok(Prepared {
            topics: [&*self.names.topic].into_iter().chain(has_replay.then_some(&*self.names.replay)).collect(),
            has_claims,
            bookmarks: has_bookmarks.then(|| Arc::new(bookmarks)),
        })
    }

    /// Commits where each partition starts. False if the group has members, as then only a member can.
    async fn store_starts(&self, topics: &[&str]) -> Result<bool, BrokerError> {
        let client = &self.inspector.client;
        let commit = || async {
            let Positions { committed, starts } = Positions::read(&self.inspector, &self.names, topics).await?;
            // The broker that answered may not have heard of a new topic yet.
            if !committed.keys().chain(starts.iter().map(|(id, _)| id)).any(|&id| id == 0) {
                return Err(topics::missing(&self.inspector, &self.names.topic));
            }
            match offsets::commit(client, &self.names, &starts).await {
                Ok(()) => Ok(true),
                Err(Code::UnknownMemberId | Code::RebalanceInProgress | Code::IllegalGeneration) => Ok(false),
                Err(code) => Err(offsets::explain(client, &self.names, code)),
            }
        };
        persist(client.settings.patience, commit).await
    }

    async fn join(
        &self,
        group: &Group,
        Prepared { topics, has_claims, bookmarks }: Prepared<'_>,
        started: bool,
    ) -> Result<KafkaConsumer, BrokerError> {
        let session = self.inspector.client.settings.session;
        let hand_over = has_claims.then(|| HandOver::new(self.claims.clone(), &self.names.topic, session));
        let holdings = Holdings::new(group.lanes());
        let member =
            Member::start(self.inspector.clone(), self.names.clone(), &topics, holdings, hand_over, bookmarks).await?;
        KafkaConsumer::join(member, self.dead.clone(), started).await
    }
}

#[async_trait]
impl Broker for KafkaBroker {
    fn profile(&self) -> &Profile {
        &self.settings.profile
    }

    fn retry_pauses(&self) -> Option<Pauses> {
        self.settings.pauses
    }

    fn entities(&self, group: &Group) -> String {
        format!("topic {:?}, group {:?}", group.topic, Names::of(group, &self.settings).group)
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        self.publisher.look_up(None).await
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        check_topic(topic)?;
        self.publisher.send(topic, self.settings.codec.publication(message)?).await.map(|_| Stored::Confirmed)
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        let parts = self.parts(group).await?;
        topics::ensure(&parts.inspector, &group.topic).await?;
        let prepared = parts.prepare().await?;
        if !parts.store_starts(&prepared.topics).await? {
            parts.join(group, Prepared { has_claims: false, ..prepared }, false).await?.leave().await;
        } else if let Some(bookmarks) = prepared.bookmarks {
            bookmarks.save(&prepared.topics).await?;
        }
        Ok(())
    }

    async fn findings(&self, group: &Group) -> Result<Vec<String>, BrokerError> {
        let Parts { names, inspector, .. } = self.parts(group).await?;
        let mut findings = Vec::from_iter(refuse_schemas(&group.metadata).err().map(|error| error.cause));
        for side in [Side::Claims, Side::Dead, Side::Replay, Side::Bookmarks].into_iter().filter(|_| !group.per_process)
        {
            match topics::ensure_side(&inspector, &names, side, true).await {
                Err(error) if !error.is_transient() => findings.push(side.warning(&names, &error)),
                allowed => allowed?,
            }
        }
        Ok(findings)
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        let parts = self.parts(group).await?;
        if queue == Queue::Dead {
            let claims = parts.has(Side::Claims).await?.then_some(parts.claims);
            return Ok(Arc::new(DeadConsumer::new(parts.dead, claims)));
        }
        refuse_schemas(&group.metadata)?;
        // As with daprd, subscribing makes the topic only where the broker makes topics on first use.
        if parts.inspector.shape(&group.topic).await?.is_none() {
            self.publisher.look_up(Some(&group.topic)).await?;
            topics::appeared(&parts.inspector, &group.topic).await?;
        }
        let prepared = parts.prepare().await?;
        let started = parts.store_starts(&prepared.topics).await?;
        Ok(Arc::new(parts.join(group, prepared, started).await?))
    }

    async fn tail(&self, topic: &str) -> Result<Arc<dyn Consumer>, BrokerError> {
        check_topic(topic)?;
        Ok(Tail::start(&self.settings, &Names::of(&Group::onlooker(topic), &self.settings)).await?.into_consumer())
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        if group.per_process {
            return Err(BrokerError::rejected("a group of one process has no replay topic; publish the message again"));
        }
        let Parts { names, inspector, .. } = self.parts(group).await?;
        topics::ensure_side(&inspector, &names, Side::Replay, false).await?;
        self.side_publisher.send(&names.replay, self.settings.codec.replay(message)).await.map(drop)
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let (parts, as_of) = (self.parts(group).await?, SystemTime::now());
        let waiting = match queue {
            Queue::Live => survey::count(&parts.inspector, &parts.names).await?,
            Queue::Dead => match parts.dead.count().await {
                // Nothing can be parked without that right, as `findings` says.
                Err(error) if error.kind == ErrorKind::Denied => 0,
                counted => counted?,
            },
        };
        Ok(Backlog { waiting, running: None, as_of })
    }

    fn count_every(&self) -> Duration {
        Duration::from_millis(250)
    }

    async fn usable_replicas(&self, group: &Group) -> Result<Option<u64>, BrokerError> {
        let parts = self.parts(group).await?;
        survey::busy_partitions(&parts.inspector, &parts.names).await.map(Some)
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        let parts = self.parts(group).await?;
        match queue {
            Queue::Live => survey::peek(&parts.inspector, &parts.names, after, limit).await,
            Queue::Dead => parts.dead.peek(after, limit).await,
        }
    }
}
