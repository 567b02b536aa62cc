use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::duration;
use redis::FromRedisValue;
use tempfile::TempDir;

use crate::{Backend, Process, Settings, free_port, scratch_folder};

/// A `redis-server` of the test's own, which has every write on disk before it answers.
pub struct RedisServer {
    process: Process,
    port: u16,
    arguments: Vec<String>,
    data: TempDir,
}

impl RedisServer {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// `arguments` come last on the command line, so they override ours.
    pub async fn start_with(arguments: &[&str]) -> Self {
        Self::start_with_file("", arguments).await
    }

    /// With a configuration file, which a sentinel keeps its state in.
    pub(crate) async fn start_with_file(configuration: &str, arguments: &[&str]) -> Self {
        let (port, data) = (free_port(), scratch_folder());
        std::fs::write(data.path().join("redis.conf"), configuration).expect("a configuration file");
        let ours = format!("redis.conf --bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always");
        let arguments: Vec<_> = ours.split(' ').chain(["--save", ""]).chain(arguments.iter().copied()).collect();
        let arguments: Vec<_> = arguments.into_iter().map(String::from).collect();
        Self { process: launch(&arguments, &data).await, port, arguments, data }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// As `redisHost` takes it.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// For `kill`, and for freezing it with a signal.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Kills the server if it runs, and starts it on the same port with the same data.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.arguments, &self.data).await;
    }

    /// Runs one command as the default user, on a new connection.
    pub async fn command<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let answer = async {
            let client = redis::Client::open(("127.0.0.1", self.port))?;
            let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
            redis::Cmd::new().arg(words).query_async(&mut connection).await
        };
        crate::within("Redis to answer", answer).await.unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }
}

#[async_trait(?Send)]
impl Backend for RedisServer {
    fn component_type(&self) -> &'static str {
        "pubsub.redis"
    }

    fn settings(&self) -> Settings {
        vec![("redisHost", self.address())]
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        lease_settings(lease)
    }

    fn server_pid(&self) -> Option<u32> {
        Some(self.process.id())
    }

    fn go_down(&mut self) {
        self.process.kill();
    }

    async fn come_up(&mut self) {
        self.restart().await;
    }

    async fn drop_connections(&self) {
        self.command::<u64>(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    }
}

pub(crate) fn lease_settings(lease: Duration) -> Settings {
    vec![("processingTimeout", duration::format(lease))]
}

async fn launch(arguments: &[String], data: &TempDir) -> Process {
    let process = Process::spawn_server("redis-server", Command::new("redis-server").args(arguments).current_dir(data));
    let is_sentinel = arguments.iter().any(|argument| argument == "--sentinel");
    process.logged(if is_sentinel { "+monitor" } else { "Ready to accept connections" }).await;
    process
}
