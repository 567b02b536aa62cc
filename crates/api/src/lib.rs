//! Dapr's HTTP and gRPC surface, and the calls to the app.
//!
//! - `server` accepts connections; `http` and `grpc` check and decode each request;
//! - `intake` bounds the memory that publishes hold;
//! - `service` holds what both protocols mean by it, and `forward` passes on what is not ours;
//! - `app` is the other direction: discovery, health checks and deliveries.

mod app;
mod bulk_body;
mod forward;
mod grpc;
mod http;
mod intake;
mod json;
mod observe;
#[doc(hidden)]
pub mod parsers;
mod server;
mod service;

use pillion_core::{causes, root_cause};

pub use app::{App, AppSettings, HealthCheck, Protocol};
pub use forward::ForwardTo;
pub use server::{Listener, Port, Servers};
pub use service::{Api, ApiSettings, Shutdown};

/// The header that carries the API token to the sidecar, and the app token to the app.
const TOKEN_HEADER: ::http::HeaderName = ::http::HeaderName::from_static("dapr-api-token");
/// The header that names the app which a request is for.
const APP_ID_HEADER: ::http::HeaderName = ::http::HeaderName::from_static("dapr-app-id");

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// For the limits that would take too long to try through the binary.
#[cfg(test)]
fn assert_stated(phrases: &[String]) {
    let page = include_str!("../../../docs/limits.md");
    phrases.iter().for_each(|phrase| assert!(page.contains(phrase), "docs/limits.md lacks {phrase:?}"));
}
