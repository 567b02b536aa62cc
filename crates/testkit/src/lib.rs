//! Real brokers, apps and sidecars for tests, and the conformance suite that every driver runs.
//!
//! Everything here panics on failure, listens on loopback only, and ends when it is dropped.
//!
//! ```no_run
//! # use pillion_testkit::{Sidecar, TestApp, TestBroker, subscription};
//! # async fn example(binary: &str) {
//! let broker = TestBroker::redis().await;
//! let app = TestApp::start([subscription("jobs")]).await;
//! let sidecar = Sidecar::builder(binary, "worker").broker(&broker).app(&app).start().await;
//! sidecar.subscribed("jobs").await;
//!
//! sidecar.publish("jobs", 7).await;
//! let call = app.next_call().await;
//! assert_eq!(call.data(), 7);
//! call.succeed();
//! # }
//! ```

mod app;
pub mod azure;
mod backend;
mod broker;
mod certificates;
mod cleanup;
mod client;
pub mod conformance;
mod docs;
mod embedded;
pub mod gcp;
pub mod jetstream;
pub mod kafka;
pub mod mixed_fleet;
mod ports;
mod process;
mod proxy;
pub mod rabbitmq;
pub mod redis_fleets;
mod redis_server;
mod sidecar;
mod wait;

pub use app::{Call, TestApp, subscription};
pub use backend::{Backend, Needs, Quirks, Settings};
pub use broker::{PUBSUB, TestBroker};
pub use certificates::{Certificates, Pem};
pub use cleanup::scratch_folder;
pub use client::{Reply, send};
pub use docs::assert_options_documented;
pub use ports::free_port;
pub use process::{Process, Signal};
pub use proxy::Proxy;
pub use redis_server::RedisServer;
pub use sidecar::{Sidecar, SidecarBuilder};
pub use wait::{PATIENCE, eventually, within};
