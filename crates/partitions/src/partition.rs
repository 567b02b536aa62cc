//! One partition's unfinished messages in this replica.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pillion_core::{Delivery, Lanes, Loan, Message};
use tokio::time::Instant;

use crate::lanes::{LaneId, LaneSet};
use crate::{Checkpoint, Place};

/// How far to read past messages that wait for their key, in search of one that can start.
const MOST_QUEUED: usize = 1000;
const MOST_QUEUED_BYTES: usize = 4_000_000;

/// A message as the log has it.
pub struct Record {
    pub offset: u64,
    /// In milliseconds.
    pub timestamp: i64,
    /// From [`Self::digest`].
    pub key: Option<u64>,
    pub message: Message,
}

impl Record {
    /// Keys with the same digest share a lane, which costs speed and never order.
    pub fn digest(key: &[u8]) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Queued,
    /// Fetched at this time, and perhaps about to start.
    Lent(Instant),
    Running {
        call: Place,
        since: Instant,
    },
    /// With the engine, between two attempts.
    Resting,
    /// Running in the replica that had the partition before.
    Elsewhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    Ours,
    /// Nothing new starts, but checkpoints can still be stored.
    Leaving,
    Gone,
}

struct Entry {
    stamp: u32,
    lane: LaneId,
    state: State,
    message: Message,
}

pub struct Partition {
    id: u32,
    lanes: Lanes,
    pub tenure: Tenure,
    pub checkpoint: Checkpoint,
    /// What the broker is known to have.
    pub stored: Checkpoint,
    /// The offset after the last one read.
    read: u64,
    entries: BTreeMap<u64, Entry>,
    order: LaneSet,
    queued: usize,
    queued_bytes: usize,
    /// What earlier owners have claimed, and whether it is finished.
    foreign: BTreeMap<Place, bool>,
}

impl Partition {
    pub fn new(id: u32, lanes: Lanes) -> Self {
        Self {
            id,
            lanes,
            tenure: Tenure::Gone,
            checkpoint: Checkpoint::default(),
            stored: Checkpoint::default(),
            read: 0,
            entries: BTreeMap::new(),
            order: LaneSet::new(lanes.per_call),
            queued: 0,
            queued_bytes: 0,
            foreign: BTreeMap::new(),
        }
    }

    /// Returns the offset to read from.
    pub fn resume(&mut self, stored: &Checkpoint) -> u64 {
        self.checkpoint.merge(stored);
        self.stored = stored.clone();
        self.read = self.checkpoint.position();
        let finished: Vec<_> = self.places().filter(|(place, _)| stored.is_finished(place.offset)).collect();
        finished.into_iter().for_each(|(place, _)| self.remove(place));
        self.read
    }

    pub fn has_changed(&self) -> bool {
        self.checkpoint != self.stored
    }

    pub fn wants_records(&self, window: u64) -> bool {
        let most = if self.lanes.by_key { MOST_QUEUED } else { 1 };
        self.order.next().is_none()
            && self.queued < most
            && self.queued_bytes < MOST_QUEUED_BYTES
            && self.read < self.checkpoint.position().saturating_add(window)
    }

    pub fn add(&mut self, Record { offset, timestamp, key, message }: Record) {
        let place = Place { partition: self.id, offset, stamp: timestamp as u32 };
        if offset < self.read || self.entries.get(&offset).is_some_and(|entry| entry.stamp != place.stamp) {
            // The log was cut short or replaced, so what we knew of it is void.
            *self = Self {
                tenure: self.tenure,
                stored: std::mem::take(&mut self.stored),
                ..Self::new(self.id, self.lanes)
            };
        }
        self.skip_to(offset);
        self.read = offset + 1;
        if self.checkpoint.is_finished(offset) || self.entries.contains_key(&offset) {
            return;
        }
        let lane = if self.lanes.by_key { key.map_or(LaneId::Alone(offset), LaneId::Key) } else { LaneId::Partition };
        self.entries.insert(offset, Entry { stamp: place.stamp, lane, state: State::Resting, message });
        self.queue(place);
    }

    /// There is no record before `offset` that has not been read.
    pub fn skip_to(&mut self, offset: u64) {
        if offset > self.read {
            self.checkpoint.finish(self.read..offset);
            self.read = offset;
        }
    }

    pub fn lend(&mut self, now: Instant) -> Option<Delivery> {
        let offset = self.order.next()?;
        let entry = &self.entries[&offset];
        let (place, message) = (Place { partition: self.id, offset, stamp: entry.stamp }, entry.message.clone());
        self.set_state(place, State::Lent(now));
        Some(Delivery { loan: Loan { receipt: place.into(), failures: self.checkpoint.failures(offset) }, message })
    }

    /// A message may start only as the first of its lane, or in one call with the one before it.
    pub fn start(&mut self, place: Place, call: Place, since: Instant) -> bool {
        let Some(entry) = self.entry(place).filter(|entry| entry.state.is_with_engine()) else { return false };
        let in_turn = self.order.before(entry.lane, place.offset).is_none_or(
            |before| matches!(self.entries[&before].state, State::Running { call: other, .. } if other == call),
        );
        // What comes before it is not known until the log has been read this far again.
        let is_next = in_turn && place.offset < self.read;
        // While it rested here, its partition may have been with a replica that is still at it.
        let starts = is_next && self.tenure == Tenure::Ours && !self.foreign.contains_key(&place);
        if starts {
            self.set_state(place, State::Running { call, since })
        } else {
            self.take_back(place, 0)
        }
        starts
    }

    pub fn rest(&mut self, place: Place, failures: u32) {
        if self.state(place).is_some_and(State::is_with_engine) {
            self.checkpoint.note_failures(place.offset, failures);
            self.set_state(place, State::Resting);
        }
    }

    pub fn take_back(&mut self, place: Place, failures: u32) {
        self.rest(place, failures);
        let will_be_read = self.tenure == Tenure::Gone || place.offset >= self.read;
        match self.state(place) {
            Some(State::Resting) if will_be_read => self.remove(place),
            Some(State::Resting) => self.queue(place),
            _ => {}
        }
    }

    /// False if that was known, or if the offset now holds another record.
    pub fn finish(&mut self, place: Place) -> bool {
        let known = self.entry(place).is_some() || self.tenure == Tenure::Gone;
        if !known && place.offset >= self.read {
            // It was given up and its partition came back. Only its record can show that it is the same message.
            self.foreign.insert(place, true);
        }
        self.remove(place);
        let is_news = known && !self.checkpoint.is_finished(place.offset);
        if is_news {
            self.checkpoint.finish(place.offset..place.offset + 1);
        }
        is_news
    }

    pub fn set_foreign(&mut self, foreign: BTreeMap<Place, bool>) {
        let before = std::mem::replace(&mut self.foreign, foreign);
        let touched: Vec<_> = before.into_keys().chain(self.foreign.keys().copied()).collect();
        touched.into_iter().for_each(|place| self.apply_claim(place));
    }

    pub fn state(&self, place: Place) -> Option<State> {
        self.entry(place).map(|entry| entry.state)
    }

    pub fn places(&self) -> impl Iterator<Item = (Place, State)> {
        let place = |offset, entry: &Entry| Place { partition: self.id, offset, stamp: entry.stamp };
        self.entries.iter().map(move |(&offset, entry)| (place(offset, entry), entry.state))
    }

    /// Lets go of the chosen messages, which stay unfinished.
    pub fn discard(&mut self, chosen: impl Fn(State) -> bool) {
        let places: Vec<_> = self.places().filter_map(|(place, state)| chosen(state).then_some(place)).collect();
        places.into_iter().for_each(|place| self.remove(place));
    }

    pub fn remove(&mut self, place: Place) {
        if self.state(place) == Some(State::Queued) {
            self.set_state(place, State::Resting);
        }
        if let Some(lane) = self.entry(place).map(|entry| entry.lane) {
            self.order.remove(lane, place.offset);
            self.entries.remove(&place.offset);
        }
    }

    fn entry(&self, place: Place) -> Option<&Entry> {
        self.entries.get(&place.offset).filter(|entry| entry.stamp == place.stamp)
    }

    fn queue(&mut self, place: Place) {
        self.set_state(place, State::Queued);
        self.apply_claim(place);
    }

    fn apply_claim(&mut self, place: Place) {
        match (self.foreign.get(&place), self.state(place)) {
            (Some(true), Some(_)) => drop(self.finish(place)),
            (Some(false), Some(State::Queued)) => self.set_state(place, State::Elsewhere),
            (None, Some(State::Elsewhere)) => self.set_state(place, State::Queued),
            _ => {}
        }
    }

    fn set_state(&mut self, place: Place, state: State) {
        let Some(entry) = self.entries.get_mut(&place.offset) else { return };
        let (before, size) = (std::mem::replace(&mut entry.state, state), entry.message.body.len());
        if before == State::Queued {
            (self.queued, self.queued_bytes) = (self.queued - 1, self.queued_bytes - size);
            self.order.send_out(entry.lane, place.offset);
        }
        match state {
            State::Queued => {
                (self.queued, self.queued_bytes) = (self.queued + 1, self.queued_bytes + size);
                self.order.queue(entry.lane, place.offset);
            }
            State::Running { .. } | State::Elsewhere if self.lanes.per_call > 1 => self.order.seal(entry.lane),
            _ => {}
        }
    }
}

impl State {
    pub fn is_with_engine(self) -> bool {
        matches!(self, Self::Lent(_) | Self::Running { .. } | Self::Resting)
    }

    /// Since when the app may have been at it.
    pub fn busy_since(self) -> Option<Instant> {
        match self {
            Self::Lent(since) | Self::Running { since, .. } => Some(since),
            Self::Queued | Self::Resting | Self::Elsewhere => None,
        }
    }
}
