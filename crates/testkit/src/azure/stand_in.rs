use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::{KEY, source, tool};
use crate::{Certificates, PATIENCE, Pem, Process, free_port};

/// A Service Bus and Event Hubs namespace of the test's own. One port serves AMQP and HTTP, with or without TLS.
pub struct StandIn {
    process: Process,
    port: u16,
    control_port: u16,
    certificates: Certificates,
}

impl StandIn {
    pub async fn start() -> Self {
        let (port, control_port, certificates) = (free_port(), free_port(), Certificates::generate());
        let mut command = Command::new("node");
        command.arg(source("main.js")).env("NODE_PATH", tool("stand-in/node_modules"));
        command.args(["--port", &port.to_string(), "--control-port", &control_port.to_string()]);
        command.args(["--cert", &certificates.server_cert.path, "--key", &certificates.server_key.path]);
        let process = Process::spawn_server("the Azure stand-in", &mut command);
        process.logged("ready: ").await;
        Self { process, port, control_port, certificates }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// As `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn control_address(&self) -> String {
        format!("127.0.0.1:{}", self.control_port)
    }

    /// Who signed its certificate.
    pub fn authority(&self) -> &Pem {
        &self.certificates.authority
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// With every right, and without TLS.
    pub fn connection_string(&self) -> String {
        self.connection_string_for("manage")
    }

    /// `policy` is `manage`, `send-listen`, `send` or `listen`.
    pub fn connection_string_for(&self, policy: &str) -> String {
        format!("{};UseDevelopmentEmulator=true", self.access(policy))
    }

    pub fn tls_connection_string(&self) -> String {
        self.access("manage")
    }

    fn access(&self, policy: &str) -> String {
        format!("Endpoint=sb://{};SharedAccessKeyName={policy};SharedAccessKey={KEY}", self.address())
    }

    /// A bearer token with every right, for an audience or scope such as `https://servicebus.azure.net`.
    pub fn entra_token(&self, audience: &str, lifetime: Duration) -> String {
        let token = self.control("token", json!({"audience": audience, "lifetimeMs": lifetime.as_millis()}));
        token.as_str().expect("a token").to_owned()
    }

    /// Changes some of the settings that the README lists.
    pub fn configure(&self, settings: Value) {
        self.control("configure", settings);
    }

    /// Makes a queue, or a `TOPIC/Subscriptions/NAME` with its topic. `description` is spelt as in the admin API.
    pub fn create(&self, path: &str, description: Value) {
        let topic = path.split_once("/Subscriptions/").map(|(topic, _)| topic);
        if let Some(topic) = topic.filter(|topic| self.state()["entities"].get(topic).is_none()) {
            self.control("create", json!({"kind": "Topic", "path": topic}));
        }
        let kind = if topic.is_some() { "Subscription" } else { "Queue" };
        self.control("create", json!({"kind": kind, "path": path, "description": description}));
    }

    /// Makes an event hub unless it exists, and adds consumer groups to it.
    pub fn create_hub(&self, name: &str, partitions: u32, groups: &[&str]) {
        self.control("create-hub", json!({"name": name, "partitions": partitions, "groups": groups}));
    }

    /// `entities` and `hubs` by name, and the `counts` of operations.
    pub fn state(&self) -> Value {
        self.control("state", json!({}))
    }

    pub fn lose_locks(&self) {
        self.control("lose-locks", json!({}));
    }

    pub fn drop_connections(&self) {
        self.control("drop-connections", json!({}));
    }

    /// Closes its port and every connection. Locks are lost, and data is kept.
    pub fn go_down(&self) {
        self.control("go-down", json!({}));
    }

    pub fn come_up(&self) {
        self.control("come-up", json!({}));
    }

    /// Runs a command of the control port. It blocks, so that code which cannot await may call it.
    pub fn control(&self, command: &str, input: Value) -> Value {
        let input = input.to_string();
        let request = format!("POST /{command} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{input}", input.len());
        let exchange = || {
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.control_port))?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(request.as_bytes())?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).map(|_| reply)
        };
        let reply = exchange().unwrap_or_else(|error| panic!("the stand-in did not answer {command}: {error}"));
        let (head, body) = reply.split_once("\r\n\r\n").expect("an HTTP reply");
        assert!(head.starts_with("HTTP/1.1 200"), "the stand-in refused {command}: {body}");
        serde_json::from_str(body).expect("JSON")
    }
}
