//! How many events a stream may have unanswered. Several SDKs handle one event at a time, and what
//! they have not started only waits in their buffers, out of other replicas' reach. So a stream
//! starts at one, and widens while its answers come no later for having company.

use std::time::Duration;

use super::pace::HORIZON;

pub struct Widening {
    width: usize,
    sent: u64,
    latest_answered: u64,
    /// How long an event takes with nothing before it.
    alone: Option<Duration>,
    /// Lone answers to see before trying two again, and how many that will be after the next miss.
    wait: u32,
    next_wait: u32,
}

#[derive(Clone, Copy)]
pub struct Sent {
    number: u64,
    unanswered_before: usize,
}

impl Widening {
    pub fn new() -> Self {
        Self { width: 1, sent: 0, latest_answered: 0, alone: None, wait: 0, next_wait: 2 }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn send(&mut self, unanswered_before: usize) -> Sent {
        self.sent += 1;
        Sent { number: self.sent, unanswered_before }
    }

    pub fn answered(&mut self, sent: Sent, took: Duration) {
        // An event that a later one overtook held nothing up, however long it took.
        let overtaken = sent.number < self.latest_answered;
        self.latest_answered = self.latest_answered.max(sent.number);
        let filled_the_width = sent.unanswered_before + 1 >= self.width;

        if sent.unanswered_before == 0 {
            self.alone = Some(self.alone.map_or(took, |alone| (alone * 3 + took) / 4));
            self.wait = self.wait.saturating_sub(1);
            if self.width == 1 && (self.wait == 0 || took < HORIZON / 2) {
                self.width = 2;
            }
        } else if took < HORIZON || self.alone.is_some_and(|alone| took <= alone * 3 / 2) {
            self.width += usize::from(filled_the_width);
        } else if !overtaken && self.width > 1 {
            self.width -= 1;
            if self.width == 1 {
                (self.wait, self.next_wait) = (self.next_wait, (self.next_wait * 2).min(64));
            }
        }
    }
}
