//! Claims on running messages, so that a partition's next owner does not run them again.

// Ordered maps, so that a seed of the simulation always gives the same run.
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_core::{Acquired, BrokerError, ClaimStore, random_id};
use tokio::time::Instant;

use crate::partition::Tenure;
use crate::{Holdings, Place};

/// A call that ends sooner is never claimed, unless its partition moves.
pub const QUICK: Duration = Duration::from_secs(1);
/// How long a result waits for the partition's next owner: as long as Kafka keeps an idle group.
const REMEMBER: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct HandOver {
    store: Arc<dyn ClaimStore>,
    /// Starts the key of each claim.
    prefix: String,
    owner: String,
    lease: Duration,
    /// Our claims on running messages, and when each is to be renewed.
    held: BTreeMap<Place, Instant>,
    /// Claims that say "finished", by owner. They go once a stored checkpoint says the same.
    results: BTreeSet<(Place, String)>,
    /// An earlier owner may still run messages of our partitions.
    waiting: bool,
}

impl HandOver {
    /// `scope` sets one topic's claims apart in the store. The work of a replica that dies is free after `lease`.
    pub fn new(store: Arc<dyn ClaimStore>, scope: &str, lease: Duration) -> Self {
        let (prefix, owner) = (format!("{scope}/"), random_id().simple().to_string());
        Self { store, prefix, owner, lease, held: BTreeMap::new(), results: BTreeSet::new(), waiting: false }
    }

    pub(crate) fn lease(&self) -> Duration {
        self.lease
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting
    }

    /// Learns what others run, or have finished, in our partitions.
    pub(crate) async fn look(&mut self, holdings: &Holdings) -> Result<(), BrokerError> {
        let claims = self.store.list(&self.prefix).await?;
        let (mut ledger, mut foreign) = (holdings.ledger(), BTreeMap::new());
        self.results.clear();
        for claim in claims.into_iter().filter(|claim| claim.finished || claim.owner != self.owner) {
            let place = claim.key.strip_prefix(&self.prefix).and_then(Place::parse);
            let Some(place) = place.filter(|place| ledger.tenure(place.partition) != Tenure::Gone) else { continue };
            *foreign.entry(place).or_insert(false) |= claim.finished;
            if claim.finished {
                self.results.insert((place, claim.owner));
            }
        }
        self.waiting = foreign.values().any(|finished| !finished);
        ledger.set_foreign(&foreign);
        holdings.wake();
        holdings.changed.notify_one();
        Ok(())
    }

    /// Makes the store say what this replica runs, and what it has finished too late for a checkpoint.
    pub(crate) async fn tell(&mut self, holdings: &Holdings) -> Result<(), BrokerError> {
        let (now, mut errands) = (Instant::now(), Vec::new());
        {
            let ledger = holdings.ledger();
            let has_moved = |place: Place| ledger.tenure(place.partition) == Tenure::Gone;
            let busy: BTreeMap<Place, Instant> = ledger.busy().collect();
            let unsaved: BTreeSet<Place> = ledger.unsaved.iter().map(|(_, place)| *place).collect();
            let is_due = |place: Place, since: Instant| match self.held.get(&place) {
                Some(renewal) => *renewal <= now,
                // One that only waits for its bulk call to fill is not worth a claim yet.
                None => has_moved(place) || since + QUICK <= now && ledger.is_running(place),
            };
            let due = busy.iter().filter(|(place, since)| is_due(**place, **since));
            errands.extend(due.map(|(&place, _)| Errand::Acquire(place)));
            let to_record = unsaved.iter().filter(|place| has_moved(**place) || self.held.contains_key(place));
            errands.extend(to_record.map(|&place| Errand::Finish(place)));
            let ended = self.held.keys().filter(|place| !busy.contains_key(place) && !unsaved.contains(place));
            errands.extend(ended.map(|&place| Errand::Release(place, self.owner.clone())));
            let is_stored = |place: Place| !has_moved(place) && ledger.is_stored(place);
            let outdated = self.results.iter().filter(|(place, _)| is_stored(*place));
            errands.extend(outdated.map(|(place, owner)| Errand::Release(*place, owner.clone())));
        }
        let answers = join_all(errands.iter().map(|errand| self.run(errand))).await;

        let (mut ledger, mut recorded, mut outcome) = (holdings.ledger(), BTreeSet::new(), Ok(()));
        for (errand, answer) in errands.into_iter().zip(answers) {
            match (errand, answer) {
                (_, Err(error)) => outcome = Err(error),
                (Errand::Acquire(place), Ok(acquired)) => {
                    self.held.insert(place, now + self.lease / 4);
                    if acquired != Acquired::Ours {
                        ledger.lose(place);
                    }
                }
                (Errand::Finish(place), Ok(_)) => {
                    self.held.remove(&place);
                    self.results.insert((place, self.owner.clone()));
                    recorded.insert(place);
                }
                (Errand::Release(place, owner), Ok(_)) => {
                    if owner == self.owner {
                        self.held.remove(&place);
                    }
                    self.results.remove(&(place, owner));
                }
            }
        }
        if !recorded.is_empty() {
            ledger.unsaved.retain(|(_, place)| !recorded.contains(place));
            holdings.saved.notify_waiters();
        }
        outcome
    }

    async fn run(&self, errand: &Errand) -> Result<Acquired, BrokerError> {
        let key = |place| format!("{}{place}", self.prefix);
        match errand {
            Errand::Acquire(place) => return self.store.acquire(&key(place), &self.owner, self.lease).await,
            Errand::Finish(place) => self.store.finish(&key(place), &self.owner, REMEMBER).await?,
            Errand::Release(place, owner) => self.store.release(&key(place), owner).await?,
        }
        Ok(Acquired::Ours)
    }
}

enum Errand {
    Acquire(Place),
    Finish(Place),
    Release(Place, String),
}
