//! A publish that waits for its turn has no more time in all than one that does not.

use std::time::Duration;

use pillion_core::{BrokerError, duration};
use tokio::time::{Instant, timeout};

use crate::publish::PATIENCE;
use crate::{Publisher, Trouble};

impl Publisher<'_> {
    /// Gives `step` what is left of the publish's timeout, or all the time it takes where a retry policy decides.
    pub async fn in_time<T>(
        &self,
        topic: &str,
        spent: Duration,
        step: impl Future<Output = T>,
    ) -> Result<T, BrokerError> {
        let policies = &self.component.spec.outbound;
        if policies.retry.is_some() {
            return Ok(step.await);
        }
        let (patience, start) = (policies.timeout.unwrap_or(PATIENCE), Instant::now());
        timeout(patience.saturating_sub(spent), step).await.map_err(|_| {
            let limit = duration::format(patience);
            let cause = format!("the broker did not confirm it and those before it within {limit}");
            self.turn_away(topic, spent + start.elapsed(), BrokerError::unavailable(cause))
        })
    }

    /// Accounts for a publish that failed without the broker's answer.
    pub fn turn_away(&self, topic: &str, spent: Duration, error: BrokerError) -> BrokerError {
        let pubsub = &self.component.spec.name;
        self.shared.metrics.egress.record([pubsub, topic, "false"], spent);
        let cause = format_args!("a publish to topic {topic:?} of pub/sub {pubsub:?} is turned away: {error}");
        self.shared.problems.raise(Trouble::PublishFailed, &[pubsub, topic], cause);
        error
    }
}
