//! The messages that one replica holds, and telling the server about them.
//!
//! The server never says that a lease was lost, and takes anybody's word on a message. So a lease counts as lost once
//! its time has passed by our own clock, and from then on the message is only ever finished.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use parking_lot::Mutex;
use pillion_core::{BrokerError, Delivery, Loan, Message, Receipt};
use tokio::time::Instant;

use crate::api::Api;
use crate::feed::Arrival;
use crate::source::Source;
use crate::wire::{self, Stamp};

const DONE: &[u8] = b"+ACK";
pub const AGAIN: &[u8] = b"-NAK";
const WORKING: &[u8] = b"+WPI";
/// How long we remember a message that is no longer ours, in case it comes back or its call ends.
const MEMORY: Duration = Duration::from_secs(24 * 3600);
const FROM_TOPIC: u128 = 1 << 127;

/// Receipts sort as the messages should be handled: replayed ones first, then by sequence. The time tells apart the
/// messages of a stream that was made anew.
pub fn receipt(source: &Source, stamp: &Stamp) -> Receipt {
    let origin = if source.is_side_queue() { 0 } else { FROM_TOPIC };
    Receipt(origin | u128::from(stamp.sequence) << 64 | u128::from(stamp.stored_at))
}

#[derive(Clone)]
pub struct Lease {
    reply: Subject,
    pub since: Instant,
    length: Duration,
    /// The message, if the consumer's limit on deliveries leaves none for a hand-back.
    spent: Option<Box<Message>>,
}

impl Lease {
    pub fn new(reply: Subject, since: Instant, length: Duration, spent: Option<Message>) -> Self {
        Self { reply, since, length, spent: spent.map(Box::new) }
    }

    pub fn is_lost(&self, now: Instant) -> bool {
        now - self.since >= self.length
    }
}

pub struct Loans {
    api: Arc<Api>,
    replay: Option<Source>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: HashMap<Receipt, Lease>,
    /// The server has no place for these, so only this replica knows them.
    failures: HashMap<Receipt, (u32, Instant)>,
}

impl Loans {
    pub fn new(api: Arc<Api>, replay: Option<Source>) -> Self {
        Self { api, replay, state: Mutex::default() }
    }

    pub fn lend(&self, arrivals: impl Iterator<Item = Arrival>) -> Vec<Delivery> {
        let state = &mut *self.state.lock();
        let lend = |Arrival { receipt, lease, message }| {
            state.held.insert(receipt, lease);
            let failures = state.failures.get(&receipt).map_or(0, |(failures, _)| *failures);
            Delivery { loan: Loan { receipt, failures }, message }
        };
        arrivals.map(lend).collect()
    }

    pub fn all(&self) -> Vec<Receipt> {
        self.state.lock().held.keys().copied().collect()
    }

    pub fn note_failures(&self, loans: &[Loan]) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        state.held.retain(|_, lease| now - lease.since < MEMORY.max(lease.length));
        state.failures.retain(|_, (_, noted)| now - *noted < MEMORY);
        let failed = loans.iter().filter(|loan| loan.failures > 0 && state.held.contains_key(&loan.receipt));
        state.failures.extend(failed.map(|loan| (loan.receipt, (loan.failures, now))));
    }

    pub async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        self.note_failures(loans);
        let now = Instant::now();
        let ours = self.leases(loans.iter().map(|loan| loan.receipt), |lease| !lease.is_lost(now));
        self.extend(&ours).await?;
        let held = &mut self.state.lock().held;
        for (receipt, _) in &ours {
            held.entry(*receipt).and_modify(|lease| lease.since = lease.since.max(now));
        }
        let is_lost = |receipt: &Receipt| held.get(receipt).is_none_or(|lease| lease.is_lost(now));
        Ok(loans.iter().map(|loan| loan.receipt).filter(is_lost).collect())
    }

    pub async fn extend(&self, leases: &[(Receipt, Lease)]) -> Result<(), BrokerError> {
        self.tell(leases, WORKING).await
    }

    pub async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        self.tell(&self.leases(receipts.iter().copied(), |_| true), DONE).await?;
        let state = &mut *self.state.lock();
        for receipt in receipts {
            state.held.remove(receipt);
            state.failures.remove(receipt);
        }
        Ok(())
    }

    /// Gives back these held messages and those that were never lent, oldest first.
    pub async fn give_back(&self, receipts: &[Receipt], unlent: Vec<Arrival>) -> Result<(), BrokerError> {
        let now = Instant::now();
        let mut leases = self.leases(receipts.iter().copied(), |lease| !lease.is_lost(now));
        leases.extend(unlent.into_iter().filter(|it| !it.lease.is_lost(now)).map(|it| (it.receipt, it.lease)));
        leases.sort_by_key(|(receipt, _)| *receipt);
        let (spent, others): (Vec<_>, Vec<_>) = leases.iter().cloned().partition(|(_, lease)| lease.spent.is_some());
        for (receipt, lease) in &spent {
            match self.replay.as_ref().zip(lease.spent.as_ref()) {
                Some((replay, message)) => self.copy(*receipt, replay, message).await?,
                None => tracing::warn!("a message is given back that the consumer's max_deliver may soon discard"),
            }
        }
        self.tell(&spent, if self.replay.is_some() { DONE } else { AGAIN }).await?;
        self.tell(&others, AGAIN).await?;
        let held = &mut self.state.lock().held;
        for (receipt, given) in leases {
            // It may have come back already, under a new subject.
            if held.get(&receipt).is_some_and(|lease| lease.reply == given.reply) {
                held.remove(&receipt);
            }
        }
        Ok(())
    }

    pub async fn park(&self, receipt: Receipt, dead: &Source, letter: &Message) -> Result<(), BrokerError> {
        if !self.state.lock().held.contains_key(&receipt) {
            return Ok(());
        }
        self.copy(receipt, dead, letter).await?;
        self.finish(&[receipt]).await
    }

    /// Under an id that makes a second try harmless.
    async fn copy(&self, receipt: Receipt, queue: &Source, message: &Message) -> Result<(), BrokerError> {
        queue.ensure(&self.api).await?;
        let id = format!("{}-{:x}", queue.consumer, receipt.0);
        self.api.store(&queue.subject, wire::headers(message, Some(id)), message.body.clone()).await
    }

    fn leases(
        &self,
        receipts: impl Iterator<Item = Receipt>,
        chosen: impl Fn(&Lease) -> bool,
    ) -> Vec<(Receipt, Lease)> {
        let held = &self.state.lock().held;
        receipts
            .filter_map(|receipt| Some((receipt, held.get(&receipt).filter(|lease| chosen(lease))?.clone())))
            .collect()
    }

    /// One round trip for each consumer.
    async fn tell(&self, leases: &[(Receipt, Lease)], word: &'static [u8]) -> Result<(), BrokerError> {
        for origin in [0, FROM_TOPIC] {
            let of_origin = leases.iter().filter(|(receipt, _)| receipt.0 & FROM_TOPIC == origin);
            let subjects: Vec<_> = of_origin.map(|(_, lease)| lease.reply.clone()).collect();
            if !self.api.link.send_confirmed(&subjects, word).await? {
                let server = self.api.link.server();
                return Err(BrokerError::unavailable(format!(
                    "the consumer of these messages is not running on {server}"
                )));
            }
        }
        Ok(())
    }
}
