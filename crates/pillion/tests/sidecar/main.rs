//! The sidecar as an app and an operator see it, through the real binary.

mod access;
mod app_channel;
mod costly;
mod deliveries;
mod forwarding;
mod grpc;
mod jobs;
mod launchers;
mod life;
mod limits;
mod memory;
mod observing;
mod payloads;
mod publishing;
mod reloading;
mod streams;

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use pillion_testkit::{PUBSUB, Reply, Sidecar, SidecarBuilder, TestApp, TestBroker, send, subscription};

/// How long a test listens for something that must not happen.
const QUIET: Duration = Duration::from_millis(500);
const JSON: &str = "application/json";

fn bare() -> SidecarBuilder {
    Sidecar::builder(env!("CARGO_BIN_EXE_pillion"), "app")
}

fn in_memory() -> SidecarBuilder {
    bare().broker(&TestBroker::in_memory())
}

/// An HTTP app that is subscribed to `jobs`, and its sidecar.
async fn pair(builder: SidecarBuilder) -> (TestApp, Sidecar) {
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = builder.app(&app).start().await;
    (app, sidecar)
}

fn publish_path(topic: &str) -> String {
    format!("/v1.0/publish/{PUBSUB}/{topic}")
}

async fn request(port: u16, method: &str, path: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Reply {
    let request = headers
        .iter()
        .fold(Request::builder().method(method).uri(path), |request, &(name, value)| request.header(name, value));
    send(port, request.body(body.into()).unwrap()).await.unwrap()
}

/// A resource with `spec` in YAML's flow style.
fn resource(kind: &str, name: &str, spec: &str) -> String {
    let version = if kind == "Subscription" { "v2alpha1" } else { "v1alpha1" };
    format!("apiVersion: dapr.io/{version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

fn declared(topic: &str, route: &str) -> String {
    resource("Subscription", topic, &format!("pubsubname: {PUBSUB}, topic: {topic}, routes: {{default: {route}}}"))
}

/// The file must outlive the sidecar.
fn configured(builder: SidecarBuilder, spec: &str) -> (SidecarBuilder, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, resource("Configuration", "settings", spec)).unwrap();
    (builder.args(["--config".as_ref(), file.path().as_os_str()]), file)
}
