//! Numbered JSON payloads that can be verified without being parsed.
//!
//! They are compact and their keys are in alphabetical order, so they stay the same bytes through a
//! sidecar that parses and rewrites them. The number is at both ends, so a splice of two is noticed.

use std::io::Write;

use anyhow::{Result, bail};
use memchr::memmem::Finder;

use super::scenario::{APP_ID, PUBSUB};

/// Sent until the first delivery. Any number of them may be lost or arrive.
pub const PROBE: &[u8] = br#"{"kind":"bench","probe":true}"#;

const START: &[u8] = br#"{"job":""#;
const END: &[u8] = br#""}"#;
pub const DIGITS: usize = 10;

pub struct Payloads {
    /// Everything between the two numbers.
    middle: Vec<u8>,
    start: Finder<'static>,
}

impl Payloads {
    pub fn new(size: usize) -> Self {
        let (before, after) = (br#"","kind":"bench","text":""#, br#"","trailer":""#);
        let fixed = START.len() + before.len() + after.len() + END.len() + 2 * DIGITS;
        let text = b"the quick brown fox jumps over the lazy dog ".iter().cycle().take(size - fixed);
        Self { middle: before.iter().chain(text).chain(after).copied().collect(), start: Finder::new(START) }
    }

    pub fn write(&self, number: usize, out: &mut Vec<u8>) {
        let mut digits = [0; DIGITS];
        let _ = write!(&mut digits[..], "{number:0DIGITS$}");
        for part in [START, &digits, &self.middle, &digits, END] {
            out.extend_from_slice(part);
        }
    }

    /// A payload in its envelope, cut where its number goes.
    pub fn envelope_parts(&self, topic: &str) -> [String; 3] {
        let text = String::from_utf8_lossy;
        let attributes = format!(
            r#""datacontenttype":"application/json","id":"5929aaac-a5e2-4ca1-859c-edfe73f11565","pubsubname":"{PUBSUB}","source":"{APP_ID}","specversion":"1.0","time":"2025-01-01T00:00:00Z","topic":"{topic}","traceid":"","traceparent":"","tracestate":"","type":"com.dapr.event.sent""#
        );
        [format!(r#"{{"data":{}"#, text(START)), text(&self.middle).into(), format!("{},{attributes}}}", text(END))]
    }

    /// The number of the next payload in `body`, and what follows that payload.
    pub fn find<'a>(&self, body: &'a [u8]) -> Result<Option<(usize, &'a [u8])>> {
        let Some(at) = self.start.find(body) else { return Ok(None) };
        let intact = body[at + START.len()..].split_at_checked(DIGITS).and_then(|(digits, rest)| {
            let rest = rest.strip_prefix(&self.middle[..])?.strip_prefix(digits)?.strip_prefix(END)?;
            Some((str::from_utf8(digits).ok()?.parse().ok()?, rest))
        });
        if intact.is_none() {
            bail!("a payload was changed: {}", excerpt(&body[at..]));
        }
        Ok(intact)
    }
}

pub fn excerpt(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(300)].escape_ascii().to_string()
}
