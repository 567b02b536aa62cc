//! The drivers for Azure Service Bus topics and queues, laid out as daprd lays them out.

mod admin;
mod broker;
mod consumer;
mod entity;
mod feeder;
mod findings;
mod inspect;
mod layout;
mod lock;
mod message;
mod options;
mod publisher;
mod scale;
mod sessions;
mod settings;
mod tray;

use std::sync::Arc;

use broker::ServiceBus;
use layout::Kind;
use pillion_core::Descriptor;
use settings::Settings;

const CAPABILITIES: &[&str] = &["MESSAGE_TTL", "BULK_PUBLISH"];

pub static TOPICS: Descriptor = Descriptor {
    types: &["pubsub.azure.servicebus.topics", "pubsub.azure.servicebus", "pubsub.azure.servicebus.topic"],
    options: &options::OPTIONS,
    capabilities: CAPABILITIES,
    scaling: Some(&scale::TOPICS),
    open: |options| Ok(Arc::new(ServiceBus::new(Kind::Topic, Settings::read(options)?))),
};

pub static QUEUES: Descriptor = Descriptor {
    types: &["pubsub.azure.servicebus.queues", "pubsub.azure.servicebusqueues", "pubsub.azure.servicebus.queue"],
    options: &options::OPTIONS,
    capabilities: CAPABILITIES,
    scaling: Some(&scale::QUEUES),
    open: |options| Ok(Arc::new(ServiceBus::new(Kind::Queue, Settings::read(options)?))),
};
