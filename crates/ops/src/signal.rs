//! The number that workers are scaled by. The local autoscaler and the KEDA scaler both read it here.

use std::time::Duration;

use futures_util::future::try_join_all;
use pillion_core::{BrokerError, Queue};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::status::unfinished;
use crate::{Existing, Target, provision};

const PROVISION_EVERY: Duration = Duration::from_secs(5);

/// The work of one app: its subscriptions' waiting and running messages, replays included and dead letters not.
pub struct Signal {
    sources: Vec<Source>,
}

struct Source {
    target: Target,
    provisioned: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy)]
struct Demand {
    messages: u64,
    usable_replicas: Option<u64>,
}

impl Signal {
    pub fn of(targets: Vec<Target>) -> Self {
        Self { sources: targets.into_iter().map(|target| Source { target, provisioned: Mutex::default() }).collect() }
    }

    /// How often [`Self::read`] may be called.
    pub fn period(&self) -> Duration {
        let periods = self.sources.iter().filter_map(|source| Some(source.target.broker().ok()?.count_every()));
        periods.max().unwrap_or(Duration::from_secs(1))
    }

    /// Divided by `per_replica` and rounded up, this is the number of replicas that there is work for.
    /// Work that cannot be counted is an error, never zero.
    pub async fn read(&self, per_replica: u64) -> Result<u64, BrokerError> {
        if self.sources.is_empty() {
            return Err(BrokerError::rejected("no subscription of this app is known"));
        }
        Ok(total(&try_join_all(self.sources.iter().map(Source::demand)).await?, per_replica))
    }
}

impl Source {
    async fn demand(&self) -> Result<Demand, BrokerError> {
        let target = &self.target;
        let count = async {
            let broker = target.broker()?;
            let refusal = self.provide(broker.count_every()).await;
            let messages = unfinished(broker.backlog(&target.group, Queue::Live).await?);
            match refusal {
                Some(cause) if messages == 0 => Err(BrokerError::rejected(cause)),
                _ if messages == 0 => Ok(Demand { messages, usable_replicas: Some(0) }),
                _ => Ok(Demand { messages, usable_replicas: broker.usable_replicas(&target.group).await? }),
            }
        };
        count.await.map_err(|error| BrokerError { cause: format!("cannot count {}: {error}", target.name), ..error })
    }

    /// Most brokers discard what no subscription waits for, and its first replica would never be woken. It is done again
    /// now and then, as a queue can vanish: one that a daprd made goes with its last consumer. Returns why it never worked.
    async fn provide(&self, period: Duration) -> Option<String> {
        let mut last = self.provisioned.lock().await;
        if last.is_some_and(|last| last.elapsed() < PROVISION_EVERY.max(period * 20)) {
            return None;
        }
        let refusal = provision(&self.target, Existing::Keep).await.error.filter(|_| last.is_none());
        *last = refusal.is_none().then(Instant::now);
        refusal
    }
}

/// Every replica joins every subscription, so the widest one bounds the replicas.
fn total(demands: &[Demand], per_replica: u64) -> u64 {
    let room = |demand: &Demand| demand.usable_replicas.map_or(u64::MAX, |most| most.saturating_mul(per_replica));
    let sum = demands.iter().map(|demand| demand.messages.min(room(demand))).fold(0, u64::saturating_add);
    sum.min(demands.iter().map(room).max().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_cap_the_signal() {
        let of = |messages, usable_replicas| Demand { messages, usable_replicas };
        assert_eq!(total(&[of(150, None)], 30), 150);
        assert_eq!(total(&[of(150, Some(2))], 30), 60);
        assert_eq!(total(&[of(150, Some(2)), of(150, Some(3))], 30), 90);
        assert_eq!(total(&[of(150, Some(2)), of(5, None)], 30), 65);
        assert_eq!(total(&[of(0, Some(0)), of(7, Some(4))], 30), 7);
    }
}
