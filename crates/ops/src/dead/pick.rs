//! The dead letters that a replay or a purge is to take, as counted before it begins.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use pillion_core::{BrokerError, DeadLetter, Message, Peeked};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::removal::Removal;
use super::{Filter, Shelf, Store};
use crate::status::unfinished;
use crate::{Name, Target};

const STALE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Back to the subscription that failed it, and to no other, with a new count of attempts.
    Replay,
    Purge,
}

#[derive(Debug, Default, Serialize)]
pub struct Removed {
    #[serde(flatten)]
    pub name: Name,
    /// The letters that were picked.
    pub found: u64,
    pub done: u64,
    /// Messages on the dead-letter topic that are not marked as this subscription's. They stay there.
    pub others: u64,
    /// Why it ended early. The other letters are still there.
    pub error: Option<String>,
}

/// A letter that dies after this was made is not among them.
pub struct Pick<'a> {
    target: &'a Target,
    shelves: Vec<(Store<'a>, Stock<'a>)>,
}

/// What a shelf held at the start.
pub(super) struct Stock<'a> {
    filter: &'a Filter,
    pub picked: u64,
    /// Our own letters that the filter leaves.
    pub left_out: u64,
    pub others: u64,
    /// When the last of the picked died, by the sidecars' clocks, or by ours where they were only counted.
    newest: Option<Timestamp>,
}

impl<'a> Pick<'a> {
    pub async fn of(target: &'a Target, filter: &'a Filter) -> Result<Self, BrokerError> {
        let mut shelves = Vec::new();
        for store in Store::all_of(target)? {
            let stock = Stock::of(&store, filter).await?;
            shelves.push((store, stock));
        }
        Ok(Self { target, shelves })
    }

    pub fn found(&self) -> u64 {
        self.shelves.iter().map(|(_, stock)| stock.picked).sum()
    }

    /// Once `stop` fires, it ends after the letters in hand.
    pub async fn remove(&self, fate: Fate, stop: &CancellationToken, mut progress: impl FnMut(&Removed)) -> Removed {
        let others = self.shelves.iter().map(|(_, stock)| stock.others).sum();
        let mut report = Removed { name: self.target.name.clone(), found: self.found(), others, ..Removed::default() };
        for (store, stock) in self.shelves.iter().filter(|(_, stock)| stock.picked > 0) {
            let count = |done| {
                report.done += done;
                progress(&report);
            };
            if let Err(error) = Removal::run(store, stock, fate, stop, count).await {
                return Removed { error: Some(error.cause), ..report };
            }
        }
        report
    }
}

impl<'a> Stock<'a> {
    async fn of(store: &Store<'_>, filter: &'a Filter) -> Result<Self, BrokerError> {
        let mut stock = Self { filter, picked: 0, left_out: 0, others: 0, newest: None };
        if store.shelf == Shelf::Parked
            && filter.is_for_all()
            && let Some(picked) = store.count().await?
        {
            return Ok(Self { picked, newest: Some(Timestamp::now()), ..stock });
        }
        let tally = |Peeked { message, .. }| {
            if !store.owns(&message) {
                stock.others += 1;
            } else if filter.admits(&message, store.target.subscription.raw_payload) {
                stock.picked += 1;
                stock.newest = stock.newest.max(died_at(&message));
            } else {
                stock.left_out += 1;
            }
            true
        };
        store.scan(tally).await?;
        Ok(stock)
    }

    pub fn has(&self, store: &Store, letter: &Message) -> bool {
        store.owns(letter)
            && self.newest.is_none_or(|newest| died_at(letter) <= Some(newest))
            && self.filter.admits(letter, store.target.subscription.raw_payload)
    }
}

impl Store<'_> {
    /// `None` where the broker's count is too old to go by.
    pub(super) async fn count(&self) -> Result<Option<u64>, BrokerError> {
        let asked = SystemTime::now();
        let backlog = self.broker.backlog(&self.group, self.queue).await?;
        Ok((backlog.as_of + STALE > asked).then(|| unfinished(backlog)))
    }
}

fn died_at(letter: &Message) -> Option<Timestamp> {
    DeadLetter::read(&letter.metadata).map(|record| record.time)
}
