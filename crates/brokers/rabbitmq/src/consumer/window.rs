//! How many messages the broker may push. A consumer's prefetch is fixed when it starts, so the window changes only by
//! replacing the consumer, and only when it is too small to go on or too large to be fair.

use std::time::Duration;

use pillion_core::Credit;
use tokio::time::Instant;

/// Messages may be pushed beyond the credit if they can start within about this long.
const HORIZON: Duration = Duration::from_millis(100);

/// What the broker may push, and what we hold.
#[derive(Clone, Copy)]
pub struct Window {
    pub prefetch: usize,
    /// Unsettled messages of the present consumer.
    pub used: usize,
    /// Those of earlier consumers, whose places are not filled again.
    pub older: usize,
}

#[derive(Debug, PartialEq)]
pub enum Fit {
    Good,
    /// To be replaced if nothing happens soon. A full one may be about to get room, and replacing one that is too
    /// large while it delivers would put a quorum queue's messages out of order.
    Doubtful,
    TooSmall,
}

/// How fast messages are finished, while each finish is soon followed by a fetch.
pub struct Flow {
    period_start: Instant,
    /// In this [`HORIZON`], and in the one before.
    finished: [usize; 2],
    last_finish: Option<Instant>,
    steady_until: Instant,
}

impl Flow {
    pub fn new(now: Instant) -> Self {
        Self { period_start: now, finished: [0; 2], last_finish: None, steady_until: now }
    }

    pub fn finished(&mut self, count: usize, now: Instant) {
        let age = now - self.period_start;
        if age >= HORIZON {
            self.finished = [0, if age < 2 * HORIZON { self.finished[0] } else { 0 }];
            self.period_start = now;
        }
        self.finished[0] += count;
        self.last_finish = Some(now);
    }

    pub fn fetching(&mut self, now: Instant) {
        if self.last_finish.is_some_and(|last| now - last < HORIZON) {
            self.steady_until = now + 2 * HORIZON;
        }
    }

    pub fn is_steady(&self, now: Instant) -> bool {
        now < self.steady_until
    }

    /// Enough that a new consumer lasts for a [`HORIZON`] at least.
    pub fn prefetch_for(&self, credit: Credit, now: Instant) -> usize {
        let soon = if self.is_steady(now) { self.finished[0].max(self.finished[1]) } else { 0 };
        (credit.messages + soon).min(credit.window.max(credit.messages))
    }

    pub fn fit(&self, Window { prefetch, used, older }: Window, credit: Credit, now: Instant) -> Fit {
        let too_large =
            if self.is_steady(now) { prefetch > 2 * credit.window } else { prefetch + older > credit.window };
        match used < prefetch {
            true if !too_large => Fit::Good,
            false if prefetch + older < credit.window => Fit::TooSmall,
            _ => Fit::Doubtful,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_jobs_get_exactly_their_credit_and_quick_ones_a_window_that_lasts() {
        let (start, credit) = (Instant::now(), Credit { messages: 1, window: 10 });
        let mut flow = Flow::new(start);
        let fit = |flow: &Flow, prefetch, used, older| flow.fit(Window { prefetch, used, older }, credit, start);
        assert_eq!([fit(&flow, 10, 9, 0), fit(&flow, 10, 10, 0)], [Fit::Good, Fit::Doubtful]);
        assert_eq!([fit(&flow, 11, 9, 0), fit(&flow, 1, 1, 8)], [Fit::Doubtful, Fit::TooSmall]);
        assert_eq!(flow.prefetch_for(credit, start), 1);

        flow.finished(500, start);
        flow.fetching(start);
        assert_eq!([fit(&flow, 20, 9, 5), fit(&flow, 21, 9, 0)], [Fit::Good, Fit::Doubtful]);
        assert_eq!(flow.prefetch_for(credit, start), 10);
        assert_eq!(flow.prefetch_for(credit, start + 2 * HORIZON), 1);
    }
}
