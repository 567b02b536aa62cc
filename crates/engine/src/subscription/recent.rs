//! Messages that have just finished. A broker that missed the acknowledgement sends them again, and they need no call.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use pillion_core::{Message, Receipt};
use tokio::time::Instant;

/// A generation ends at this age or size, and is kept until the next one has ended.
const AGE: Duration = Duration::from_secs(30);
const SIZE: usize = 1024;

pub struct Recent {
    /// The body's hash guards against a broker that was wiped, and gives out old names again.
    generations: [HashMap<Receipt, u64>; 2],
    since: Instant,
    hasher: RandomState,
}

impl Recent {
    pub fn new(now: Instant) -> Self {
        Self { generations: Default::default(), since: now, hasher: RandomState::default() }
    }

    pub fn add(&mut self, receipt: Receipt, message: &Message, now: Instant) {
        self.age(now);
        self.generations[0].insert(receipt, self.hasher.hash_one(&message.body));
    }

    pub fn has(&mut self, receipt: Receipt, message: &Message, now: Instant) -> bool {
        self.age(now);
        let hash = self.generations.iter().find_map(|generation| generation.get(&receipt));
        hash.is_some_and(|hash| *hash == self.hasher.hash_one(&message.body))
    }

    fn age(&mut self, now: Instant) {
        let age = now - self.since;
        if age >= 2 * AGE {
            *self = Self::new(now);
        } else if age >= AGE || self.generations[0].len() >= SIZE {
            self.generations.swap(0, 1);
            self.generations[0].clear();
            self.since = now;
        }
    }
}
