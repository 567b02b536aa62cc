//! The `pubsub.jetstream` driver: NATS JetStream, on pull consumers of its own or on daprd's push consumers.

mod api;
mod broker;
mod consumer;
mod feed;
mod inspect;
mod intake;
mod layout;
mod link;
mod loans;
mod names;
mod options;
mod scale;
mod server;
mod settings;
mod source;
mod tail;
mod wire;

use std::sync::Arc;

use pillion_core::Descriptor;

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.jetstream"],
    options: options::OPTIONS,
    capabilities: &[],
    scaling: Some(&scale::SCALING),
    open: |options| Ok(Arc::new(broker::JetStreamBroker::new(settings::Settings::read(options)?))),
};
