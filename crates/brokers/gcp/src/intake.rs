//! Pulling messages into a consumer's stock, and looking after those that are not lent yet.
//!
//! A pull cannot be called off without stranding messages, so each runs to its end in a task of its own. What it brings
//! after its fetch has returned goes to the next fetch, or back to Pub/Sub.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use pillion_core::{BrokerError, Delivery, ErrorKind, Receipt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Code;

use crate::channel::Channel;
use crate::entities::Entity;
use crate::proto::ReceivedMessage;
use crate::rpc::{Fault, Settlement};
use crate::settings::Settings;
use crate::stock::{Stock, Ticket};

const WAIT: Duration = Duration::from_secs(20);
/// An emulator goes on leasing messages to the pull of a process that has gone, so there a pull ends soon.
const EMULATOR_WAIT: Duration = Duration::from_secs(2);
/// How long a message waits for a fetch before it is handed back.
const LINGER: Duration = Duration::from_millis(200);
/// Pub/Sub may answer a pull at once with nothing.
const IDLE_PAUSE: Duration = Duration::from_millis(50);
/// While replayed messages keep coming the topic is not asked, or one of two answers would have to go back.
const REPLAY_HEAD_START: Duration = Duration::from_millis(300);
/// How often a replay queue that is missing or forbidden is tried again.
const REPLAY_RECHECK: Duration = Duration::from_secs(30);

/// A subscription to pull from. The first is the queue itself; a second one holds replayed messages.
pub struct Source {
    pub entity: Entity,
    /// The lease that a pull gives, if we may know it.
    pub ack_deadline: Option<Duration>,
}

pub struct Intake {
    pub channel: Channel,
    pub settings: Arc<Settings>,
    pub stock: Mutex<Stock>,
    sources: Vec<Source>,
    pulls: Mutex<Pulls>,
    /// Wakes the fetch.
    news: Notify,
    /// Wakes [`Self::tend`].
    unlent: Notify,
    tasks: TaskTracker,
    /// Ends the tasks.
    pub end: CancellationToken,
}

#[derive(Default)]
struct Pulls {
    running: [bool; 2],
    replay_is_busy: bool,
    failure: Option<BrokerError>,
}

impl Intake {
    pub fn start(channel: Channel, settings: Arc<Settings>, sources: Vec<Source>) -> Arc<Self> {
        let stock = Stock::new(sources[0].entity.wanted.enable_message_ordering).into();
        let (pulls, news, unlent, tasks, end) = Default::default();
        let intake = Arc::new(Self { channel, settings, stock, sources, pulls, news, unlent, tasks, end });
        tokio::spawn(intake.end.clone().run_until_cancelled_owned(intake.clone().tend()));
        intake
    }

    pub async fn fetch(self: &Arc<Self>, most: usize, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        let head_start = Instant::now() + REPLAY_HEAD_START;
        loop {
            let (lent, room) = {
                let mut stock = self.stock.lock();
                (stock.lend(most), stock.room(self.settings.most_bytes))
            };
            if !lent.is_empty() || stop.is_cancelled() {
                return Ok(lent);
            }
            if self.start_pulls(most.min(room), Instant::now() < head_start)? {
                stop.run_until_cancelled(self.news.notified()).await;
            } else {
                stop.run_until_cancelled(timeout_at(head_start, self.news.notified())).await;
            }
        }
    }

    /// False if the topic was left out, as replayed messages have a head start.
    fn start_pulls(self: &Arc<Self>, most: usize, head_start: bool) -> Result<bool, BrokerError> {
        let mut pulls = self.pulls.lock();
        pulls.failure.take().map_or(Ok(()), Err)?;
        pulls.replay_is_busy &= head_start;
        for source in usize::from(pulls.replay_is_busy)..self.sources.len() {
            if most > 0 && !std::mem::replace(&mut pulls.running[source], true) {
                self.tasks.spawn(self.end.clone().run_until_cancelled_owned(self.clone().pull(source, most)));
            }
        }
        Ok(!pulls.replay_is_busy)
    }

    async fn pull(self: Arc<Self>, source: usize, most: usize) {
        let began = Instant::now();
        let wait = if self.settings.is_emulator() { EMULATOR_WAIT } else { WAIT };
        let entity = &self.sources[source].entity;
        let pulled = unless_frozen(self.settings.lease, self.channel.pull(entity.name(), most, Some(wait))).await;
        // What came during a freeze may be another replica's by now. If not, it comes again.
        let result = match pulled.unwrap_or(Ok(Vec::new())) {
            Ok(received) if received.is_empty() => Ok(false),
            Ok(received) => self.receive(source, received).await.map(|()| true),
            Err(Fault { code: Code::NotFound, .. }) => Box::pin(entity.ensure(&self.channel)).await.map(|_| {
                tracing::warn!("{} had been deleted, with any messages in it, and was made again", entity.name());
                false
            }),
            Err(fault) => Err(fault),
        };
        match &result {
            Ok(true) => {}
            Ok(false) => sleep_until(began + IDLE_PAUSE).await,
            Err(_) if source == 0 => {}
            // An outage shows in the topic's pulls too, and a lasting refusal was reported on joining.
            Err(fault) if fault.error.kind == ErrorKind::Unavailable => sleep(5 * LINGER).await,
            Err(_) => sleep(REPLAY_RECHECK).await,
        }
        let mut pulls = self.pulls.lock();
        pulls.running[source] = false;
        match source {
            0 => pulls.failure = result.err().map(Into::into),
            _ => pulls.replay_is_busy = matches!(result, Ok(true)),
        }
        drop(pulls);
        self.stock_changed();
    }

    async fn receive(&self, source: usize, received: Vec<ReceivedMessage>) -> Result<(), Fault> {
        let (Source { entity, ack_deadline }, lease) = (&self.sources[source], self.settings.lease);
        let leased_until = Instant::now() + lease;
        // A subscription that daprd made gives longer leases, which would delay recovery if we died before renewing.
        if *ack_deadline != Some(lease) {
            let ack_ids = Vec::from_iter(received.iter().map(|message| message.ack_id.clone()));
            self.channel.settle(entity.name(), &ack_ids, Settlement::Lease(lease)).await?;
        }
        let add = |received: ReceivedMessage| match entity.admits(&received.message) {
            true => self.stock.lock().add(source, received, leased_until),
            false => Some(Ticket { source, ack_id: received.ack_id }),
        };
        let unwanted = received.into_iter().filter_map(add).collect();
        self.settle(unwanted, Settlement::Acknowledge).await.map(drop)
    }

    pub fn stock_changed(&self) {
        self.news.notify_one();
        self.unlent.notify_one();
    }

    /// Returns the ack ids that are no longer valid.
    pub async fn settle(&self, tickets: Vec<Ticket>, how: Settlement) -> Result<Vec<String>, Fault> {
        let mut ack_ids = vec![Vec::new(); self.sources.len()];
        tickets.into_iter().for_each(|ticket| ack_ids[ticket.source].push(ticket.ack_id));
        let calls = self.sources.iter().zip(&ack_ids);
        let calls = Vec::from_iter(calls.map(|(source, ids)| self.channel.settle(source.entity.name(), ids, how)));
        Ok(try_join_all(calls).await?.concat())
    }

    /// Pub/Sub accepts the renewal of a lapsed lease without a word, so our own clock tells which are lost.
    pub async fn renew(&self, receipts: &[Receipt]) -> Result<Vec<Receipt>, BrokerError> {
        let (sent, lease) = (Instant::now(), self.settings.lease);
        let tickets = self.stock.lock().renewable(receipts, sent);
        let stale = self.settle(tickets, Settlement::Lease(lease)).await?;
        let lost = self.stock.lock().renewed(receipts, sent, lease, &stale);
        self.stock_changed();
        Ok(lost)
    }

    /// Hands back what no fetch has come for, and renews what waits behind other messages of its key. After a failure
    /// here, the message comes again when its lease lapses.
    async fn tend(self: Arc<Self>) {
        loop {
            while !self.stock.lock().has_unlent() {
                self.unlent.notified().await;
            }
            sleep(LINGER / 2).await;
            let now = Instant::now();
            let unclaimed = self.stock.lock().unclaimed(now - LINGER, now);
            let due = self.stock.lock().queued_and_due(now, self.settings.lease * 2 / 3);
            let _ = tokio::join!(self.settle(unclaimed, Settlement::Lease(Duration::ZERO)), self.renew(&due));
        }
    }

    /// Ends the tasks, and hands back all that is held.
    pub async fn close(&self) {
        self.tasks.close();
        if self.settings.is_emulator() {
            let _ = timeout(EMULATOR_WAIT, self.tasks.wait()).await;
        }
        self.end.cancel();
        let tickets = self.stock.lock().everything(Instant::now());
        let _or_their_leases_lapse = self.settle(tickets, Settlement::Lease(Duration::ZERO)).await;
    }
}

/// `None` if the process has stood still for most of `lease` meanwhile.
async fn unless_frozen<T>(lease: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    loop {
        let awake = Instant::now();
        match timeout(lease / 4, &mut work).await {
            _ if awake.elapsed() > lease => return None,
            Ok(done) => return Some(done),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_pull_is_kept_and_one_across_a_freeze_is_not() {
        let lease = Duration::from_secs(10);
        assert!(unless_frozen(lease, sleep(WAIT)).await.is_some());
        let (pulled, ()) = tokio::join!(unless_frozen(lease, sleep(lease)), tokio::time::advance(2 * lease));
        assert!(pulled.is_none());
    }
}
