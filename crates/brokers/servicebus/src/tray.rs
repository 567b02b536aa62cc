//! Where a consumer's links put messages, and its fetches take them.
//!
//! Each unit of credit on a link locks a message, and taking credit back costs a round trip. So what a fetch leaves
//! unused stands for a moment, in case another follows. If none does, it is recalled with whatever it has brought.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_core::BrokerError;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::entity::Entity;
use crate::lock::{Lock, Taken};

const LINGER: Duration = Duration::from_millis(100);
/// How long a message may lie here while fetches take too few to reach it.
const LONGEST_STAY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Tray {
    state: Mutex<State>,
    /// For the links: the [`Orders`] have changed.
    pub changed: Notify,
    filled: Notify,
    fetch_ended: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Taken>,
    /// Recalled, and yet to be released by their links.
    returned: Vec<Arc<Lock>>,
    wanted: usize,
    round: u64,
    retired: bool,
    /// `None` while a fetch runs, and after a recall.
    lingering_since: Option<Instant>,
    fetching: bool,
    error: Option<BrokerError>,
}

#[derive(Clone, Copy)]
pub struct Orders {
    /// How much credit each link should have.
    pub room: usize,
    /// Each recall starts a new round.
    pub round: u64,
    pub retired: bool,
}

impl Tray {
    pub async fn fetch(&self, most: usize, stop: &CancellationToken) -> Result<Vec<Taken>, BrokerError> {
        self.change(|state| {
            if state.ready.front().is_some_and(|oldest| oldest.arrived.elapsed() > LONGEST_STAY) {
                state.recall();
            }
            (state.wanted, state.fetching, state.lingering_since) = (most, true, None);
        });
        let _ending = EndOfFetch(self);
        loop {
            {
                let state = &mut *self.state.lock();
                if !state.ready.is_empty() {
                    let count = most.min(state.ready.len());
                    (state.wanted, state.error) = (state.wanted.saturating_sub(count), None);
                    return Ok(state.ready.drain(..count).collect());
                }
                state.error.take().map_or(Ok(()), Err)?;
            }
            if stop.run_until_cancelled(self.filled.notified()).await.is_none() {
                self.change(|state| {
                    state.fetching = false;
                    state.recall();
                });
                return Ok(Vec::new());
            }
        }
    }

    /// Has the links give up their credit and all that no fetch has taken.
    pub fn recall(&self) {
        self.change(State::recall);
    }

    /// Nothing more will be fetched.
    pub fn retire(&self) {
        self.change(|state| {
            state.retired = true;
            state.recall();
        });
    }

    /// Runs until dropped.
    pub async fn recall_leftovers(self: Arc<Self>) {
        loop {
            self.fetch_ended.notified().await;
            sleep(LINGER).await;
            if self.state.lock().lingering_since.is_some_and(|since| since.elapsed() >= LINGER) {
                self.recall();
            }
        }
    }

    pub fn orders(&self) -> Orders {
        let State { ready, wanted, round, retired, .. } = &*self.state.lock();
        Orders { room: if *retired { 0 } else { wanted.saturating_sub(ready.len()) }, round: *round, retired: *retired }
    }

    pub async fn orders_when(&self, reached: impl Fn(&Orders) -> bool) -> Orders {
        loop {
            let changed = self.changed.notified();
            match self.orders() {
                orders if reached(&orders) => return orders,
                _ => changed.await,
            }
        }
    }

    /// `round` is the one in which their credit was given.
    pub fn put(&self, round: u64, taken: Vec<Taken>) {
        let mut state = self.state.lock();
        if state.round == round {
            state.ready.extend(taken);
            self.filled.notify_one();
        } else {
            state.send_back(taken);
        }
    }

    pub fn take_returned(&self, entity: &Arc<Entity>) -> Vec<Arc<Lock>> {
        self.state.lock().returned.extract_if(.., |lock| Arc::ptr_eq(&lock.entity, entity)).collect()
    }

    /// Fails the fetch. Nothing is wanted until the next, so the caller's back-off is the links' too.
    pub fn fail(&self, error: BrokerError) {
        let mut state = self.state.lock();
        (state.error, state.wanted) = (Some(error), 0);
        self.filled.notify_one();
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }
}

impl State {
    fn recall(&mut self) {
        let ready = std::mem::take(&mut self.ready);
        self.send_back(ready);
        (self.round, self.lingering_since) = (self.round + 1, None);
        if !self.fetching {
            self.wanted = 0;
        }
    }

    /// A session's messages go back by being dropped.
    fn send_back(&mut self, taken: impl IntoIterator<Item = Taken>) {
        self.returned.extend(taken.into_iter().map(|taken| taken.lock).filter(|lock| lock.lane.is_none()));
    }
}

struct EndOfFetch<'a>(&'a Tray);

impl Drop for EndOfFetch<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if std::mem::take(&mut state.fetching) {
            state.lingering_since = Some(Instant::now());
            self.0.fetch_ended.notify_one();
        }
    }
}
