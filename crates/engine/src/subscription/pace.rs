//! How much a subscription may take beyond its free slots, and how little while its app keeps failing.

use std::time::Duration;

use tokio::time::Instant;

/// Messages are fetched ahead only if they can start within about this long.
pub const HORIZON: Duration = Duration::from_millis(100);
const MOST_AHEAD: usize = 1024;
const MOST_BYTES_AHEAD: usize = 4_000_000;
const MOST_BYTES_IN_A_FETCH: usize = 512 << 10;

/// After this many failed calls in a row, one new message is tried every [`TRIAL_PERIOD`].
const FAILING_STREAK: u32 = 16;
pub const TRIAL_PERIOD: Duration = Duration::from_secs(5);

pub struct Pace {
    period_start: Instant,
    /// Messages that quick calls finished in this [`HORIZON`] and in the one before it.
    finished: [usize; 2],
    /// The size of recent messages, leaning to the largest.
    message_size: usize,
    streak: u32,
    next_trial: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { period_start: now, finished: [0; 2], message_size: 1, streak: 0, next_trial: now }
    }

    pub fn fetched(&mut self, size: usize, now: Instant) {
        self.message_size = size.max(self.message_size - self.message_size / 64).max(1);
        self.next_trial = now + TRIAL_PERIOD;
    }

    pub fn finished(&mut self, messages: usize, took: Duration, now: Instant) {
        self.advance(now);
        if took < HORIZON {
            self.finished[0] += messages;
        }
    }

    pub fn ahead(&mut self, now: Instant) -> usize {
        self.advance(now);
        self.finished[0].max(self.finished[1]).min(MOST_AHEAD).min(MOST_BYTES_AHEAD / self.message_size)
    }

    /// A driver holds a whole fetch in its buffers, several times over, so large messages come a few at a time.
    pub fn most_in_a_fetch(&self) -> usize {
        (MOST_BYTES_IN_A_FETCH / self.message_size).max(4)
    }

    fn advance(&mut self, now: Instant) {
        let age = now - self.period_start;
        if age >= HORIZON {
            self.finished = [0, if age < 2 * HORIZON { self.finished[0] } else { 0 }];
            self.period_start = now;
        }
    }

    pub fn succeeded(&mut self) {
        self.streak = 0;
    }

    /// True for the failure that begins the trials.
    pub fn failed(&mut self, now: Instant) -> bool {
        self.streak = self.streak.saturating_add(1);
        if self.streak == FAILING_STREAK {
            self.next_trial = now + TRIAL_PERIOD;
        }
        self.streak == FAILING_STREAK
    }

    /// When the next message may be taken, while the app keeps failing.
    pub fn next_trial(&self) -> Option<Instant> {
        (self.streak >= FAILING_STREAK).then_some(self.next_trial)
    }
}
