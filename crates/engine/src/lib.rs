//! Publishing, and the life of a delivery: limits, retries, dead letters and the drain.
//! It knows no HTTP, gRPC or broker client.

mod backoff;
mod breaker;
mod component;
mod engine;
mod handler;
pub mod meter;
mod metrics;
mod publish;
mod slots;
mod subscription;

pub use backoff::Backoff;
pub use engine::{Engine, Listing, Stream, SubscribeError};
pub use handler::{Answer, Call, Failure, Handler, Status};
pub use publish::{Publication, PublishError, Publisher};
