//! All partitions of one subscription in this replica.

use std::collections::{BTreeMap, BTreeSet};

use pillion_core::{Delivery, Lanes};
use tokio::time::Instant;

use crate::partition::{Partition, State, Tenure};
use crate::{Checkpoint, Place, Source};

pub struct Ledger {
    lanes: Lanes,
    /// How far past its position a partition may be read.
    pub window: u64,
    pub sure_until: Option<Instant>,
    pub partitions: BTreeMap<u32, Partition>,
    /// The partition whose turn it is.
    turn: u32,
    /// Finished messages that neither a stored checkpoint nor a claim tells of yet, each with its ticket.
    pub unsaved: Vec<(u64, Place)>,
    /// Counts finished messages.
    pub tickets: u64,
    /// Running messages that another replica will repeat, until the engine is told.
    pub lost: BTreeSet<Place>,
}

impl Ledger {
    pub fn new(lanes: Lanes) -> Self {
        Self {
            lanes,
            window: u64::MAX,
            sure_until: None,
            partitions: BTreeMap::new(),
            turn: 0,
            unsaved: Vec::new(),
            tickets: 0,
            lost: BTreeSet::new(),
        }
    }

    /// Takes one message from each partition in turn, so that none starves.
    pub fn lend(&mut self, most: usize, source: &impl Source) -> Vec<Delivery> {
        let (mut lent, now) = (Vec::new(), Instant::now());
        if self.is_in_doubt(now) {
            return lent;
        }
        loop {
            let (before, turn) = (lent.len(), self.turn);
            for ids in [turn..u32::MAX, 0..turn] {
                for (&id, partition) in self.partitions.range_mut(ids).filter(|(_, it)| it.tenure == Tenure::Ours) {
                    while partition.wants_records(self.window)
                        && let Some(record) = source.next(id)
                    {
                        partition.add(record);
                    }
                    let Some(delivery) = partition.lend(now) else { continue };
                    self.lost.remove(&delivery.loan.receipt.into());
                    self.turn = id + 1;
                    lent.push(delivery);
                    if lent.len() == most {
                        return lent;
                    }
                }
            }
            if lent.len() == before {
                return lent;
            }
        }
    }

    pub fn is_in_doubt(&self, now: Instant) -> bool {
        self.sure_until.is_some_and(|time| time <= now)
    }

    /// A message that may not start is taken back.
    pub fn start(&mut self, place: Place, call: Place) -> bool {
        let now = Instant::now();
        let is_in_doubt = self.is_in_doubt(now);
        let Some(partition) = self.partitions.get_mut(&place.partition) else { return false };
        if is_in_doubt {
            partition.take_back(place, 0);
        }
        !is_in_doubt && partition.start(place, call, now)
    }

    pub fn finish(&mut self, place: Place) {
        if self.partitions.get_mut(&place.partition).is_some_and(|partition| partition.finish(place)) {
            self.tickets += 1;
            self.unsaved.push((self.tickets, place));
        }
    }

    pub fn is_saved(&self, ticket: u64) -> bool {
        self.unsaved.first().is_none_or(|(oldest, _)| *oldest > ticket)
    }

    pub fn tenure(&self, partition: u32) -> Tenure {
        self.partitions.get(&partition).map_or(Tenure::Gone, |partition| partition.tenure)
    }

    pub fn is_finished(&self, place: Place) -> bool {
        self.partitions.get(&place.partition).is_some_and(|partition| partition.checkpoint.is_finished(place.offset))
    }

    pub fn is_stored(&self, place: Place) -> bool {
        self.partitions.get(&place.partition).is_some_and(|partition| partition.stored.is_finished(place.offset))
    }

    pub fn is_running(&self, place: Place) -> bool {
        let state = self.partitions.get(&place.partition).and_then(|partition| partition.state(place));
        matches!(state, Some(State::Running { .. }))
    }

    /// The messages that the app may be at, and since when.
    pub fn busy(&self) -> impl Iterator<Item = (Place, Instant)> {
        let places = self.partitions.values().flat_map(Partition::places);
        places.filter_map(|(place, state)| Some((place, state.busy_since()?)))
    }

    /// Gives up a running message of a partition that has moved.
    pub fn lose(&mut self, place: Place) {
        if let Some(partition) = self.partitions.get_mut(&place.partition).filter(|it| it.tenure == Tenure::Gone)
            && partition.state(place).is_some()
        {
            partition.remove(place);
            self.lost.insert(place);
        }
    }

    pub fn lose_moved(&mut self) {
        self.busy().collect::<Vec<_>>().into_iter().for_each(|(place, _)| self.lose(place));
    }

    /// Whether a partition that has moved still has messages here.
    pub fn has_moved_work(&self) -> bool {
        self.partitions.values().any(|partition| partition.tenure == Tenure::Gone)
    }

    pub fn forget_unsaved_of_moved(&mut self) {
        let is_ours = |id| self.partitions.get(&id).is_some_and(|partition| partition.tenure != Tenure::Gone);
        self.unsaved.retain(|(_, place)| is_ours(place.partition));
    }

    /// The checkpoints that say more than the stored ones.
    pub fn changes(&self, chosen: impl Fn(Tenure) -> bool) -> Vec<(u32, Checkpoint)> {
        let changed = self.partitions.iter().filter(|(_, it)| chosen(it.tenure) && it.has_changed());
        changed.map(|(&id, partition)| (id, partition.checkpoint.clone())).collect()
    }

    /// `ticket` was the latest when these checkpoints were taken.
    pub fn note_stored(&mut self, checkpoints: Vec<(u32, Checkpoint)>, ticket: u64) {
        let ids: BTreeSet<u32> = checkpoints.iter().map(|(id, _)| *id).collect();
        self.unsaved.retain(|(its_ticket, place)| *its_ticket > ticket || !ids.contains(&place.partition));
        for (id, checkpoint) in checkpoints {
            self.partitions.entry(id).and_modify(|partition| partition.stored = checkpoint);
        }
    }

    pub fn change_tenure(&mut self, from: Tenure, to: Tenure) {
        for partition in self.partitions.values_mut().filter(|partition| partition.tenure == from) {
            partition.tenure = to;
            if to == Tenure::Gone {
                partition.discard(|state| !state.is_with_engine());
            }
        }
    }

    /// Readies these partitions, forgets the others where it can, and returns where to read each.
    pub fn assign(&mut self, stored: &[(u32, Checkpoint)]) -> Vec<(u32, u64)> {
        self.partitions.retain(|id, partition| {
            stored.iter().any(|(ours, _)| ours == id) || {
                partition.discard(|state| state == State::Resting);
                partition.places().next().is_some()
            }
        });
        let resume = |(id, checkpoint): &(u32, Checkpoint)| {
            let partition = self.partitions.entry(*id).or_insert_with(|| Partition::new(*id, self.lanes));
            partition.tenure = Tenure::Leaving;
            (*id, partition.resume(checkpoint))
        };
        let positions = stored.iter().map(resume).collect();
        let is_stored =
            |place: &Place| stored.iter().any(|(id, it)| *id == place.partition && it.is_finished(place.offset));
        self.unsaved.retain(|(_, place)| !is_stored(place));
        positions
    }

    /// `claims` says for each message whether its earlier owner has finished it.
    pub fn set_foreign(&mut self, claims: &BTreeMap<Place, bool>) {
        for (&id, partition) in &mut self.partitions {
            let own = claims.iter().filter(|(place, _)| place.partition == id);
            partition.set_foreign(own.map(|(&place, &finished)| (place, finished)).collect());
        }
    }
}
