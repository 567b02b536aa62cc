//! One subscription's membership of its consumer group: the task that follows rebalances and commits.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::BrokerError;
use pillion_partitions::{Checkpoint, CheckpointStore, HandOver, Holdings, Keeper};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::bookmarks::Bookmarks;
use crate::client::{Connection, Context, TURN};
use crate::feeds::Feeds;
use crate::inspector::{Client, Inspector, number};
use crate::names::Names;
use crate::offsets::{self, Positions};
use crate::settings::Settings;

/// How often the position moves over offsets that hold no record, such as a transaction's marker.
const HOLE_CHECK: Duration = Duration::from_secs(1);
/// How long a replica that was frozen for much of a session leaves librdkafka to learn whether it is still a member.
const THAW: Duration = Duration::from_secs(2);
/// Also how much is repeated if the last replica is killed, and Kafka then forgets the group.
const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
const USE_CHECK: Duration = Duration::from_millis(500);
/// A replica that takes nothing for this many sessions leaves the group. Sooner, every pause would cost two rebalances.
const UNUSED_SESSIONS: u32 = 2;

pub struct Rebalance {
    /// `None` takes all partitions away.
    assigned: Option<Vec<(String, i32)>>,
    /// librdkafka waits for this. It is sent if partitions were assigned, and dropped otherwise.
    done: oneshot::Sender<()>,
}

/// What the task and its consumer tell each other.
#[derive(Clone, Default)]
pub struct Signals {
    /// It has been through a rebalance, and every partition has a committed position.
    pub joined: CancellationToken,
    pub retire: CancellationToken,
    pub close: CancellationToken,
    pub ended: CancellationToken,
}

#[derive(Clone)]
pub struct Member {
    pub names: Names,
    pub client: Arc<Client>,
    pub holdings: Arc<Holdings>,
    pub feeds: Arc<Feeds>,
    pub signals: Signals,
    inspector: Arc<Inspector>,
    topics: Vec<String>,
    bookmarks: Option<Arc<Bookmarks>>,
}

impl Member {
    /// Subscribes to `topics`, and starts the task. It ends after [`Signals::close`].
    pub async fn start(
        inspector: Arc<Inspector>,
        names: Names,
        topics: &[&str],
        holdings: Holdings,
        hand_over: Option<HandOver>,
        bookmarks: Option<Arc<Bookmarks>>,
    ) -> Result<Self, BrokerError> {
        let settings = inspector.client.settings.clone();
        let (rebalances, news) = mpsc::unbounded_channel();
        let mut config = settings.member.clone();
        config.set("group.id", &names.group);
        let context = Context { rebalances: Some(rebalances), ..Context::default() };
        let client: Arc<Client> = Arc::new(Connection::open(&settings, config, context).await?);
        client.subscribe(topics).map_err(|error| BrokerError::rejected(format!("cannot subscribe: {error}")))?;
        let (holdings, feeds, signals) = (Arc::new(holdings), Arc::new(Feeds::new(settings)), Signals::default());
        let topics = topics.iter().map(|&topic| topic.to_owned()).collect();
        let member = Self { names, client, holdings, feeds, signals, inspector, topics, bookmarks };
        tokio::spawn(member.clone().run(news, hand_over));
        Ok(member)
    }

    async fn run(self, mut news: mpsc::UnboundedReceiver<Rebalance>, hand_over: Option<HandOver>) {
        let (_ended, closed) = (self.signals.ended.clone().drop_guard(), self.client.closed.clone());
        let patience = self.client.settings.patience;
        let keeper = Keeper::new(self.holdings.clone(), self.clone(), hand_over);
        let following = async {
            self.follow(&keeper, &mut news).await;
            let _or_it_comes_again = timeout(patience, self.leave(&keeper)).await;
        };
        tokio::select! {
            () = following => {}
            () = keeper.run() => {}
            () = self.skip_holes() => {}
            () = self.notice_freezes() => {}
            () = self.keep_bookmarks() => {}
        }
        self.feeds.stop();
        drop((keeper, news, self));
        // Closing tells the group, which otherwise waits out our session.
        let _or_the_session_ends = timeout(patience / 4, closed.cancelled()).await;
    }

    async fn follow(&self, keeper: &Keeper<Self>, news: &mut mpsc::UnboundedReceiver<Rebalance>) {
        // Without claims, leaving early would have the next owner repeat what is running.
        let mut may_retire = keeper.hands_over();
        let (mut checks, mut used, mut is_member) = (interval(USE_CHECK), Instant::now(), true);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = self.signals.close.cancelled() => return,
                Some(Rebalance { assigned, done }) = news.recv() => match assigned {
                    Some(assigned) => {
                        if self.signals.close.run_until_cancelled(self.take_on(keeper, &assigned)).await.is_some() {
                            let _unless_it_closed = done.send(());
                        }
                    }
                    None => {
                        keeper.revoke().await;
                        self.feeds.stop();
                    }
                },
                () = self.signals.retire.cancelled(), if may_retire => {
                    may_retire = false;
                    self.client.unsubscribe();
                }
                _ = checks.tick(), if !self.signals.retire.is_cancelled() => {
                    if self.holdings.is_in_use() {
                        used = Instant::now();
                    }
                    let belongs = used.elapsed() < UNUSED_SESSIONS * self.client.settings.session;
                    if belongs != is_member && self.set_membership(belongs) {
                        is_member = belongs;
                    }
                }
            }
        }
    }

    /// False if that failed.
    fn set_membership(&self, belongs: bool) -> bool {
        if belongs {
            return self.client.subscribe(&self.topics()).is_ok();
        }
        let Names { group, topic, .. } = &self.names;
        tracing::info!(
            "this replica takes nothing from topic {topic:?} for now, so it leaves group {group:?} until it does"
        );
        self.client.unsubscribe();
        true
    }

    fn topics(&self) -> Vec<&str> {
        self.topics.iter().map(String::as_str).collect()
    }

    async fn take_on(&self, keeper: &Keeper<Self>, assigned: &[(String, i32)]) {
        while let Err(error) = self.try_to_take_on(keeper, assigned).await {
            tracing::error!("group {:?} cannot start on its partitions, and keeps trying: {error}", self.names.group);
            sleep(5 * TURN).await;
        }
    }

    async fn try_to_take_on(&self, keeper: &Keeper<Self>, assigned: &[(String, i32)]) -> Result<(), BrokerError> {
        let positions = Positions::read(&self.inspector, &self.names, &self.topics()).await?;
        match offsets::commit(&self.client, &self.names, &positions.starts).await {
            Ok(()) => {}
            // The next rebalance has begun and waits for this one to end, which it does with nothing to read.
            Err(Code::RebalanceInProgress | Code::IllegalGeneration | Code::UnknownMemberId | Code::AssignmentLost) => {
                return self.client.assign(&TopicPartitionList::new()).map_err(unavailable);
            }
            Err(code) => return Err(offsets::explain(&self.client, &self.names, code)),
        }
        let all = positions.all();
        let ids = assigned.iter().map(|(topic, partition)| self.names.partition_id(topic, *partition));
        // A partition that the leader has seen and we have not is new.
        let ours: Vec<_> = ids.map(|id| (id, all.get(&id).cloned().unwrap_or_default())).collect();
        let holdings = self.holdings.clone();
        let started =
            keeper.assign(&ours, |from| self.feeds.start(&self.client, &self.names, from, move || holdings.wake()));
        started.await.map_err(unavailable)?;
        self.signals.joined.cancel();
        Ok(())
    }

    async fn leave(&self, keeper: &Keeper<Self>) {
        keeper.close().await;
        // What ended after we left the group is in claims, which only a member reads. If there is none, the group
        // would seem to have work, and wake a replica for nothing.
        let mut late = self.holdings.unstored();
        if !late.is_empty()
            && let Ok(positions) = Positions::read(&self.inspector, &self.names, &self.topics()).await
        {
            for (id, checkpoint) in &mut late {
                positions.committed.get(id).into_iter().for_each(|committed| checkpoint.merge(committed));
            }
            let _refused_if_it_has_members = offsets::commit(&self.inspector.client, &self.names, &late).await;
        }
        self.save_bookmarks().await;
    }

    async fn keep_bookmarks(&self) {
        self.signals.joined.cancelled().await;
        loop {
            self.save_bookmarks().await;
            sleep(BOOKMARK_EVERY).await;
        }
    }

    async fn save_bookmarks(&self) {
        if let Some(bookmarks) = &self.bookmarks
            && let Err(error) = bookmarks.save(&self.topics()).await
        {
            tracing::warn!("the lasting copy of the offsets of group {:?} is out of date: {error}", self.names.group);
        }
    }

    async fn notice_freezes(&self) {
        let Settings { session, heartbeat, .. } = *self.client.settings;
        // The session runs from the last heartbeat, which may have been late.
        let safe = ((session - heartbeat) / 2).max(session / 10);
        loop {
            if self.holdings.is_in_doubt() {
                sleep(THAW).await;
            }
            self.holdings.sure_until(Instant::now() + safe);
            sleep(safe / 4).await;
        }
    }

    async fn skip_holes(&self) {
        loop {
            sleep(HOLE_CHECK).await;
            self.holdings.skip_holes(|| {
                let list = self.client.position().unwrap_or_default();
                let id = |topic: &str, partition| self.names.partition_id(topic, partition);
                list.elements()
                    .iter()
                    .filter_map(|it| Some((id(it.topic(), it.partition()), number(it.offset())?)))
                    .collect()
            });
        }
    }
}

fn unavailable(error: KafkaError) -> BrokerError {
    BrokerError::unavailable(error.to_string())
}

#[async_trait]
impl CheckpointStore for Member {
    async fn store(&self, checkpoints: &[(u32, Checkpoint)]) -> Result<(), BrokerError> {
        let result = offsets::commit(&self.client, &self.names, checkpoints).await;
        result.map_err(|code| offsets::explain(&self.client, &self.names, code))
    }
}

impl ConsumerContext for Context {
    /// Runs on the client's own thread, so it may block.
    fn rebalance(&self, client: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assigned = (event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS)
            .then(|| list.elements().iter().map(|it| (it.topic().to_owned(), it.partition())).collect());
        let (assigns, (done, answer)) = (assigned.is_some(), oneshot::channel());
        let asked = self.rebalances.as_ref().is_some_and(|task| task.send(Rebalance { assigned, done }).is_ok());
        if !asked || answer.blocking_recv().is_err() {
            let _unless_it_closed = if assigns { client.assign(&TopicPartitionList::new()) } else { client.unassign() };
        }
    }
}
