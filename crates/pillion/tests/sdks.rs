//! Dapr's official SDKs against the sidecar. tests/sdk/README.md says what their apps do with each job.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pillion_core::{Group, Queue};
use pillion_testkit::{PUBSUB, Process, Sidecar, Signal, TestApp, TestBroker, eventually, free_port, subscription};
use serde_json::{Value, json};
use tempfile::TempDir;

const PILLION: &str = env!("CARGO_BIN_EXE_pillion");
const APPS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/sdk");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/workers/worker");
const INSTALLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools/sdks");
const APP_ID: &str = "worker";
const TOPIC: &str = "jobs";
const LEASE: Duration = Duration::from_secs(3);
/// Long enough for a lease that is not renewed to lapse and be noticed.
const PAST_THE_LEASE: Duration = Duration::from_millis(4500);
/// gRPC servers end a call after about 40 to 50 s if its client keeps pinging them.
const PAST_PING_LIMITS: Duration = Duration::from_secs(70);

#[derive(Clone, Copy)]
enum Sdk {
    Python,
    JavaScript,
    Go,
    Java,
}

impl Sdk {
    /// `example` chooses the worker of the docs in place of the test app.
    fn command(self, example: bool) -> Command {
        let (folder, remedy) = match self {
            Self::Python => ("python", "scripts/setup/sdks.sh"),
            Self::JavaScript => ("js", "scripts/setup/sdks.sh"),
            Self::Go => ("go", "tests/sdk/build-go-and-java"),
            Self::Java => ("java", "tests/sdk/build-go-and-java"),
        };
        let (source, installed) =
            (if example { EXAMPLE.into() } else { format!("{APPS}/{folder}/app") }, format!("{INSTALLED}/{folder}"));
        assert!(Path::new(&installed).exists(), "the SDK is not installed: run {remedy}");
        let words = match self {
            Self::Python => vec![format!("{installed}/bin/python"), format!("{source}.py")],
            Self::JavaScript => vec!["node".into(), format!("{source}.js")],
            Self::Go => vec![format!("{installed}/app")],
            Self::Java => vec!["java".into(), "-cp".into(), format!("{installed}:{installed}/lib/*"), "App".into()],
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("NODE_PATH", format!("{installed}/node_modules"));
        command
    }
}

/// An app on an SDK, with its sidecar and a Redis of their own.
struct Replica {
    app: Process,
    sidecar: Sidecar,
    broker: TestBroker,
    folder: TempDir,
}

impl Replica {
    /// `arguments` are the app's, and start with its way to subscribe.
    async fn start(sdk: Sdk, arguments: &[&str], options: &[(&str, u32)]) -> Self {
        let broker = TestBroker::redis().await.with_lease(LEASE);
        let broker = options.iter().fold(broker, |broker, (name, value)| broker.with_option(name, value));
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let sidecar = Sidecar::builder(PILLION, APP_ID).broker(&broker);
        let sidecar = if arguments[0] == "stream" { sidecar } else { sidecar.app_at(port, arguments[0]) }.spawn();
        sidecar.answers("/v1.0/healthz/outbound", |reply| reply.status == 204).await;

        let mut command = sdk.command(arguments.contains(&"example"));
        command.args(arguments).current_dir(&folder).env_remove("DAPR_API_TOKEN").env_remove("APP_API_TOKEN");
        let ports = [("APP_PORT", port), ("DAPR_HTTP_PORT", sidecar.http_port), ("DAPR_GRPC_PORT", sidecar.grpc_port)];
        let app = Process::spawn("the SDK's app", command.envs(ports.map(|(name, port)| (name, port.to_string()))));
        sidecar.subscribed(TOPIC).await;
        Self { app, sidecar, broker, folder }
    }

    async fn publish(&self, name: &str) {
        self.sidecar.publish(TOPIC, json!({ "name": name })).await;
    }

    async fn finished(&self, names: &[&str]) {
        for name in names {
            self.app.logged(&format!("finished {name}\n")).await;
        }
    }

    /// The attempt that the handler saw at each call for this job.
    fn attempts(&self, name: &str) -> Vec<String> {
        let start = format!("started {name} attempt ");
        self.app.log().lines().filter_map(|line| Some(line.strip_prefix(&start)?.to_owned())).collect()
    }

    fn let_go(&self) {
        fs::write(self.folder.path().join("go"), "").unwrap();
    }

    /// Waits until the subscription has this many messages waiting and running.
    async fn has(&self, waiting: u64, running: u64) {
        let broker = self.broker.open(&pillion_redis::DESCRIPTOR);
        let group = Group { topic: TOPIC.into(), consumer_id: APP_ID.into(), ..Group::default() };
        eventually(&format!("{waiting} waiting and {running} running"), async || {
            let backlog = broker.backlog(&group, Queue::Live).await.unwrap();
            (backlog.waiting, backlog.running) == (waiting, Some(running))
        })
        .await;
    }

    async fn dead(&self, command: &[&str]) -> Value {
        let mut pillion = tokio::process::Command::new(PILLION);
        pillion.arg("dead").args(command).args(["--json", "--app-id", APP_ID, "--pubsub", PUBSUB, "--topic", TOPIC]);
        let output = pillion.arg("--resources-path").arg(self.sidecar.resources()).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    async fn publishes_and_retries(&self, attempts: [&str; 2]) {
        self.publish("fan").await;
        self.publish("retry").await;
        self.finished(&["fan", "single", "bulk-1", "bulk-2", "retry"]).await;
        self.has(0, 0).await;
        for name in ["fan", "single", "bulk-1", "bulk-2"] {
            assert_eq!(self.attempts(name), attempts[..1], "{name}");
        }
        assert_eq!(self.attempts("retry"), attempts);
    }

    /// The replica must have a limit of one call. A rival is ready to take whatever it lets go of.
    async fn keeps_a_slow_job_through_a_drain(&self, for_at_least: Duration) {
        self.publish("slow").await;
        self.app.logged("started slow").await;
        self.publish("next").await;
        let rival = TestApp::start([subscription(TOPIC)]).await;
        let _rivals_sidecar = Sidecar::builder(PILLION, APP_ID).broker(&self.broker).app(&rival).start().await;
        let rival_gets = async |name: &str| {
            let call = rival.next_call().await;
            assert_eq!(call.data()["name"], name);
            call.succeed();
        };
        rival_gets("next").await;
        rival.expect_no_call(for_at_least).await;

        self.sidecar.signal(Signal::TERM);
        rival.expect_no_call(PAST_THE_LEASE).await;
        assert_eq!(self.sidecar.exit_status(), None, "the sidecar did not wait for the call");
        self.let_go();
        self.finished(&["slow"]).await;
        assert!(self.sidecar.exited().await.success());
        rival_gets("after-slow").await;
        self.has(0, 0).await;
        assert_eq!([self.attempts("slow").len(), self.attempts("next").len()], [1, 0]);
    }
}

const SHOWN: [&str; 2] = ["1", "2"];
const HIDDEN: [&str; 2] = ["?", "?"];

async fn works(sdk: Sdk, way: &str, attempts: [&str; 2], slow: Duration) {
    let replica = Replica::start(sdk, &[way], &[("maxConcurrency", 1)]).await;
    replica.publishes_and_retries(attempts).await;
    replica.keeps_a_slow_job_through_a_drain(slow).await;
}

macro_rules! cases {
    ($($(#[$attribute:meta])? $name:ident: $sdk:ident, $way:literal, $attempts:ident, $slow:ident;)*) => {$(
        #[tokio::test]
        $(#[$attribute])?
        async fn $name() {
            works(Sdk::$sdk, $way, $attempts, $slow).await;
        }
    )*};
}

cases! {
    python_over_http: Python, "http", SHOWN, PAST_THE_LEASE;
    python_over_grpc: Python, "grpc", SHOWN, PAST_THE_LEASE;
    python_on_a_stream: Python, "stream", HIDDEN, PAST_THE_LEASE;
    javascript_over_http: JavaScript, "http", SHOWN, PAST_THE_LEASE;
    javascript_over_grpc: JavaScript, "grpc", SHOWN, PAST_THE_LEASE;
    #[ignore = "needs Go: see docs/sdks.md"]
    go_over_http: Go, "http", SHOWN, PAST_THE_LEASE;
    #[ignore = "needs Go: see docs/sdks.md"]
    go_over_grpc: Go, "grpc", SHOWN, PAST_THE_LEASE;
    #[ignore = "needs Go: see docs/sdks.md"]
    go_on_a_stream: Go, "stream", HIDDEN, PAST_THE_LEASE;
    #[ignore = "needs a JDK and Maven: see docs/sdks.md"]
    java_on_a_stream: Java, "stream", HIDDEN, PAST_THE_LEASE;
    #[ignore = "takes over a minute: see docs/sdks.md"]
    no_ping_ends_a_long_call_to_python: Python, "grpc", SHOWN, PAST_PING_LIMITS;
    #[ignore = "needs Go and takes over a minute: see docs/sdks.md"]
    no_ping_ends_a_long_call_to_go: Go, "grpc", SHOWN, PAST_PING_LIMITS;
}

#[tokio::test]
async fn javascript_subscribes_in_bulk() {
    for way in ["http", "grpc"] {
        let replica = Replica::start(Sdk::JavaScript, &[way, "bulk"], &[]).await;
        replica.publish("fan").await;
        replica.publish("retry").await;
        replica.finished(&["fan", "single", "bulk-1", "bulk-2", "retry"]).await;
        replica.has(0, 0).await;
        let calls = ["fan", "single", "bulk-1", "bulk-2", "retry"].map(|name| replica.attempts(name).len());
        assert_eq!(calls, [1, 1, 1, 1, 2], "over {way}");
    }
}

#[tokio::test]
async fn a_python_stream_with_no_written_limit_takes_nothing_ahead_of_a_slow_job() {
    let replica = Replica::start(Sdk::Python, &["stream"], &[]).await;
    for name in ["slow", "a", "b", "c"] {
        replica.publish(name).await;
    }
    replica.app.logged("started slow").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    replica.has(3, 1).await;
    replica.let_go();
    replica.finished(&["slow", "a", "b", "c"]).await;
}

#[tokio::test]
async fn a_python_stream_handler_that_raises_costs_the_waiting_events_nothing() {
    const WAITING: [&str; 5] = ["a", "b", "c", "d", "e"];
    // With one attempt, any event that is charged for the failure becomes a dead letter.
    let replica = Replica::start(Sdk::Python, &["stream"], &[("maxConcurrency", 8), ("maxAttempts", 1)]).await;
    replica.publish("raise").await;
    replica.app.logged("started raise").await;
    for name in WAITING {
        replica.publish(name).await;
    }
    replica.has(0, 6).await;
    replica.let_go();
    replica.finished(&WAITING).await;
    replica.has(0, 0).await;
    assert_eq!(WAITING.map(|name| replica.attempts(name).len()), [1; 5]);

    let letters = replica.dead(&["list"]).await["letters"].take();
    assert_eq!(Vec::from_iter(letters.as_array().unwrap().iter().map(|letter| &letter["data"]["name"])), ["raise"]);
    assert_eq!(replica.dead(&["replay", "--all"]).await["replayed"], 1);
    replica.finished(&["raise"]).await;
}

#[tokio::test]
async fn the_example_workers_retry_a_job_that_raises_and_pay_once_for_a_repeated_one() {
    for (sdk, protocol) in [(Sdk::Python, "http"), (Sdk::JavaScript, "grpc")] {
        let replica = Replica::start(sdk, &[protocol, "example"], &[("maxAttempts", 2)]).await;
        for job in [
            json!({ "jobId": "good", "seconds": 0.2 }),
            json!({ "jobId": "good", "seconds": 0 }),
            json!({ "jobId": "bad" }),
        ] {
            replica.sidecar.publish(TOPIC, job).await;
        }
        replica.sidecar.logged("parked a message as failed").await;
        replica.has(0, 0).await;
        assert_eq!(["started good", "started bad"].map(|line| replica.app.log().matches(line).count()), [1, 2]);
    }
}
