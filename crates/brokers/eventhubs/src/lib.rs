//! The `pubsub.azure.eventhubs` driver: events over AMQP, and ownership and checkpoints in Blob storage as daprd keeps them.

mod balance;
mod broker;
mod checkpoints;
mod consumer;
mod event;
mod feeds;
mod hub;
mod management;
mod member;
mod options;
mod publish;
mod roster;
mod scale;
mod settings;
mod shelf;
mod site;
mod survey;
mod tail;

use std::sync::Arc;

use pillion_core::Descriptor;

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.azure.eventhubs"],
    options: &options::OPTIONS,
    capabilities: &["BULK_PUBLISH"],
    scaling: Some(&scale::SCALING),
    open: |options| Ok(Arc::new(broker::EventHubs::new(settings::Settings::read(options)?))),
};
