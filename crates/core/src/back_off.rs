//! The `backOff*` options, which several of Dapr's components share.

use std::time::Duration;

use crate::{OptionReader, Pauses};

const MILLISECOND: Duration = Duration::from_millis(1);
/// More retries than this count as no limit.
const MOST_RETRIES: usize = 1_000_000;
const OPTIONS: [&str; 8] = [
    "backOffPolicy",
    "backOffDuration",
    "backOffInitialInterval",
    "backOffMultiplier",
    "backOffMaxInterval",
    "backOffRandomizationFactor",
    "backOffMaxElapsedTime",
    "backOffMaxRetries",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BackOff {
    /// `u32::MAX` means no limit, and `None` that the options do not say.
    pub retries: Option<u32>,
    pub pauses: Pauses,
}

impl BackOff {
    /// `None` if none of the options is written. The others then have Dapr's defaults.
    pub fn read(reader: &mut OptionReader) -> Option<Self> {
        OPTIONS.iter().find_map(|option| reader.text(option))?;
        let mut time = |name, millis: u32| reader.duration(name, MILLISECOND).unwrap_or(millis * MILLISECOND);
        let (constant, budget) = (time("backOffDuration", 5000), time("backOffMaxElapsedTime", 900_000));
        let (first, longest) = (time("backOffInitialInterval", 500), time("backOffMaxInterval", 60_000));
        let mut ratio = |name, least: f64, most: f64| {
            let expected = format!("a number from {least} to {most}");
            reader.parse(name, &expected, |text| text.parse().ok().filter(|ratio| (least..=most).contains(ratio)))
        };
        let factor = ratio("backOffMultiplier", 1.0, 30.0).unwrap_or(1.5);
        let jitter = ratio("backOffRandomizationFactor", 0.0, 1.0).unwrap_or(0.5);
        let counted = reader.number::<i64>("backOffMaxRetries", "a whole number, or -1 for no limit");
        let retries = counted.map(|count| count.try_into().unwrap_or(u32::MAX));
        if reader.choice("backOffPolicy", &["constant", "exponential"]) != Some("exponential") {
            let pauses = Pauses { first: constant, longest: constant, factor: 1.0, jitter: 0.0 };
            return Some(Self { retries, pauses });
        }
        let pauses = Pauses { first, longest, factor, jitter };
        Some(Self { retries: retries.into_iter().chain(retries_within(budget, pauses)).min(), pauses })
    }
}

/// Only pauses count against the budget, or a slow job would never be retried. A budget of 0 is no limit.
fn retries_within(budget: Duration, pauses: Pauses) -> Option<u32> {
    let (mut pause, mut spent) = (pauses.first.min(pauses.longest), Duration::ZERO);
    let retries = (0..MOST_RETRIES).take_while(|_| !budget.is_zero()).position(|_| {
        spent += pause;
        pause = pause.mul_f64(pauses.factor).min(pauses.longest);
        spent > budget
    });
    retries.map(|retries| retries as u32)
}
