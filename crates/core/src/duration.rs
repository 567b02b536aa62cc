//! Durations as Dapr's files and flags write them, which is Go's notation: `1h30m`, `1.5s`, `250ms`.

use std::time::Duration;

/// Go's own limit, about 292 years. Adding it to a clock cannot overflow.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

/// `None` for anything else, negative durations included.
pub fn parse(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let mut total = Duration::ZERO;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let seconds = match unit.to_ascii_lowercase().as_str() {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        total = total.checked_add(Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?)?;
        if tail.is_empty() {
            return (total <= LONGEST).then_some(total);
        }
        rest = tail;
    }
}

/// As [`parse`], and a bare whole number counts `unit`s.
pub fn parse_or_count(text: &str, unit: Duration) -> Option<Duration> {
    match text.parse() {
        Ok(count) => unit.checked_mul(count).filter(|total| *total <= LONGEST),
        Err(_) => parse(text),
    }
}

/// Writes a duration as Go does, to the millisecond.
pub fn format(duration: Duration) -> String {
    let millis = duration.as_millis();
    let (hours, minutes, seconds) = (millis / 3_600_000, millis / 60_000 % 60, (millis % 60_000) as f64 / 1000.0);
    match millis {
        1..1000 => format!("{millis}ms"),
        0 | 1000..60_000 => format!("{seconds}s"),
        60_000..3_600_000 => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_go_notation() {
        for (text, millis) in [("0s", 0), ("250ms", 250), ("1.5s", 1500), ("5m0s", 300_000), ("1h30m0s", 5_400_000)] {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)), "{text}");
            assert_eq!(format(Duration::from_millis(millis)), text);
        }
        assert_eq!(parse_or_count("90", Duration::from_secs(1)), parse("1m30s"));
    }

    #[test]
    fn refuses_everything_else() {
        for text in ["", "5", "s", "-1s", "1d", "1s5", "1..2s", "1 s", "99999999999h"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
