//! The pubsub.sqlite driver: Pillion's embedded broker, shared by the processes of one machine.
//!
//! `broker` and `consumer` turn calls into jobs for the `worker` thread, which runs all that are
//! ready in one transaction of the `database`. The SQL is in `store`. After a commit, `presence`
//! wakes the consumers that have something new, in whichever process they are.

mod broker;
mod config;
mod consumer;
mod database;
mod error;
mod ledger;
mod presence;
mod schema;
mod store;
mod turnstile;
mod worker;

use std::sync::Arc;

use pillion_core::{Descriptor, LedgerDescriptor};

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.sqlite"],
    options: config::OPTIONS,
    capabilities: &[],
    scaling: None,
    open: |options| Ok(Arc::new(broker::SqliteBroker::new(config::Config::read(options)?))),
};

pub static LEDGER: LedgerDescriptor = LedgerDescriptor {
    type_name: "state.sqlite",
    open: |options| Ok(Arc::new(ledger::SqliteLedger::from_options(options)?)),
};

/// A positive number that no other process, and no earlier database at this path, has used.
fn unique_id() -> i64 {
    fastrand::i64(1..)
}
