//! The component's own retry options, as attempts and pauses for the engine.

use pillion_core::{BackOff, OptionReader, Pauses};

/// The deliveries and the pauses that the written options ask for.
pub fn read(reader: &mut OptionReader) -> (Option<u32>, Option<Pauses>) {
    let back_off = BackOff::read(reader);
    // "No limit" is Kafka's default, and so does not hold a message back from a dead-letter topic.
    let limit = back_off.and_then(|it| it.retries).filter(|&retries| retries < u32::MAX);
    let retries = if reader.flag("consumeRetryEnabled") == Some(false) { Some(0) } else { limit };
    (retries.map(|retries| retries + 1), back_off.map(|it| it.pauses))
}

#[cfg(test)]
mod tests {
    use pillion_core::Options;

    use super::*;

    #[test]
    fn written_options_become_attempts_and_a_first_pause() {
        let exponential = ("backOffPolicy", "exponential");
        for (options, attempts, first) in [
            (&[][..], None, None),
            (&[("consumeRetryEnabled", "true")], None, None),
            (&[("consumeRetryEnabled", "false")], Some(1), None),
            (&[("backOffMaxRetries", "3")], Some(4), Some(5000)),
            (&[("backOffMaxRetries", "-1"), ("backOffDuration", "250")], None, Some(250)),
            (&[exponential, ("backOffMultiplier", "2"), ("backOffMaxElapsedTime", "4s")], Some(4), Some(500)),
            (&[exponential, ("backOffMaxElapsedTime", "0")], None, Some(500)),
        ] {
            let (deliveries, pauses) = read(&mut Options::from_iter(options.iter().copied()).reader());
            assert_eq!((deliveries, pauses.map(|it| it.first.as_millis())), (attempts, first), "{options:?}");
        }
    }
}
