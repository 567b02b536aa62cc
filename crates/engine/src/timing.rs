//! When a published message may be delivered, and until when: `deliverAfter`, `deliverAt` and its TTL.

use std::time::Duration;

use jiff::Timestamp;
use pillion_core::{DELIVER_AT, Metadata, duration};

const DELIVER_AFTER: &str = "deliverAfter";
const SECOND: Duration = Duration::from_secs(1);

/// Leaves a delay in `metadata` in the one form that drivers read, and returns its end.
pub fn schedule(metadata: &mut Metadata) -> Result<Option<Timestamp>, String> {
    let time = match (find(metadata, &[DELIVER_AFTER]), find(metadata, &[DELIVER_AT])) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(format!("give {DELIVER_AFTER} or {DELIVER_AT}, not both")),
        (Some((_, after)), None) => duration::parse_or_count(after.trim(), SECOND)
            .and_then(|delay| Timestamp::now().checked_add(delay).ok())
            .ok_or("deliverAfter must be a duration such as 90s or 2h")?,
        // In a URL's query, the `+` of an offset arrives as a space.
        (None, Some((_, at))) => (at.trim().parse().or_else(|_| at.trim().replace(' ', "+").parse()))
            .map_err(|_| "deliverAt must be an RFC 3339 time with an offset, such as 2030-01-31T09:00:00Z")?,
    };
    metadata.retain(|key, _| !key.eq_ignore_ascii_case(DELIVER_AFTER) && !key.eq_ignore_ascii_case(DELIVER_AT));
    metadata.insert(DELIVER_AT.into(), time.to_string());
    Ok(Some(time))
}

/// A delayed message's TTL counts from when it falls `due`.
pub fn expiration(metadata: &Metadata, due: Option<Timestamp>) -> Option<Timestamp> {
    let (key, value) = find(metadata, &["ttl", "ttlInSeconds"])?;
    let Some(ttl) = duration::parse_or_count(value.trim(), SECOND) else {
        tracing::warn!(
            "a message will not expire: its {key} is neither a duration such as 90s nor a number of seconds"
        );
        return None;
    };
    // The envelope holds whole seconds. Rounding down would end a message before its time.
    let rounding = if ttl.is_zero() { Duration::ZERO } else { SECOND - Duration::from_nanos(1) };
    due.max(Some(Timestamp::now()))?.checked_add(ttl + rounding).ok()
}

/// The first of these keys that is written, in any letter case.
fn find<'a>(metadata: &'a Metadata, keys: &[&str]) -> Option<(&'a String, &'a String)> {
    keys.iter()
        .find_map(|name| metadata.iter().find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty()))
}
