//! Pillion's own keys in the metadata of a subscription or a component.

use std::time::Duration;

use pillion_core::{OptionReader, duration};

use crate::IdempotencyKey;

const MOST_CALLS_A_SECOND: u32 = 1_000_000;
const LONGEST: Duration = Duration::from_hours(24 * 366 * 10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub max_concurrency: Option<usize>,
    /// 0 means no limit.
    pub max_attempts: Option<u32>,
    pub expected_duration: Option<Duration>,
    /// `rateLimit`, as the time from the start of one call to the next.
    pub call_interval: Option<Duration>,
    pub idempotency_key: Option<IdempotencyKey>,
    pub idempotency_ttl: Option<Duration>,
    pub claim_store: Option<String>,
    pub unwrap: Option<bool>,
}

impl Settings {
    pub(crate) const RATE_LIMIT: &str = "rateLimit";
    pub(crate) const KEYS: &[&str] = &[
        "maxConcurrency",
        "maxAttempts",
        "expectedDuration",
        Self::RATE_LIMIT,
        "idempotencyKey",
        "idempotencyTTL",
        "claimStore",
        "unwrap",
    ];

    pub(crate) fn read(reader: &mut OptionReader) -> Self {
        const PERIOD: &str = "a duration with a unit of ms, s, m or h, such as 90s or 48h";
        let key = reader.text("idempotencyKey").map(IdempotencyKey::compile).transpose();
        Self {
            max_concurrency: reader.parse("maxConcurrency", "a whole number from 1 to 1000000", |text| {
                text.parse().ok().filter(|limit| (1..=1_000_000).contains(limit))
            }),
            max_attempts: reader.number("maxAttempts", "a whole number, or 0 for no limit"),
            expected_duration: reader.parse("expectedDuration", PERIOD, period),
            call_interval: reader.parse(
                Self::RATE_LIMIT,
                "calls in a period, such as 10/s, 60/m, 500/h, 1000/d or 5/10s",
                call_interval,
            ),
            idempotency_key: key.unwrap_or_else(|problem| {
                reader.refuse("idempotencyKey", format!("{problem}; write CEL such as event.data.jobId"));
                None
            }),
            idempotency_ttl: reader.parse("idempotencyTTL", PERIOD, period),
            claim_store: reader.text("claimStore").map(|name| name.trim().to_owned()),
            unwrap: reader.flag("unwrap"),
        }
    }

    /// These settings, with a component's `defaults` where none is written.
    pub fn or(&self, defaults: &Self) -> Self {
        Self {
            max_concurrency: self.max_concurrency.or(defaults.max_concurrency),
            max_attempts: self.max_attempts.or(defaults.max_attempts),
            expected_duration: self.expected_duration.or(defaults.expected_duration),
            call_interval: self.call_interval.or(defaults.call_interval),
            idempotency_key: self.idempotency_key.clone().or_else(|| defaults.idempotency_key.clone()),
            idempotency_ttl: self.idempotency_ttl.or(defaults.idempotency_ttl),
            claim_store: self.claim_store.clone().or_else(|| defaults.claim_store.clone()),
            unwrap: self.unwrap.or(defaults.unwrap),
        }
    }
}

fn period(text: &str) -> Option<Duration> {
    duration::parse(text).filter(|period| !period.is_zero() && *period <= LONGEST)
}

fn call_interval(text: &str) -> Option<Duration> {
    let (calls, unit) = text.split_once('/')?;
    let calls = calls.trim().parse().ok().filter(|calls| *calls > 0)?;
    let period = match &*unit.trim().to_lowercase() {
        "s" | "sec" | "second" => Duration::from_secs(1),
        "m" | "min" | "minute" => Duration::from_mins(1),
        "h" | "hour" => Duration::from_hours(1),
        "d" | "day" => Duration::from_hours(24),
        other => period(other)?,
    };
    Some(period / calls).filter(|interval| *interval >= Duration::from_secs(1) / MOST_CALLS_A_SECOND)
}
