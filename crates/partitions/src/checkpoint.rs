//! How far a group has come in one partition.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use rangemap::RangeSet;

/// Names the format of a note. After it comes base64 of LEB128 numbers: the position, a count of failing
/// messages, each as its distance from the position and its failures, and then the lengths of unfinished
/// and finished runs in turn.
const PREFIX: &str = "pillion:1:";
/// Keeps a note within the 4,096 bytes that Kafka allows by default.
const MOST_BYTES: usize = 3000;
const MOST_FAILING: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// Offsets that hold no record count as finished.
    finished: RangeSet<u64>,
    failures: BTreeMap<u64, u32>,
}

impl Checkpoint {
    pub fn at(position: u64) -> Self {
        let mut checkpoint = Self::default();
        checkpoint.finish(0..position);
        checkpoint
    }

    /// A note that another program wrote, or that belongs to another position, adds nothing.
    pub fn read(position: u64, note: &str) -> Self {
        Self::decode(position, note).unwrap_or_else(|| Self::at(position))
    }

    pub fn is_our_note(note: &str) -> bool {
        note.starts_with(PREFIX)
    }

    /// The first unfinished offset.
    pub fn position(&self) -> u64 {
        self.finished.get(&0).map_or(0, |prefix| prefix.end)
    }

    pub fn is_finished(&self, offset: u64) -> bool {
        self.finished.contains(&offset)
    }

    /// The runs of unfinished offsets within `log`.
    pub fn unfinished(&self, log: Range<u64>) -> Vec<Range<u64>> {
        if log.is_empty() { Vec::new() } else { self.finished.gaps(&log).collect() }
    }

    /// Adds what `other` knows.
    pub fn merge(&mut self, other: &Self) {
        self.finished.extend(other.finished.iter().cloned());
        for (&offset, &failures) in &other.failures {
            self.note_failures(offset, failures);
        }
        self.failures.retain(|offset, _| !self.finished.contains(offset));
    }

    /// What the position does not say. The furthest runs are left out if there is no room, and are then repeated.
    pub fn note(&self) -> String {
        let (position, mut bytes) = (self.position(), Vec::new());
        let failing = self.failures.range(position..).take(MOST_FAILING);
        push_pair(&mut bytes, position, failing.clone().count() as u64);
        failing.for_each(|(offset, &failures)| push_pair(&mut bytes, offset - position, failures.into()));
        let mut end = position;
        for run in self.finished.iter().filter(|run| run.start > position) {
            if bytes.len() > MOST_BYTES {
                break;
            }
            push_pair(&mut bytes, run.start - end, run.end - run.start);
            end = run.end;
        }
        format!("{PREFIX}{}", BASE64_STANDARD_NO_PAD.encode(bytes))
    }

    fn decode(position: u64, note: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD_NO_PAD.decode(note.strip_prefix(PREFIX)?).ok()?;
        let (mut bytes, mut checkpoint) = (bytes.into_iter(), Self::at(position));
        let (_, failing) = take_pair(&mut bytes).filter(|(written_at, _)| *written_at == position)?;
        for _ in 0..failing {
            let (distance, failures) = take_pair(&mut bytes)?;
            checkpoint.note_failures(position.checked_add(distance)?, failures.try_into().ok()?);
        }
        let mut end = position;
        while let Some((unfinished, finished)) = take_pair(&mut bytes) {
            let start = end.checked_add(unfinished)?;
            end = start.checked_add(finished)?;
            checkpoint.finish(start..end);
        }
        Some(checkpoint)
    }

    pub(crate) fn finish(&mut self, offsets: Range<u64>) {
        if !offsets.is_empty() {
            self.failures.extract_if(offsets.clone(), |_, _| true).for_each(drop);
            self.finished.insert(offsets);
        }
    }

    pub(crate) fn failures(&self, offset: u64) -> u32 {
        self.failures.get(&offset).copied().unwrap_or(0)
    }

    pub(crate) fn note_failures(&mut self, offset: u64, failures: u32) {
        if failures > self.failures(offset) {
            self.failures.insert(offset, failures);
        }
    }
}

fn push_pair(bytes: &mut Vec<u8>, first: u64, second: u64) {
    for mut number in [first, second] {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
}

fn take_pair(bytes: &mut impl Iterator<Item = u8>) -> Option<(u64, u64)> {
    let mut take = || {
        let mut number = 0;
        for (shift, byte) in (0..64).step_by(7).zip(&mut *bytes) {
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    };
    Some((take()?, take()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_carries_finished_runs_and_failures() {
        let mut checkpoint = Checkpoint::at(300);
        checkpoint.finish(301..1_000_000);
        checkpoint.finish(1_000_002..1_000_003);
        checkpoint.note_failures(300, 7);
        assert_eq!(checkpoint.position(), 300);
        assert_eq!(Checkpoint::read(300, &checkpoint.note()), checkpoint);
        assert_eq!(checkpoint.unfinished(0..1_000_004), [300..301, 1_000_000..1_000_002, 1_000_003..1_000_004]);
    }

    #[test]
    fn a_foreign_or_stale_note_is_ignored() {
        let mut checkpoint = Checkpoint::at(3);
        checkpoint.finish(5..9);
        for note in ["", "theirs", "pillion:1:!", "pillion:1:////////////////", "pillion:2:AAA", &checkpoint.note()] {
            assert_eq!(Checkpoint::read(2, note), Checkpoint::at(2), "{note}");
        }
    }

    #[test]
    fn a_full_note_fits_and_calls_nothing_finished_that_is_not() {
        let mut checkpoint = Checkpoint::default();
        for offset in (0..20_000).step_by(2) {
            checkpoint.finish(offset + 1..offset + 2);
            checkpoint.note_failures(offset, u32::MAX);
        }
        assert!(checkpoint.note().len() <= 4096);
        let read = Checkpoint::read(0, &checkpoint.note());
        assert!(read.is_finished(1999));
        assert!((0..20_000).step_by(2).all(|offset| !read.is_finished(offset)));
    }
}
