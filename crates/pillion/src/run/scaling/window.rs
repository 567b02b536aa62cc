//! From the work that there is to the replicas that should run.

use pillion_config::Scale;
use tokio::time::Instant;

/// A replica starts as soon as it is needed, and stays for the cooldown after it last was.
pub struct Window {
    scale: Scale,
    /// When the first replica was last needed, then the second, and so on.
    needed_at: Vec<Instant>,
}

impl Window {
    pub fn new(scale: Scale) -> Self {
        Self { scale, needed_at: Vec::new() }
    }

    pub fn needed_for(&self, messages: u64) -> usize {
        messages.div_ceil(self.scale.message_count.into()).min(self.scale.max_replicas.into()) as usize
    }

    pub fn wanted(&mut self, needed: usize, now: Instant) -> usize {
        self.needed_at.retain(|last| now - *last < self.scale.cooldown_period);
        self.needed_at.splice(..needed.min(self.needed_at.len()), vec![now; needed]);
        self.needed_at.len().max(self.scale.min_replicas as usize)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn replicas_come_at_once_and_go_after_the_cooldown() {
        let scale =
            Scale { min_replicas: 0, max_replicas: 10, message_count: 30, cooldown_period: Duration::from_secs(10) };
        let (mut window, start) = (Window::new(scale), Instant::now());
        let mut at =
            |seconds, messages| window.wanted(window.needed_for(messages), start + Duration::from_secs(seconds));
        let course = [at(0, 0), at(1, 1), at(2, 150), at(5, 31), at(11, 0), at(12, 0), at(15, 0), at(16, 9999)];
        assert_eq!(course, [0, 1, 5, 5, 5, 2, 0, 10]);
    }
}
