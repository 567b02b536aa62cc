//! The store in which a subscription's replicas agree on which work is done, and when a call may start.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{BrokerError, ClaimStore, OptionError, Options};

/// Keys and owners are short, and made of ASCII letters, digits and `-`.
#[async_trait]
pub trait Ledger: ClaimStore {
    /// Books `length` of time at the end of the calendar that `key` names, and returns how long it is until that
    /// time begins. With `replace`, the owner says that the end of its last booking has passed unused: if nobody
    /// has booked since, the new time begins now.
    async fn book(&self, key: &str, owner: &str, length: Duration, replace: bool) -> Result<Duration, BrokerError>;
}

/// The kinds of `claimStore` that a binary was built with.
pub type Ledgers = &'static [&'static LedgerDescriptor];

type Open = fn(&Options) -> Result<Arc<dyn Ledger>, Vec<OptionError>>;

#[derive(Debug)]
pub struct LedgerDescriptor {
    /// The `spec.type` of Dapr's state store, whose option names it reads.
    pub type_name: &'static str,
    /// Checks the options. It does no I/O and needs no runtime.
    pub open: Open,
}

impl PartialEq for LedgerDescriptor {
    fn eq(&self, other: &Self) -> bool {
        self.type_name == other.type_name
    }
}
