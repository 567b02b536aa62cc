//! The `pubsub.redis` driver: Redis Streams, laid out as daprd lays them out.

mod broker;
mod consumer;
mod entry;
mod errors;
mod findings;
mod keys;
mod link;
mod locator;
mod options;
mod peek;
mod publisher;
mod reader;
mod router;
mod server;
mod session;
mod settings;
mod streams;
mod sweeper;
mod tls;
mod topology;

use std::sync::Arc;

use pillion_core::Descriptor;

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.redis"],
    options: options::OPTIONS,
    capabilities: &[],
    open: |options| Ok(Arc::new(broker::RedisBroker::new(settings::Settings::read(options)?))),
};
