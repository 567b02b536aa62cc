//! The `pubsub.rabbitmq` driver: an exchange for each topic and a queue for each group, as daprd lays them out.

mod amqp;
mod broker;
mod consumer;
mod content;
mod layout;
mod link;
mod options;
mod peek;
mod publisher;
mod recreate;
mod running;
mod scale;
mod settings;
mod shape;
mod tail;
mod topology;
mod transfer;

use std::sync::Arc;

use pillion_core::Descriptor;

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.rabbitmq"],
    options: options::OPTIONS,
    capabilities: &["MESSAGE_TTL"],
    scaling: Some(&scale::SCALING),
    open: |options| Ok(Arc::new(broker::RabbitBroker::new(settings::Settings::read(options)?))),
};
