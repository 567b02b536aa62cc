//! Timeouts, retries and circuit breakers, as the engine applies them.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::expression::Expression;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    pub timeout: Option<Duration>,
    pub retry: Option<RetryPolicy>,
    pub breaker: Option<BreakerPolicy>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RetryPolicy {
    pub name: String,
    pub pause: RetryPause,
    /// Retries after the first attempt; `None` means no limit.
    pub max_retries: Option<u32>,
    pub matching: Matching,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryPause {
    Constant(Duration),
    /// Times 1.5 at each retry, with jitter.
    Exponential {
        first: Duration,
        longest: Duration,
    },
}

/// The status codes that are worth a retry. By default, all are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matching {
    pub(super) http: Vec<RangeInclusive<u16>>,
    pub(super) grpc: Vec<RangeInclusive<u16>>,
}

impl Matching {
    pub fn http(&self, status: u16) -> bool {
        includes(&self.http, status)
    }

    pub fn grpc(&self, code: u16) -> bool {
        includes(&self.grpc, code)
    }
}

fn includes(ranges: &[RangeInclusive<u16>], code: u16) -> bool {
    ranges.is_empty() || ranges.iter().any(|range| range.contains(&code))
}

#[derive(Clone, Debug, PartialEq)]
pub struct BreakerPolicy {
    pub name: String,
    pub trip: Trip,
    /// How long it stays open.
    pub timeout: Duration,
    /// Calls let through while half-open; at least 1.
    pub max_requests: u32,
    /// How often the counts reset while closed.
    pub interval: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BreakerCounts {
    pub requests: u64,
    pub total_successes: u64,
    pub total_failures: u64,
    pub consecutive_successes: u64,
    pub consecutive_failures: u64,
}

/// When a breaker opens.
#[derive(Clone, Debug, PartialEq)]
pub struct Trip(Condition);

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    FailuresInARow(u64),
    Written(Expression),
}

/// Dapr's default, `consecutiveFailures > 5`.
impl Default for Trip {
    fn default() -> Self {
        Self::after_failures_in_a_row(6)
    }
}

impl Trip {
    pub(super) const VARIABLES: [&str; 5] =
        ["requests", "totalSuccesses", "totalFailures", "consecutiveSuccesses", "consecutiveFailures"];

    pub fn after_failures_in_a_row(failures: u64) -> Self {
        Self(Condition::FailuresInARow(failures))
    }

    /// The error completes "the expression ...".
    pub(super) fn compile(source: &str) -> Result<Self, String> {
        let expression = Expression::compile(source)?;
        if let Some(name) = expression.unknown_variable(&Self::VARIABLES) {
            return Err(format!("uses the unknown name {name:?}"));
        }
        // Counts that differ, so that only a mistake of types can fail.
        evaluate(&expression, [1009, 701, 308, 7, 53])?;
        Ok(Self(Condition::Written(expression)))
    }

    pub fn is_met(&self, counts: &BreakerCounts) -> bool {
        let BreakerCounts { requests, total_successes, total_failures, consecutive_successes, consecutive_failures } =
            *counts;
        match &self.0 {
            Condition::FailuresInARow(failures) => consecutive_failures >= *failures,
            Condition::Written(expression) => {
                let counts = [requests, total_successes, total_failures, consecutive_successes, consecutive_failures];
                evaluate(expression, counts).unwrap_or(false)
            }
        }
    }
}

fn evaluate(expression: &Expression, counts: [u64; 5]) -> Result<bool, String> {
    let values = counts.map(|count| cel::Value::Int(count.try_into().unwrap_or(i64::MAX)));
    expression.test(Trip::VARIABLES.into_iter().zip(values))
}
