//! De-duplication: a call runs under a claim on its message's key, and the claim outlives a call that succeeded.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_config::IdempotencyKey;
use pillion_core::{Acquired, BrokerError, Ledger};
use tokio::time::{Instant, sleep, timeout};

use super::Plan;
use super::attempt::{Outcome, deliver};
use crate::backoff::Backoff;
use crate::handler::{Answer, Call};

const LONGEST_LEASE: Duration = Duration::from_secs(10);
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
/// How long the subscription waits after the store has failed.
const STORE_PAUSE: Duration = Duration::from_secs(1);
/// How long a drain waits for a store that does not take the news that work is done.
const LAST_RECORD: Duration = Duration::from_secs(10);

pub struct Once {
    key: IdempotencyKey,
    ledger: Arc<dyn Ledger>,
    lease: Duration,
    remember: Duration,
}

struct Claim {
    index: usize,
    key: String,
    owner: String,
}

impl Once {
    /// A dead owner's claim must lapse within the broker's `recovery` time, or its message would come back and wait.
    pub fn new(key: IdempotencyKey, ledger: Arc<dyn Ledger>, remember: Duration, recovery: Option<Duration>) -> Self {
        let lease = recovery.map_or(LONGEST_LEASE, |time| time * 3 / 4).clamp(SHORTEST_LEASE, LONGEST_LEASE);
        Self { key, ledger, lease, remember }
    }

    /// Calls the app with those messages whose keys could be claimed. One outcome for each, in order.
    pub async fn deliver(&self, plan: &Plan, calls: Vec<Call<'_>>) -> Vec<Outcome> {
        let asked = Instant::now();
        let results = join_all(calls.iter().enumerate().map(|(index, call)| self.claim(plan, index, call))).await;
        // After a freeze or a slow answer, a claim may have passed to another.
        let is_stale = asked.elapsed() > self.lease / 2;
        let results = results.into_iter().map(|result| if is_stale { result.and(Err(Outcome::Twin)) } else { result });
        let (mut outcomes, mut claims, mut claimed) = (Vec::new(), Vec::new(), Vec::new());
        for (call, result) in calls.into_iter().zip(results) {
            outcomes.push(result.map_or_else(
                |outcome| outcome,
                |claim| {
                    claims.push(claim);
                    claimed.push(call);
                    Outcome::Answered(Answer::NotDelivered)
                },
            ));
        }
        if claims.is_empty() {
            return outcomes;
        }
        let answered = tokio::select! {
            biased;
            answered = deliver(plan, &mut claimed) => answered,
            never = self.renew(plan, &claims) => match never {},
        };
        join_all(claims.iter().zip(&answered).map(|(claim, outcome)| self.settle(plan, claim, outcome))).await;
        claims.iter().zip(answered).for_each(|(claim, outcome)| outcomes[claim.index] = outcome);
        outcomes
    }

    /// The error is the outcome of a message that the app is not to see now.
    async fn claim(&self, plan: &Plan, index: usize, call: &Call<'_>) -> Result<Claim, Outcome> {
        let key = self.key.of(&call.event, &call.message.metadata);
        let key = key.map_err(|problem| Outcome::NoKey(format!("idempotencyKey {problem}")))?;
        let claim = Claim { index, key: plan.ledger_key("once", &key), owner: call.id.to_string() };
        match self.ledger.acquire(&claim.key, &claim.owner, self.lease).await {
            Ok(Acquired::Ours) => Ok(claim),
            Ok(Acquired::Taken) => Err(Outcome::Twin),
            Ok(Acquired::Finished) => Err(Outcome::Duplicate),
            Err(error) => {
                tracing::error!("{plan} delivers nothing while its claim store is down: {error}");
                Err(Outcome::Barred(STORE_PAUSE))
            }
        }
    }

    async fn renew(&self, plan: &Plan, claims: &[Claim]) -> Infallible {
        let mut failures = 0;
        loop {
            sleep(if failures == 0 { self.lease / 3 } else { Backoff::RECONNECT.after(failures) }).await;
            let renewals =
                join_all(claims.iter().map(|Claim { key, owner, .. }| {
                    self.in_time(failures, self.ledger.acquire(key, owner, self.lease))
                }))
                .await;
            if renewals.iter().flatten().any(|renewal| *renewal != Acquired::Ours) {
                tracing::warn!(
                    "{plan} lost a claim, as after a freeze or an outage; its call goes on, and may have a twin"
                );
            }
            let error = renewals.into_iter().find_map(Result::err);
            error.iter().for_each(|error| tracing::error!("{plan} cannot renew a claim, and keeps trying: {error}"));
            failures = error.map_or(0, |_| failures + 1);
        }
    }

    /// A request that hangs, as on a dead connection, is given up while there is time for another. A store that is
    /// merely slow gets longer each time.
    async fn in_time<T>(
        &self,
        failures: u32,
        request: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<T, BrokerError> {
        let answer = timeout(self.lease / 4 * (failures.min(16) + 1), request).await;
        answer.unwrap_or_else(|_| Err(BrokerError::unavailable("the claim store does not answer")))
    }

    /// Success is recorded before the message is acknowledged. Anything else frees the key, so that a twin or a
    /// replayed dead letter gets its call.
    async fn settle(&self, plan: &Plan, Claim { key, owner, .. }: &Claim, outcome: &Outcome) {
        if *outcome != Outcome::Answered(Answer::Success) {
            let _lapses_by_itself = self.ledger.release(key, owner).await;
            return;
        }
        let (start, mut failures) = (Instant::now(), 0);
        while let Err(error) = self.in_time(failures, self.ledger.finish(key, owner, self.remember)).await {
            if plan.shared.stopping.is_cancelled() && start.elapsed() > LAST_RECORD {
                return tracing::error!(
                    "{plan} stops without recording finished work, so a twin would be called: {error}"
                );
            }
            tracing::error!("{plan} cannot record finished work, and keeps trying: {error}");
            failures += 1;
            sleep(Backoff::RECONNECT.after(failures)).await;
        }
    }
}
