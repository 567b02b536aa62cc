//! Pillion's own keys in the metadata of a subscription or a component.

use std::time::Duration;

use pillion_core::{OptionReader, duration};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub max_concurrency: Option<usize>,
    /// 0 means no limit.
    pub max_attempts: Option<u32>,
    pub expected_duration: Option<Duration>,
}

impl Settings {
    pub(crate) const KEYS: &[&str] = &["maxConcurrency", "maxAttempts", "expectedDuration"];
    /// Reserved, and reported so that nobody relies on one that does nothing.
    pub(crate) const UNSUPPORTED_KEYS: &[&str] =
        &["rateLimit", "idempotencyKey", "claimStore", "idempotencyTTL", "unwrap"];

    pub(crate) fn read(reader: &mut OptionReader) -> Self {
        Self {
            max_concurrency: reader.parse("maxConcurrency", "a whole number from 1 to 1000000", |text| {
                text.parse().ok().filter(|limit| (1..=1_000_000).contains(limit))
            }),
            max_attempts: reader.number("maxAttempts", "a whole number, or 0 for no limit"),
            expected_duration: reader.parse("expectedDuration", "a duration with a unit, such as 90s or 2h", |text| {
                duration::parse(text).filter(|duration| !duration.is_zero())
            }),
        }
    }

    /// The cause and remedy, if this entry asks for something that this version cannot do.
    pub(crate) fn unsupported(key: &str, value: &str) -> Option<(String, &'static str)> {
        let key = Self::UNSUPPORTED_KEYS.iter().find(|name| name.eq_ignore_ascii_case(key))?;
        let is_off = value.is_empty() || pillion_core::parse_flag(value) == Some(false);
        (!is_off).then(|| {
            (
                format!("this version of Pillion does not implement {key}"),
                "remove it; messages are delivered without it",
            )
        })
    }

    /// These settings, with a component's `defaults` where none is written.
    pub fn or(&self, defaults: &Self) -> Self {
        Self {
            max_concurrency: self.max_concurrency.or(defaults.max_concurrency),
            max_attempts: self.max_attempts.or(defaults.max_attempts),
            expected_duration: self.expected_duration.or(defaults.expected_duration),
        }
    }
}
