//! Dapr's HTTP and gRPC surface, and the calls to the app.
//!
//! - `server` accepts connections; `http` and `grpc` check and decode each request;
//! - `service` holds what both protocols mean by it, and `forward` passes on what is not ours;
//! - `app` is the other direction: discovery, health checks and deliveries.

mod app;
mod forward;
mod grpc;
mod http;
mod json;
mod observe;
mod server;
mod service;

pub use app::{App, AppSettings, HealthCheck, Protocol};
pub use forward::ForwardTo;
pub use server::{Listener, Port, Servers};
pub use service::{Api, ApiSettings, Shutdown};

/// The header that carries the API token to the sidecar, and the app token to the app.
const TOKEN_HEADER: ::http::HeaderName = ::http::HeaderName::from_static("dapr-api-token");
/// The header that names the app which a request is for.
const APP_ID_HEADER: ::http::HeaderName = ::http::HeaderName::from_static("dapr-app-id");

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// An error and all that led to it, outermost first.
fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The outer errors of HTTP libraries say little.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
