//! Publishing, and the life of a delivery: limits, retries, dead letters and the drain.
//! It knows no HTTP, gRPC or broker client.

mod backoff;
mod board;
mod breaker;
mod component;
mod engine;
mod handler;
pub mod meter;
mod metrics;
mod problems;
mod publish;
mod slots;
mod subscription;
mod tally;
mod timing;
mod turn;

pub use backoff::Backoff;
pub use engine::{Engine, EngineSettings, Listing, Stream, SubscribeError};
pub use handler::{Answer, Call, Failure, Handler, Status};
pub use problems::{Problems, Trouble};
pub use publish::{Publication, PublishError, Publisher};
pub use tally::Tally;
