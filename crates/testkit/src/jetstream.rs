//! A NATS server with JetStream.

use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::duration;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::{Backend, Needs, Process, Proxy, Quirks, Settings, TestBroker, free_port, scratch_folder, within};

/// Debian puts it where only root's `PATH` looks.
const SEARCHED_TOO: &str = ":/usr/sbin";

/// A `nats-server` of the test's own. Each topic that is created gets a stream.
pub struct NatsServer {
    process: Process,
    port: u16,
    proxy: Option<Proxy>,
    data: TempDir,
}

pub async fn broker() -> TestBroker {
    TestBroker::on(NatsServer::start().await)
}

impl NatsServer {
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// `config` is added to the server's configuration file, and overrides ours.
    pub async fn start_with(config: &str) -> Self {
        let (port, data) = (free_port(), scratch_folder());
        configure(&data, port, config);
        Self { process: launch(&data).await, port, proxy: None, data }
    }

    pub async fn for_case(needs: Needs) -> Self {
        let server = Self::start().await;
        Self { proxy: needs.drops.then(|| Proxy::to(server.port)), ..server }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Kills the server, and starts it on the same port and data with another configuration.
    pub async fn restart_with(&mut self, config: &str) {
        configure(&self.data, self.port, config);
        self.come_up().await;
    }

    /// Asks `$JS.API.<path>` without credentials, and returns the answer even if it is an error.
    pub async fn api(&self, path: &str, request: Value) -> Value {
        let body = if request.is_null() { String::new() } else { request.to_string() };
        let inbox = format!("_INBOX.{}", fastrand::u64(..));
        let commands = format!(
            "CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\nPUB $JS.API.{path} {inbox} {}\r\n{body}\r\n",
            body.len()
        );
        let asking = async {
            let mut socket = TcpStream::connect(("127.0.0.1", self.port)).await.expect("a connection to NATS");
            socket.write_all(commands.as_bytes()).await.expect("a request to NATS");
            let mut lines = BufReader::new(socket).lines();
            let mut line = async || lines.next_line().await.ok().flatten().expect("an answer from NATS");
            while !line().await.starts_with("MSG ") {}
            serde_json::from_str(&line().await).expect("an answer in JSON")
        };
        within("NATS to answer", asking).await
    }

    pub async fn add_stream(&self, name: &str, subjects: &[&str]) {
        let answer = self.api(&format!("STREAM.CREATE.{name}"), json!({ "name": name, "subjects": subjects })).await;
        assert_eq!(answer["error"], Value::Null);
    }
}

#[async_trait(?Send)]
impl Backend for NatsServer {
    fn component_type(&self) -> &'static str {
        "pubsub.jetstream"
    }

    fn settings(&self) -> Settings {
        vec![("natsURL", format!("nats://127.0.0.1:{}", self.proxy.as_ref().map_or(self.port, Proxy::port)))]
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        vec![("ackWait", duration::format(lease))]
    }

    fn odd_names(&self) -> (&'static str, &'static str) {
        ("a.b:{c}/'é\"*", "x.y %'z/>")
    }

    fn quirks(&self) -> Quirks {
        Quirks { forgets_failures: true, peeks_finished: true, added_metadata: &["Topic"], ..Quirks::default() }
    }

    async fn create_topic(&self, topic: &str, _partitions: u32) {
        self.add_stream(&topic.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"), &[topic]).await;
    }

    fn server_pid(&self) -> Option<u32> {
        Some(self.process.id())
    }

    fn go_down(&mut self) {
        self.process.kill();
    }

    async fn come_up(&mut self) {
        self.process.kill();
        self.process = launch(&self.data).await;
    }

    async fn drop_connections(&self) {
        self.proxy.as_ref().expect("a server for a case that drops connections").drop_connections();
    }
}

fn configure(data: &TempDir, port: u16, config: &str) {
    let ours = format!("listen: \"127.0.0.1:{port}\"\nmax_payload: 4MB\njetstream {{ store_dir: store }}");
    std::fs::write(data.path().join("nats.conf"), format!("{ours}\n{config}\n")).expect("a configuration file");
}

async fn launch(data: &TempDir) -> Process {
    let mut command = Command::new("nats-server");
    command.env("PATH", std::env::var("PATH").unwrap_or_default() + SEARCHED_TOO);
    let process = Process::spawn_server("nats-server", command.args(["-c", "nats.conf"]).current_dir(data));
    process.logged("Server is ready").await;
    process
}
