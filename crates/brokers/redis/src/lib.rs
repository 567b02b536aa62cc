//! The `pubsub.redis` driver: Redis Streams, laid out as daprd lays them out.

mod broker;
mod consumer;
mod entry;
mod errors;
mod keys;
mod link;
mod options;
mod peek;
mod publisher;
mod reader;
mod session;
mod settings;
mod streams;
mod sweeper;
mod tls;

use std::sync::Arc;

use pillion_core::Descriptor;

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.redis"],
    options: options::OPTIONS,
    capabilities: &[],
    open: |options| Ok(Arc::new(broker::RedisBroker::new(settings::Settings::read(options)?))),
};
