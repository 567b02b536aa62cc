//! The `pubsub.kafka` driver, on librdkafka: daprd's records, partitioner and consumer groups.

mod bookmarks;
mod broker;
mod claims;
mod client;
mod consumer;
mod dead;
mod errors;
mod feeds;
mod inspector;
mod member;
mod names;
mod native;
mod offsets;
mod oidc;
mod options;
mod publisher;
mod record;
mod retries;
mod scale;
mod security;
mod settings;
mod survey;
mod table;
mod tail;
mod topics;

use std::sync::Arc;

use pillion_core::Descriptor;

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.kafka"],
    options: options::OPTIONS,
    capabilities: &["BULK_PUBLISH"],
    scaling: Some(&scale::SCALING),
    open: |options| Ok(Arc::new(broker::KafkaBroker::new(settings::Settings::read(options)?))),
};
