//! Which of one partition's unfinished offsets may go out next.

use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaneId {
    Partition,
    Key(u64),
    /// A message without a key has no order to keep.
    Alone(u64),
}

pub struct LaneSet {
    per_call: usize,
    lanes: HashMap<LaneId, Lane>,
    /// The next offset of every lane that may send one out.
    ready: BTreeSet<u64>,
}

#[derive(Default)]
struct Lane {
    queued: BTreeSet<u64>,
    out: BTreeSet<u64>,
    /// What is out can no longer share a call with another, so the lane waits until all of it is settled.
    sealed: bool,
}

impl LaneSet {
    pub fn new(per_call: usize) -> Self {
        Self { per_call, lanes: HashMap::new(), ready: BTreeSet::new() }
    }

    pub fn next(&self) -> Option<u64> {
        self.ready.first().copied()
    }

    /// Adds a message, or takes back one that was out.
    pub fn queue(&mut self, id: LaneId, offset: u64) {
        self.change(id, |lane| {
            lane.sealed |= lane.out.remove(&offset);
            lane.queued.insert(offset);
        });
    }

    pub fn send_out(&mut self, id: LaneId, offset: u64) {
        self.change(id, |lane| {
            lane.queued.remove(&offset);
            lane.out.insert(offset);
        });
    }

    pub fn seal(&mut self, id: LaneId) {
        self.change(id, |lane| lane.sealed = true);
    }

    pub fn remove(&mut self, id: LaneId, offset: u64) {
        self.change(id, |lane| {
            lane.queued.remove(&offset);
            lane.out.remove(&offset);
        });
    }

    /// The unfinished message just before this one in its lane.
    pub fn before(&self, id: LaneId, offset: u64) -> Option<u64> {
        let lane = self.lanes.get(&id)?;
        lane.queued.range(..offset).next_back().max(lane.out.range(..offset).next_back()).copied()
    }

    fn change(&mut self, id: LaneId, change: impl FnOnce(&mut Lane)) {
        let lane = self.lanes.entry(id).or_default();
        if let Some(head) = lane.queued.first() {
            self.ready.remove(head);
        }
        change(lane);
        lane.sealed &= !lane.out.is_empty();
        match lane.queued.first() {
            Some(&head) if !lane.sealed && lane.out.len() < self.per_call => drop(self.ready.insert(head)),
            None if lane.out.is_empty() && id != LaneId::Partition => drop(self.lanes.remove(&id)),
            _ => {}
        }
    }
}
