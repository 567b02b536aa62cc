//! One replica's place on a queue.

mod holder;
mod holdings;
mod intake;
mod orphans;
mod upkeep;
mod window;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::types::ShortString;
use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Loan, Message, Queue, Receipt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::holdings::Holdings;
use self::window::Flow;
use crate::broker::Host;
use crate::layout::Layout;
use crate::running::Tally;
use crate::shape::count;
use crate::{content, topology};

/// A hold needs no renewing, but that is when the caller learns of one that was lost.
const REPORT_EVERY: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct RabbitConsumer {
    member: Arc<Member>,
    upkeep: AbortOnDropHandle<()>,
}

struct Member {
    host: Arc<Host>,
    layout: Layout,
    queue: Queue,
    name: ShortString,
    state: Mutex<State>,
    /// Rung when a waiting fetch should look again.
    bell: Arc<Notify>,
    /// Held while a channel or a consumer is being opened.
    opening: tokio::sync::Mutex<()>,
    /// Read while a message is being replaced by its copy. Leaving then would keep both.
    refreshing: tokio::sync::RwLock<()>,
}

struct State {
    holdings: Holdings,
    manner: Manner,
    flow: Flow,
    /// When the last fetch ended; `None` while one runs.
    idle_since: Option<Instant>,
    last_lent: Option<Instant>,
    backing_off: HashSet<Receipt>,
    tally: Tally,
    /// What the log has said of the queue.
    findings: Vec<String>,
}

/// What the queue allows a consumer to do.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// Come and go as messages are wanted.
    Free,
    /// Never leave, since the queue is deleted with its last consumer.
    Anchored,
    /// Never even change, since the turn of a single active consumer would pass on in mid-job.
    Fixed,
    /// Never consume, so that a visitor's leaving cannot delete the queue.
    Polling,
}

impl RabbitConsumer {
    pub async fn join(host: Arc<Host>, layout: Layout, queue: Queue, visiting: bool) -> Result<Self, BrokerError> {
        let now = Instant::now();
        let state = Mutex::new(State {
            holdings: Holdings::default(),
            manner: if visiting { Manner::Polling } else { Manner::Free },
            flow: Flow::new(now),
            idle_since: Some(now),
            last_lent: None,
            backing_off: HashSet::new(),
            tally: Tally::new(&layout),
            findings: Vec::new(),
        });
        let (name, bell, opening) = (layout.name_of(queue), Arc::default(), Default::default());
        let member =
            Arc::new(Member { host, layout, queue, name, state, bell, opening, refreshing: Default::default() });
        member.ensure_holder().await?;
        Ok(Self { upkeep: AbortOnDropHandle::new(tokio::spawn(member.clone().keep_up())), member })
    }
}

#[async_trait]
impl Consumer for RabbitConsumer {
    fn renew_every(&self) -> Option<Duration> {
        Some(REPORT_EVERY)
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        self.member.fetch(credit, stop).await
    }

    fn call_starts(&self, receipt: Receipt, _call: Receipt) -> bool {
        let mut state = self.member.state.lock();
        state.backing_off.remove(&receipt);
        state.holdings.is_ours(receipt)
    }

    fn call_failed(&self, Loan { receipt, failures }: Loan) {
        let mut state = self.member.state.lock();
        state.holdings.held.entry(receipt).and_modify(|held| held.failures = failures);
        state.backing_off.insert(receipt);
        self.member.bell.notify_one();
    }

    fn retire(&self) {
        let mut state = self.member.state.lock();
        state.flow = Flow::new(Instant::now());
        state.stop_taking();
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        let holdings = &mut self.member.state.lock().holdings;
        holdings.collect();
        let receipts = loans.iter().map(|loan| loan.receipt);
        Ok(receipts.filter(|receipt| !holdings.held.contains_key(receipt)).collect())
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        self.member.finish(receipts);
        Ok(())
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        // The broker keeps no count of failures, so a message with a new one goes back as a copy that carries it.
        let (copied, requeued): (Vec<Loan>, Vec<Loan>) = {
            let held = &self.member.state.lock().holdings.held;
            loans.iter().partition(|loan| {
                held.get(&loan.receipt)
                    .is_some_and(|held| held.place.is_none() || loan.failures > content::failures(&held.content))
            })
        };
        self.member.give_back(&Vec::from_iter(requeued.iter().map(|loan| loan.receipt))).await;
        for (loan, result) in copied.iter().zip(join_all(copied.iter().map(|loan| self.member.republish(*loan))).await)
        {
            let Err(error) = result else { continue };
            if self.member.host.consuming.ack_first {
                return Err(error);
            }
            tracing::warn!("a message goes back to its queue without its count of failed attempts: {error}");
            self.member.state.lock().holdings.requeue([loan.receipt]);
        }
        Ok(())
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        let Member { host, layout, state, .. } = &*self.member;
        let letter = match &state.lock().holdings {
            holdings if let Some(held) = holdings.held.get(&receipt) => {
                content::parked(letter, &held.content.properties)
            }
            holdings if holdings.orphans.is_unfinished(receipt) => content::parked(letter, &Default::default()),
            _ => return Ok(()),
        };
        let dead = layout.name_of(Queue::Dead);
        if !host.publisher.put(&dead, letter).await? {
            topology::ensure_dead_queue(&host.link.connection().await?, layout).await?;
            return Err(BrokerError::unavailable(format!("queue {:?} was missing, and is made again", dead.as_str())));
        }
        self.member.finish(&[receipt]);
        Ok(())
    }

    async fn close(&self) {
        let _no_more_copies = timeout(CLOSE_TIMEOUT, self.member.refreshing.write()).await;
        self.upkeep.abort();
        let _the_broker_sees_to_the_rest = timeout(CLOSE_TIMEOUT, self.member.leave()).await;
    }
}

impl State {
    fn stop_taking(&mut self) {
        if self.manner == Manner::Free {
            self.holdings.close_tap();
        }
    }
}

impl Member {
    fn finish(&self, receipts: &[Receipt]) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.holdings.collect();
        // Each acknowledgement would bring another message, which nobody is asking for.
        if state.idle_since.is_some() && !state.flow.is_steady(now) {
            state.stop_taking();
        }
        state.flow.finished(receipts.len(), now);
        state.holdings.finish(receipts);
        if state.holdings.current().is_some_and(|holder| holder.crowded) {
            state.stop_taking();
        }
        self.bell.notify_one();
    }

    /// Requeues these messages, and all that came after them and were not lent, so that their order holds.
    async fn give_back(&self, receipts: &[Receipt]) {
        self.state.lock().stop_taking();
        self.catch_up().await;
        {
            let holdings = &mut self.state.lock().holdings;
            let unlent = std::mem::take(&mut holdings.ready);
            holdings.requeue(receipts.iter().copied().chain(unlent));
        }
        self.catch_up().await;
        self.bell.notify_one();
    }

    /// Waits until the broker has read all that we sent, and we have all that it sent before.
    async fn catch_up(&self) {
        let channels =
            Vec::from_iter(self.state.lock().holdings.holders.values().map(|holder| holder.channel.catch_up()));
        join_all(channels).await;
        self.state.lock().holdings.collect();
    }

    /// Replaces a held message by a copy at the back of its queue.
    async fn republish(&self, Loan { receipt, failures }: Loan) -> Result<(), BrokerError> {
        let copy = self.state.lock().holdings.held.get(&receipt).map(|held| content::copy(&held.content, failures));
        let Some(copy) = copy else { return Ok(()) };
        if !self.host.publisher.put(&self.name, copy).await? {
            return Err(BrokerError::unavailable(format!("queue {:?} is gone", self.name.as_str())));
        }
        self.state.lock().holdings.finish(&[receipt]);
        self.bell.notify_one();
        Ok(())
    }

    async fn leave(&self) -> Result<(), BrokerError> {
        let (holders, manner) = {
            let mut state = self.state.lock();
            state.tally = Tally::new(&self.layout);
            (std::mem::take(&mut state.holdings).holders, state.manner)
        };
        join_all(holders.values().map(|holder| holder.channel.close())).await;
        if self.layout.fleeting && manner != Manner::Polling {
            // After a reload, our successor is on the queue already.
            let connection = self.host.link.connection().await?;
            if count(&connection, &self.name).await?.is_none_or(|counts| counts.consumer_count == 0) {
                connection.channel()?.delete_queue(&self.layout.name_of(Queue::Dead), false).await?;
            }
        }
        Ok(())
    }
}
