//! The `pubsub.redis` driver: Redis Streams, laid out as daprd lays them out.

mod broker;
mod consumer;
mod entry;
mod errors;
mod findings;
mod keys;
mod ledger;
mod link;
mod locator;
mod options;
mod peek;
mod publisher;
mod reader;
mod router;
mod scale;
mod server;
mod session;
mod settings;
mod streams;
mod sweeper;
mod tail;
mod topology;

use std::sync::Arc;

use pillion_core::{Descriptor, LedgerDescriptor};

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.redis"],
    options: options::OPTIONS,
    capabilities: &[],
    scaling: Some(&scale::SCALING),
    open: |options| Ok(Arc::new(broker::RedisBroker::new(settings::Settings::read(options)?))),
};

/// Dapr's Redis state store and pub/sub have the same options for reaching the server.
pub static LEDGER: LedgerDescriptor = LedgerDescriptor {
    type_name: "state.redis",
    open: |options| Ok((DESCRIPTOR.open)(options)?.ledger().expect("Redis keeps claims")),
};
