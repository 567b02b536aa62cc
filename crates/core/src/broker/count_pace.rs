use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// [`Broker::count_every`](super::Broker::count_every) for a broker whose counts cost more as the backlog grows.
#[derive(Default)]
pub struct CountPace(Mutex<Option<Instant>>);

impl CountPace {
    /// A count has cost so much that the next should wait this long.
    pub fn rest(&self, pause: Duration) {
        let mut until = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *until = Some(Instant::now() + pause).max(*until);
    }

    pub fn period(&self, usual: Duration) -> Duration {
        let until = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        until.map_or(usual, |until| usual.max(until.saturating_duration_since(Instant::now())))
    }
}
