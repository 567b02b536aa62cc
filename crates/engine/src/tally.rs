//! What a sidecar that runs to completion has done, across its subscriptions.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

pub struct Tally {
    /// The most messages to take in all.
    quota: Option<u64>,
    counts: Mutex<Counts>,
}

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub in_hand: u64,
    pub ended: u64,
    pub dead_letters: u64,
    /// When a message was last published, or left our hands.
    pub last_active: Instant,
}

/// A message's share of the quota. Dropped without an ending, it is free for another.
pub struct Share(Arc<Tally>);

impl Tally {
    pub fn new(quota: Option<u64>) -> Self {
        Self {
            quota,
            counts: Mutex::new(Counts { in_hand: 0, ended: 0, dead_letters: 0, last_active: Instant::now() }),
        }
    }

    pub fn counts(&self) -> Counts {
        *self.counts.lock()
    }

    pub fn is_complete(&self) -> bool {
        self.quota.is_some_and(|quota| self.counts().ended >= quota)
    }

    pub(crate) fn room(&self) -> usize {
        let Counts { in_hand, ended, .. } = self.counts();
        self.quota.map_or(usize::MAX, |quota| quota.saturating_sub(in_hand + ended) as usize)
    }

    pub(crate) fn take(self: &Arc<Self>) -> Option<Share> {
        (self.room() > 0).then(|| {
            self.counts.lock().in_hand += 1;
            Share(self.clone())
        })
    }

    pub(crate) fn end(&self, as_dead_letter: bool) {
        let mut counts = self.counts.lock();
        counts.ended += 1;
        counts.dead_letters += u64::from(as_dead_letter);
    }

    pub(crate) fn touch(&self) {
        self.counts.lock().last_active = Instant::now();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.counts.lock().in_hand -= 1;
        self.0.touch();
    }
}
