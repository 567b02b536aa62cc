//! How much the publishes to one component may hold in memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_core::BrokerError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// A body up to this size comes with its headers, so making it wait would save nothing.
pub const SMALL: usize = 16 << 10;
/// Larger ones take turns within these. Each byte is copied a few times on its way to the broker.
const TOPIC_BYTES: usize = 2 << 20;
const COMPONENT_BYTES: usize = 32 << 20;

/// What may pile up, waiting or sent, once the broker has been silent for [`STALLED_AFTER`].
const MOST_PILED: usize = 64 << 20;
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// A publish adds its request's state to the pile, and as much of its body as a connection buffers.
const REQUEST_BYTES: usize = 8 << 10;
const BUFFERED_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Budgets(Mutex<BTreeMap<String, Arc<Budget>>>);

pub struct Budget {
    room: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those that have publishes, and some that had.
    topics: HashMap<String, Arc<Semaphore>>,
    piled: usize,
    silent_since: Option<Instant>,
}

/// One publish's part of a budget, until it is dropped.
pub struct Share {
    /// For its turn.
    pub waited: Duration,
    budget: Arc<Budget>,
    weight: usize,
    turn: Option<[OwnedSemaphorePermit; 2]>,
}

impl Budgets {
    pub fn of(&self, component: &str) -> Arc<Budget> {
        let mut budgets = self.0.lock();
        budgets.get(component).cloned().unwrap_or_else(|| {
            let budget = Budget { room: Arc::new(Semaphore::new(COMPONENT_BYTES)), state: Mutex::default() };
            budgets.entry(component.into()).or_insert(Arc::new(budget)).clone()
        })
    }
}

impl Budget {
    pub fn enter(self: Arc<Self>, size: usize) -> Result<Share, BrokerError> {
        let weight = REQUEST_BYTES + size.min(BUFFERED_BYTES);
        let mut state = self.state.lock();
        if state.piled >= MOST_PILED && state.silent_since.is_some_and(|since| since.elapsed() >= STALLED_AFTER) {
            return Err(BrokerError::unavailable(format!(
                "the broker confirms nothing, and the limit of {} MiB of publishes waits for it; try again later",
                MOST_PILED >> 20
            )));
        }
        state.piled += weight;
        drop(state);
        Ok(Share { waited: Duration::ZERO, budget: self, weight, turn: None })
    }

    fn room_of(&self, topic: &str) -> Arc<Semaphore> {
        let topics = &mut self.state.lock().topics;
        topics.get(topic).cloned().unwrap_or_else(|| {
            topics.retain(|_, room| Arc::strong_count(room) > 1);
            topics.entry(topic.into()).or_insert(Arc::new(Semaphore::new(TOPIC_BYTES))).clone()
        })
    }
}

impl Share {
    /// First come, first served. A body larger than a budget takes all of it.
    pub(super) async fn wait_for_turn(&mut self, topic: &str, size: usize) {
        let take = async |room: Arc<Semaphore>, most: usize| {
            room.acquire_many_owned(size.min(most) as u32).await.expect("a budget is never closed")
        };
        let of_topic = take(self.budget.room_of(topic), TOPIC_BYTES).await;
        // No one topic may take the whole component's, or its stall would be everybody's.
        self.turn = Some([of_topic, take(self.budget.room.clone(), COMPONENT_BYTES / 4).await]);
    }

    /// The publish goes to the broker.
    pub fn sent(&self) {
        self.budget.state.lock().silent_since.get_or_insert_with(Instant::now);
    }

    /// It has ended, and not by the broker's fault.
    pub fn answered(&self) {
        self.budget.state.lock().silent_since = None;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.piled -= self.weight;
        if state.piled == 0 {
            state.silent_since = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_docs_state_these_values() {
        let (silence, pile) = (STALLED_AFTER.as_secs(), MOST_PILED >> 20);
        crate::assert_stated(&[
            format!("A publish of over {} KiB", SMALL >> 10),
            format!("to one topic | {} MiB", TOPIC_BYTES >> 20),
            format!("to one component | {} MiB", COMPONENT_BYTES >> 20),
            format!("none for {silence} s | {pile} MiB, counting {} KiB", REQUEST_BYTES >> 10),
            format!("up to {} KiB of its body", BUFFERED_BYTES >> 10),
        ]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pile_is_refused_only_while_its_own_broker_is_silent() {
        let budgets = Budgets::default();
        let pile = Vec::from_iter((0..MOST_PILED / REQUEST_BYTES).map(|_| budgets.of("a").enter(0).unwrap()));
        pile[0].sent();
        assert!(budgets.of("a").enter(0).is_ok());
        tokio::time::advance(STALLED_AFTER).await;
        assert!(budgets.of("a").enter(0).is_err_and(|error| error.cause.contains("64 MiB")));
        assert!(budgets.of("b").enter(0).is_ok());
        pile[0].answered();
        assert!(budgets.of("a").enter(0).is_ok());
    }

    #[tokio::test]
    async fn a_full_topic_holds_up_only_itself() {
        let budget = Budgets::default().of("a");
        let turn = |topic: &str, size| {
            let mut share = budget.clone().enter(size).unwrap();
            share.wait_for_turn(topic, size).now_or_never().map(|()| share)
        };
        let huge = turn("full", usize::MAX).unwrap();
        assert!(turn("full", SMALL + 1).is_none());
        assert!(turn("other", TOPIC_BYTES).is_some());
        drop(huge);
        assert!(turn("full", SMALL + 1).is_some());
        assert!(turn("third", SMALL + 1).is_some());
        assert_eq!(budget.state.lock().topics.len(), 1);
    }
}
