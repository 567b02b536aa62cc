//! The pubsub.in-memory driver: one bus for each component, inside one process.
//!
//! It has no timers and no threads, so tests can run it with tokio's clock paused.

mod broker;
mod consumer;
mod groups;
mod mailbox;

use std::sync::Arc;

use pillion_core::{Caveat, Descriptor, HandlerLimit, Profile, Promise};

pub use mailbox::{MAX_BYTES, MAX_MESSAGES};

pub static DESCRIPTOR: Descriptor = Descriptor {
    types: &["pubsub.in-memory"],
    options: &[],
    capabilities: &["SUBSCRIBE_WILDCARDS"],
    scaling: None,
    open: |_| Ok(Arc::new(broker::MemoryBroker::new(profile()))),
};

fn profile() -> Profile {
    let caveat = |promise, instead: &str| Caveat { promise, option: None, instead: instead.to_owned() };
    let overflow = format!(
        "dead letters, and messages for a subscription that is not running, are kept up to {MAX_MESSAGES} messages \
         or {} MiB each; past that the oldest are discarded with a warning",
        MAX_BYTES >> 20
    );
    Profile {
        handler_limit: HandlerLimit { calls: 1, shared: false, written: false },
        bulk_limit: Some(1),
        ordered: false,
        deliveries: None,
        call_deadline: None,
        recovery: None,
        caveats: vec![
            caveat(Promise::Stored, "messages live in this sidecar's memory and are lost when it stops"),
            caveat(Promise::NeverDropped, &overflow),
            caveat(Promise::Held, "the work of a killed sidecar is lost with it"),
            caveat(Promise::SharedFairly, "replicas share nothing: each sees only what it published itself"),
        ],
    }
}
