use std::time::Duration;

use pillion_config::RetryPause;
use pillion_core::Pauses;

/// Growing pauses between tries, spread out so that what failed together does not return together.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    factor: f64,
    jitter: f64,
}

impl Backoff {
    /// Between attempts at a message, where the user wrote no policy.
    pub(crate) const DELIVERY: Self = Self::doubling(Duration::from_secs(1), Duration::from_secs(300));
    /// Between tries at a broker or an app that does not answer. It stays well under any lease.
    pub const RECONNECT: Self = Self::doubling(Duration::from_millis(50), Duration::from_secs(1));

    pub const fn doubling(first: Duration, longest: Duration) -> Self {
        Self { first, longest, factor: 2.0, jitter: 0.2 }
    }

    /// The pause after this many failures in a row, from 1.
    pub fn after(&self, failures: u32) -> Duration {
        let growth = self.factor.powi(failures.saturating_sub(1).min(200) as i32);
        let pause = (self.first.as_secs_f64() * growth).min(self.longest.as_secs_f64());
        Duration::from_secs_f64(pause * (1.0 + self.jitter * (2.0 * fastrand::f64() - 1.0)))
    }
}

impl From<RetryPause> for Backoff {
    fn from(pause: RetryPause) -> Self {
        match pause {
            RetryPause::Constant(pause) => Self { first: pause, longest: pause, factor: 1.0, jitter: 0.0 },
            RetryPause::Exponential { first, longest } => Self { first, longest, factor: 1.5, jitter: 0.5 },
        }
    }
}

impl From<Pauses> for Backoff {
    fn from(Pauses { first, longest, factor, jitter }: Pauses) -> Self {
        Self { first, longest, factor, jitter }
    }
}
