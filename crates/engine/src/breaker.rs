//! A Resiliency circuit breaker.

use std::time::Duration;

use parking_lot::Mutex;
use pillion_config::{BreakerCounts, BreakerPolicy};
use tokio::time::Instant;

use crate::metrics::PolicyMeter;

/// How soon to ask again while the trial calls of a half-open breaker are running.
const TRIAL_WAIT: Duration = Duration::from_millis(250);

pub struct Breaker {
    policy: BreakerPolicy,
    meter: PolicyMeter,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    since: Instant,
    /// Results of calls that began in an earlier period say nothing about this one.
    period: u64,
    counts: BreakerCounts,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Closed,
    Open,
    HalfOpen,
}

/// Leave to make one call. Dropped unrecorded, it counts for nothing.
pub struct Pass<'a> {
    breaker: &'a Breaker,
    period: Option<u64>,
}

impl Breaker {
    pub fn new(policy: BreakerPolicy, meter: PolicyMeter) -> Self {
        meter.breaker_is("closed");
        let state = State { phase: Phase::Closed, since: Instant::now(), period: 0, counts: BreakerCounts::default() };
        Self { policy, meter, state: Mutex::new(state) }
    }

    /// The error is how long to wait before asking again.
    pub fn admit(&self) -> Result<Pass<'_>, Duration> {
        let mut state = self.state.lock();
        let age = state.since.elapsed();
        match state.phase {
            Phase::Open if age < self.policy.timeout => return Err(self.policy.timeout - age),
            Phase::Open => self.enter(&mut state, Phase::HalfOpen),
            Phase::HalfOpen if state.counts.requests >= self.policy.max_requests.into() => return Err(TRIAL_WAIT),
            Phase::Closed if self.policy.interval.is_some_and(|interval| age >= interval) => {
                self.enter(&mut state, Phase::Closed);
            }
            Phase::Closed | Phase::HalfOpen => {}
        }
        state.counts.requests += 1;
        Ok(Pass { breaker: self, period: Some(state.period) })
    }

    fn enter(&self, state: &mut State, phase: Phase) {
        if phase != state.phase {
            let name = match phase {
                Phase::Closed => "closed",
                Phase::Open => "open",
                Phase::HalfOpen => "half-open",
            };
            tracing::warn!("circuit breaker {:?} is now {name}", self.policy.name);
            self.meter.breaker_is(name);
            self.meter.activated("circuitbreaker", name);
        }
        *state = State { phase, since: Instant::now(), period: state.period + 1, counts: BreakerCounts::default() };
    }
}

impl Pass<'_> {
    pub fn record(mut self, succeeded: bool) {
        let Breaker { policy, state, .. } = self.breaker;
        let mut state = state.lock();
        if self.period.take() != Some(state.period) {
            return;
        }
        let (trial, counts) = (state.phase == Phase::HalfOpen, &mut state.counts);
        if succeeded {
            counts.total_successes += 1;
            counts.consecutive_successes += 1;
            counts.consecutive_failures = 0;
            if trial && counts.consecutive_successes >= policy.max_requests.into() {
                self.breaker.enter(&mut state, Phase::Closed);
            }
        } else {
            counts.total_failures += 1;
            counts.consecutive_failures += 1;
            counts.consecutive_successes = 0;
            if trial || policy.trip.is_met(counts) {
                self.breaker.enter(&mut state, Phase::Open);
            }
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let Some(period) = self.period else { return };
        let mut state = self.breaker.state.lock();
        if period == state.period {
            state.counts.requests -= 1;
        }
    }
}
