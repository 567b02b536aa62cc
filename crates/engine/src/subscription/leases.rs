//! The messages that a subscription holds: keeping them ours, and telling the broker how each ended.
//! Whatever is ready together travels together, and nothing waits for a timer.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_core::{BrokerError, Consumer, Loan, Receipt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::Plan;
use crate::backoff::Backoff;

pub struct Leases {
    consumer: Arc<dyn Consumer>,
    state: Mutex<State>,
    work: Notify,
    progress: Notify,
}

#[derive(Default)]
struct State {
    /// A finished message stays until the broker confirms that.
    held: HashMap<Receipt, Lease>,
    /// Held messages that the broker has given to someone else.
    lost: HashSet<Receipt>,
    to_finish: Vec<Receipt>,
    to_hand_back: Vec<Loan>,
    handing_back: bool,
    /// How often leases are renewed, if they are.
    period: Option<Duration>,
}

struct Lease {
    failures: u32,
    /// When the broker last gave or renewed it.
    confirmed: Instant,
}

/// Whether a message in hand may start.
#[derive(PartialEq)]
pub enum Standing {
    Ours,
    /// A renewal was missed, as in an outage or a freeze, so another replica may have it without our knowing.
    InDoubt,
    Lost,
}

impl Leases {
    pub fn new(consumer: Arc<dyn Consumer>) -> Self {
        Self { consumer, state: Mutex::default(), work: Notify::new(), progress: Notify::new() }
    }

    /// False if the message is in hand already: its lease lapsed and it came back to us.
    pub fn hold(&self, loan: Loan, now: Instant) -> bool {
        let mut state = self.state.lock();
        state.to_hand_back.retain(|returned| returned.receipt != loan.receipt);
        if let Some(lease) = state.held.get_mut(&loan.receipt) {
            lease.confirmed = now;
            state.lost.remove(&loan.receipt);
            return false;
        }
        if state.held.is_empty() {
            self.work.notify_one();
        }
        state.held.insert(loan.receipt, Lease { failures: loan.failures, confirmed: now });
        true
    }

    pub fn note_failure(&self, loan: Loan) {
        self.state.lock().held.entry(loan.receipt).and_modify(|lease| lease.failures = loan.failures);
    }

    /// Lets go of the message if it is now someone else's.
    pub fn standing(&self, receipt: Receipt, now: Instant) -> Standing {
        let mut state = self.state.lock();
        if state.lost.contains(&receipt) {
            state.forget(receipt);
            return Standing::Lost;
        }
        let is_stale = |(lease, period): (&Lease, Duration)| now > lease.confirmed + 2 * period;
        if state.held.get(&receipt).zip(state.period).is_some_and(is_stale) {
            Standing::InDoubt
        } else {
            Standing::Ours
        }
    }

    pub fn forget(&self, receipt: Receipt) {
        self.state.lock().forget(receipt);
    }

    pub fn finish(&self, receipt: Receipt) {
        self.state.lock().to_finish.push(receipt);
        self.work.notify_one();
    }

    pub fn hand_back(&self, loan: Loan) {
        let mut state = self.state.lock();
        state.forget(loan.receipt);
        state.to_hand_back.push(loan);
        state.handing_back = true;
        self.work.notify_one();
    }

    /// Waits until the broker has what was handed back, so that the next fetch keeps the order.
    pub async fn handed_back(&self) {
        self.wait_until(|state| !state.handing_back).await;
    }

    pub async fn all_settled(&self) {
        self.wait_until(|state| !state.handing_back && state.held.is_empty()).await;
    }

    async fn wait_until(&self, reached: impl Fn(&State) -> bool) {
        loop {
            let progress = self.progress.notified();
            if reached(&self.state.lock()) {
                return;
            }
            progress.await;
        }
    }

    /// Runs until dropped. One loop does both, so a renewal can never take back what was just settled.
    pub async fn keep(&self, plan: &Plan) {
        let mut renewal: Option<Instant> = None;
        let mut failures = 0;
        loop {
            let mut result = self.settle().await;
            if renewal.is_some_and(|due| due <= Instant::now()) {
                let renewed = self.renew(plan).await;
                renewal = renewal.filter(|_| renewed.is_err());
                result = result.and(renewed);
            }
            renewal = renewal.or_else(|| self.next_renewal());
            if let Err(error) = result {
                failures += 1;
                tracing::error!("{plan} cannot settle or renew its messages, and keeps trying: {error}");
                // A settlement that keeps failing must not cost the other messages their leases.
                let (now, pause) = (Instant::now(), Backoff::RECONNECT.after(failures));
                sleep(renewal.filter(|due| *due > now).map_or(pause, |due| pause.min(due - now))).await;
                continue;
            }
            failures = 0;
            match renewal {
                Some(due) => drop(timeout_at(due, self.work.notified()).await),
                None => self.work.notified().await,
            }
        }
    }

    fn next_renewal(&self) -> Option<Instant> {
        if self.state.lock().held.is_empty() {
            return None;
        }
        let period = self.consumer.renew_every();
        self.state.lock().period = period;
        Some(Instant::now() + period?)
    }

    async fn settle(&self) -> Result<(), BrokerError> {
        let (finished, returned) = {
            let mut state = self.state.lock();
            (take(&mut state.to_finish), take(&mut state.to_hand_back))
        };
        let finishing = if finished.is_empty() { Ok(()) } else { self.consumer.finish(&finished).await };
        let returning = if returned.is_empty() { Ok(()) } else { self.consumer.hand_back(&returned).await };

        let state = &mut *self.state.lock();
        match finishing {
            Ok(()) => finished.into_iter().for_each(|receipt| state.forget(receipt)),
            Err(_) => state.to_finish.extend(finished),
        }
        if returning.is_err() {
            state.to_hand_back.extend(returned.into_iter().filter(|loan| !state.held.contains_key(&loan.receipt)));
        }
        state.handing_back = !state.to_hand_back.is_empty();
        self.progress.notify_waiters();
        finishing.and(returning)
    }

    async fn renew(&self, plan: &Plan) -> Result<(), BrokerError> {
        let loans: Vec<Loan> = {
            let state = self.state.lock();
            let ours = state.held.iter().filter(|(receipt, _)| !state.lost.contains(receipt));
            ours.map(|(&receipt, lease)| Loan { receipt, failures: lease.failures }).collect()
        };
        if loans.is_empty() {
            return Ok(());
        }
        let sent = Instant::now();
        let mut lost = self.consumer.renew(&loans).await?;
        let mut state = self.state.lock();
        for loan in loans {
            state.held.entry(loan.receipt).and_modify(|lease| lease.confirmed = lease.confirmed.max(sent));
        }
        lost.retain(|receipt| state.held.contains_key(receipt));
        if !lost.is_empty() {
            plan.shared.metrics.lost_leases.with(plan.labels(), |counter| counter.inc_by(lost.len() as u64));
            tracing::warn!(
                messages = lost.len(),
                "{plan} lost its lease, as after a freeze or an outage; running calls go on, and another replica may repeat them"
            );
        }
        state.lost.extend(lost);
        Ok(())
    }
}

impl State {
    fn forget(&mut self, receipt: Receipt) {
        if !self.lost.is_empty() {
            self.lost.remove(&receipt);
        }
        self.held.remove(&receipt);
    }
}
