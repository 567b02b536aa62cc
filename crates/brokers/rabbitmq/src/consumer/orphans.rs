//! Messages whose channel was lost while their work went on. The broker delivers them again, with nothing but their
//! content to know them by. One that comes back to us joins its running call, or is done already.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use pillion_core::{Loan, Receipt};
use tokio::time::Instant;

use crate::amqp::Content;
use crate::content::identity;

/// Those that another replica took never come back, so only the latest are remembered.
const MOST: usize = 4096;
/// Raw payloads may be equal, so a finished one does not stand for its like for long.
const FINISHED_MEMORY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Orphans {
    hasher: RandomState,
    all: BTreeMap<Receipt, Orphan>,
}

struct Orphan {
    fingerprint: u64,
    failures: u32,
    finished: Option<Instant>,
}

pub enum Reunion {
    Unfinished(Loan),
    Finished,
}

impl Orphans {
    pub fn add(&mut self, Loan { receipt, failures }: Loan, content: &Content) {
        self.all
            .insert(receipt, Orphan { fingerprint: self.hasher.hash_one(identity(content)), failures, finished: None });
        if self.all.len() > MOST {
            self.all.pop_first();
        }
    }

    pub fn is_unfinished(&self, receipt: Receipt) -> bool {
        self.all.get(&receipt).is_some_and(|orphan| orphan.finished.is_none())
    }

    pub fn finish(&mut self, receipt: Receipt) {
        self.all.entry(receipt).and_modify(|orphan| orphan.finished = Some(Instant::now()));
    }

    pub fn recognise(&mut self, content: &Content) -> Option<Reunion> {
        self.all.retain(|_, orphan| orphan.finished.is_none_or(|when| when.elapsed() < FINISHED_MEMORY));
        let fingerprint = (!self.all.is_empty()).then(|| self.hasher.hash_one(identity(content)))?;
        let (receipt, orphan) = self.all.extract_if(.., |_, orphan| orphan.fingerprint == fingerprint).next()?;
        let loan = Loan { receipt, failures: orphan.failures };
        Some(if orphan.finished.is_some() { Reunion::Finished } else { Reunion::Unfinished(loan) })
    }
}
