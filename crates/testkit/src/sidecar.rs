use std::ffi::OsStr;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use http::{Request, header};
use serde_json::Value;
use tempfile::TempDir;

use crate::{PUBSUB, Process, Reply, TestApp, TestBroker, eventually, free_port, send};

/// `nameformat` keeps daprd from announcing itself by mDNS.
const CONFIGURATION: &str = "apiVersion: dapr.io/v1alpha1\nkind: Configuration\nmetadata: {name: fleet}\nspec: \
                             {nameResolution: {component: nameformat, configuration: {format: '{appid}.localhost'}}}\n";

pub struct SidecarBuilder {
    app_id: String,
    command: Command,
    resources: TempDir,
    metrics_port: Option<u16>,
}

/// A sidecar process. It is also a [`Process`], for its log, signals and exit.
pub struct Sidecar {
    process: Process,
    resources: TempDir,
    pub http_port: u16,
    pub grpc_port: u16,
    /// Only after [`SidecarBuilder::metrics`].
    pub metrics_port: Option<u16>,
}

impl SidecarBuilder {
    /// Loads the broker as the component [`PUBSUB`].
    pub fn broker(self, broker: &TestBroker) -> Self {
        self.resource("pubsub.yaml", broker.component(PUBSUB))
    }

    /// Writes a file into the resources folder.
    pub fn resource(self, file_name: &str, contents: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.resources.path().join(file_name), contents).expect("a resource file");
        self
    }

    pub fn app(self, app: &TestApp) -> Self {
        self.app_at(app.port(), "http")
    }

    pub fn app_at(self, port: u16, protocol: &str) -> Self {
        self.args(["--app-port", &port.to_string(), "--app-protocol", protocol])
    }

    /// Serves metrics, which are otherwise off.
    pub fn metrics(self) -> Self {
        Self { metrics_port: Some(free_port()), ..self }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Starts it and waits until it is healthy.
    pub async fn start(self) -> Sidecar {
        let sidecar = self.spawn();
        sidecar.healthy().await;
        sidecar
    }

    /// Starts it and waits for nothing.
    pub fn spawn(self) -> Sidecar {
        let Self { app_id, mut command, resources, metrics_port } = self;
        let (http_port, grpc_port) = (free_port(), free_port());
        command.args(["--dapr-http-port", &http_port.to_string(), "--dapr-grpc-port", &grpc_port.to_string()]);
        match metrics_port {
            Some(port) => command.args(["--metrics-port", &port.to_string(), "--metrics-listen-address", "127.0.0.1"]),
            None => command.arg("--enable-metrics=false"),
        };
        let process = Process::spawn(format!("sidecar {app_id} on port {http_port}"), &mut command);
        Sidecar { process, resources, http_port, grpc_port, metrics_port }
    }
}

impl Sidecar {
    /// `binary` is `env!("CARGO_BIN_EXE_pillion")`.
    pub fn builder(binary: impl AsRef<OsStr>, app_id: &str) -> SidecarBuilder {
        let resources = tempfile::tempdir().expect("a resources folder");
        let mut command = Command::new(binary);
        command.args(["--app-id", app_id, "--resources-path"]).arg(resources.path());
        for inherited in ["DAPR_API_TOKEN", "APP_API_TOKEN", "NAMESPACE"] {
            command.env_remove(inherited);
        }
        SidecarBuilder { app_id: app_id.to_owned(), command, resources, metrics_port: None }
    }

    /// The daprd whose path is in `PILLION_PEER`, kept to loopback.
    pub fn peer(app_id: &str) -> SidecarBuilder {
        let builder =
            Self::builder(std::env::var("PILLION_PEER").expect("PILLION_PEER to hold the path of a daprd"), app_id);
        // Its name has no ending, so it is not read as a resource.
        let configuration = builder.resources.path().join("configuration");
        (builder.resource("configuration", CONFIGURATION))
            .args(["--config".as_ref(), configuration.as_os_str()])
            .args(["--dapr-listen-addresses", "127.0.0.1", "--dapr-internal-grpc-listen-address", "127.0.0.1"])
            .args(["--dapr-internal-grpc-port", &free_port().to_string()])
            .env("DAPR_HOST_IP", "127.0.0.1")
    }

    pub fn resources(&self) -> &Path {
        self.resources.path()
    }

    pub async fn healthy(&self) {
        self.answers("/v1.0/healthz", |reply| reply.status == 204).await;
    }

    /// Waits until the metadata API lists a subscription to `topic`.
    pub async fn subscribed(&self, topic: &str) {
        self.answers("/v1.0/metadata", |reply| {
            let listed = |list: &Vec<Value>| list.iter().any(|subscription| subscription["topic"] == topic);
            reply.status == 200 && reply.json()["subscriptions"].as_array().is_some_and(listed)
        })
        .await;
    }

    /// Waits until a GET of `path` has an answer that is `wanted`.
    pub async fn answers(&self, path: &str, wanted: impl Fn(&Reply) -> bool) {
        eventually(&format!("the right answer to GET {path}"), async || {
            assert_eq!(self.exit_status(), None, "the sidecar has ended");
            send(self.http_port, get(path)).await.is_ok_and(|reply| wanted(&reply))
        })
        .await;
    }

    pub async fn request(&self, request: Request<impl Into<Bytes>>) -> Reply {
        send(self.http_port, request).await.expect("an answer from the sidecar")
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.request(get(path)).await
    }

    pub async fn post(&self, path: &str, content_type: &str, body: impl Into<Bytes>) -> Reply {
        self.request(post(path, content_type, body.into())).await
    }

    /// Publishes JSON through [`PUBSUB`], and insists on success.
    pub async fn publish(&self, topic: &str, data: impl Into<Value>) {
        self.try_publish(topic, data).await.unwrap_or_else(|why| panic!("publishing to {topic} failed: {why}"));
    }

    pub async fn try_publish(&self, topic: &str, data: impl Into<Value>) -> Result<(), String> {
        let request =
            post(&format!("/v1.0/publish/{PUBSUB}/{topic}"), "application/json", data.into().to_string().into());
        match send(self.http_port, request).await {
            Ok(reply) if reply.status == 204 => Ok(()),
            Ok(reply) => Err(format!("{} {}", reply.status, reply.text())),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl Deref for Sidecar {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

fn get(path: &str) -> Request<Bytes> {
    Request::get(path).body(Bytes::new()).expect("a valid path")
}

fn post(path: &str, content_type: &str, body: Bytes) -> Request<Bytes> {
    Request::post(path).header(header::CONTENT_TYPE, content_type).body(body).expect("a valid path and type")
}
