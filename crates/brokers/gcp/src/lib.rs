//! The `pubsub.gcp.pubsub` driver: Google Cloud Pub/Sub, with topics and subscriptions named as daprd names them.
//!
//! It calls the gRPC API itself. Google's client library takes messages only by streaming pull, which cannot be told
//! to take just what can start, and it does not let its caller renew or hand back a message by id.

mod broker;
mod browse;
mod channel;
mod consumer;
mod credentials;
mod entities;
mod findings;
mod intake;
mod monitoring;
mod names;
mod options;
mod parking;
mod proto;
mod publisher;
mod rpc;
mod scale;
mod settings;
mod stock;
mod wire;

use std::sync::Arc;

use pillion_core::Descriptor;

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.gcp.pubsub"],
    options: options::OPTIONS,
    capabilities: &[],
    scaling: Some(&scale::SCALING),
    open: |options| {
        let settings = settings::Settings::read(options, std::env::var("PUBSUB_EMULATOR_HOST").ok())?;
        Ok(Arc::new(broker::GcpBroker::new(settings)))
    },
};
