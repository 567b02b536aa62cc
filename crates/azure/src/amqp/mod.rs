//! AMQP 1.0 as Service Bus and Event Hubs speak it.
//!
//! The codec is `fe2o3-amqp-types`. The links are ours, because that project's client discards the broker's answer to
//! a settlement and does not say when a drain has ended, and the promises rest on both.

mod client;
mod connection;
mod fault;
mod frame;
mod link;
mod message;
mod node;
mod session;
mod shape;
mod socket;
mod tokens;

pub use client::Client;
pub use fault::Fault;
pub use fe2o3_amqp_types as types;
pub use fe2o3_amqp_types::definitions::Fields;
pub use fe2o3_amqp_types::messaging::DeliveryState;
pub use fe2o3_amqp_types::primitives::Value;
pub use link::{Receiver, Source};
pub use message::{Body, Message, Payload, field_of, number_of, text_of};
pub use session::Arrival;
