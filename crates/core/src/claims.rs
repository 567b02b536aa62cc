//! The claim contract: renewable, owned keys in a store that replicas share.
//!
//! Time is the store's own, so replicas need not agree on it. Every call may be repeated after an error.

use std::time::Duration;

use async_trait::async_trait;

use crate::BrokerError;

/// A key that has not lapsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub key: String,
    pub owner: String,
    /// The work is done. Otherwise its owner is still at it.
    pub finished: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquired {
    Ours,
    /// Another owner holds the key, or asked for it in the same moment.
    Taken,
    Finished,
}

#[async_trait]
pub trait ClaimStore: Send + Sync {
    /// Takes a free or lapsed key for `lease` from now, or renews our own. Two owners are never both told
    /// [`Acquired::Ours`] for the same time.
    async fn acquire(&self, key: &str, owner: &str, lease: Duration) -> Result<Acquired, BrokerError>;

    /// Records that the work is done, also if the claim has lapsed, and keeps that for `remember`.
    async fn finish(&self, key: &str, owner: &str, remember: Duration) -> Result<(), BrokerError>;

    /// Removes this owner's claim, finished or not, and leaves another's alone.
    async fn release(&self, key: &str, owner: &str) -> Result<(), BrokerError>;

    /// The claims whose keys start with `prefix`, with every change that was confirmed before this call.
    /// Only the stores that partitions are handed over through need it.
    async fn list(&self, _prefix: &str) -> Result<Vec<Claim>, BrokerError> {
        Err(BrokerError::rejected("this claim store cannot list its keys"))
    }
}
