//! Looks for lapsed leases. One timer serves all consumers of a broker, and their questions share a round trip.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::consumer::RedisConsumer;

pub const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Tidying follows this many good sweeps in a row. After an outage, that gives living per-process groups the time
/// to say so.
const SWEEPS_PER_TIDY: u32 = 10;

/// Its task runs while any consumer is open.
#[derive(Clone, Default)]
pub struct Sweeper {
    consumers: Arc<Mutex<Vec<Weak<RedisConsumer>>>>,
}

impl Sweeper {
    pub fn watch(&self, consumer: &Arc<RedisConsumer>) {
        let mut consumers = self.consumers.lock();
        if consumers.is_empty() {
            tokio::spawn(self.clone().run());
        }
        consumers.push(Arc::downgrade(consumer));
    }

    async fn run(self) {
        let mut good_sweeps = 0;
        loop {
            sleep(SWEEP_EVERY).await;
            let open = self.open_consumers();
            if open.is_empty() {
                return;
            }
            let tidy = good_sweeps + 1 == SWEEPS_PER_TIDY;
            let results = join_all(open.iter().map(|consumer| consumer.sweep(tidy))).await;
            let mut outage = false;
            for error in results.into_iter().filter_map(Result::err) {
                // Fetches report an outage.
                outage |= error.is_transient();
                if tidy && !error.is_transient() {
                    tracing::warn!("cannot look for lapsed leases or trim: {error}");
                }
            }
            good_sweeps = if tidy || outage { 0 } else { good_sweeps + 1 };
        }
    }

    /// Forgets the others.
    fn open_consumers(&self) -> Vec<Arc<RedisConsumer>> {
        let mut consumers = self.consumers.lock();
        let open: Vec<_> = consumers.iter().filter_map(Weak::upgrade).filter(|open| !open.is_closed()).collect();
        *consumers = open.iter().map(Arc::downgrade).collect();
        open
    }
}
