//! Starting and stopping.

use pillion_core::{Group, Queue};
use pillion_testkit::{Signal, TestBroker, free_port};

use crate::grpc::*;
use crate::*;

/// The messages of `jobs` that the app has not finished.
pub async fn unfinished(broker: &mut TestBroker) -> u64 {
    let group = Group { topic: "jobs".into(), consumer_id: "app".into(), ..Group::default() };
    let backlog = broker.open(&pillion_redis::DESCRIPTOR).backlog(&group, Queue::Live).await.unwrap();
    backlog.waiting + backlog.running.unwrap()
}

#[tokio::test]
async fn a_running_grpc_call_is_acknowledged_and_nothing_new_is_taken() {
    let (mut broker, app) = (TestBroker::redis().await, GrpcApp::start([topic("jobs")]).await);
    let sidecar = bare().broker(&broker).app_at(app.port, "grpc").start().await;
    sidecar.publish("jobs", 1).await;
    let call = app.next_call().await;
    // A launcher passes on what the terminal has sent too.
    for signal in [Signal::STOP, Signal::TERM, Signal::INT, Signal::CONT] {
        sidecar.signal(signal);
    }
    sidecar.answers("/v1.0/healthz", |reply| reply.status == 500).await;
    assert_eq!(sidecar.get("/v1.0/healthz/outbound").await.status, 204);
    client(&sidecar).publish_event(publication("jobs", JSON, "2")).await.unwrap();
    app.expect_no_call().await;
    call.say(Verdict::Success);
    assert!(sidecar.exited().await.success());
    assert_eq!(unfinished(&mut broker).await, 1);
}

#[tokio::test]
async fn a_grace_period_a_second_signal_or_force_ends_the_drain() {
    for way in ["grace", "signal", "force"] {
        let mut broker = TestBroker::redis().await;
        let seconds = if way == "grace" { "1" } else { "-1" };
        let (app, sidecar) = pair(bare().broker(&broker).args(["--dapr-graceful-shutdown-seconds", seconds])).await;
        sidecar.publish("jobs", 1).await;
        let _never_answered = app.next_call().await;
        sidecar.signal(Signal::TERM);
        sidecar.logged("stopping").await;
        match way {
            "signal" => {
                app.expect_no_call(QUIET).await;
                sidecar.signal(Signal::INT);
            }
            "force" => {
                drop(request(sidecar.http_port, "POST", "/v1.0/shutdown", &[("dapr-force-shutdown", "true")], "").await)
            }
            _ => {}
        }
        assert_eq!((sidecar.exited().await.code(), unfinished(&mut broker).await), (Some(1), 1), "{way}");
    }
}

#[tokio::test]
async fn a_block_period_keeps_the_api_up_until_the_app_is_unhealthy() {
    let flags = "--dapr-block-shutdown-duration 1h --enable-app-health-check --app-health-probe-interval 1 --app-health-threshold 2";
    let (app, sidecar) = pair(in_memory().args(flags.split(' '))).await;
    sidecar.logged("the app is healthy").await;
    sidecar.signal(Signal::TERM);
    sidecar.logged("Blocking graceful shutdown for 1h").await;
    sidecar.publish("jobs", 1).await;
    app.expect_no_call(QUIET).await;
    app.serve("/healthz", 500, "");
    assert!(sidecar.exited().await.success());
}

#[tokio::test]
async fn the_shutdown_api_answers_and_then_stops() {
    let sidecar = in_memory().args(["--dapr-block-shutdown-duration", "1h"]).start().await;
    client(&sidecar).shutdown(ShutdownRequest {}).await.unwrap();
    assert!(sidecar.exited().await.success());
}

#[tokio::test]
async fn publishing_and_metadata_work_before_the_app_listens() {
    let port = free_port();
    let sidecar = in_memory().app_at(port, "http").spawn();
    sidecar.answers("/v1.0/healthz/outbound", |reply| reply.status == 204).await;
    sidecar.publish("jobs", 1).await;
    assert_eq!(request(sidecar.http_port, "PUT", "/v1.0/metadata/appPID", &[], "42").await.status, 204);
    let metadata = sidecar.get("/v1.0/metadata").await.json();
    assert_eq!(
        (&metadata["extended"]["appPID"], &metadata["appConnectionProperties"]["port"]),
        (&"42".into(), &port.into())
    );
    assert_eq!(sidecar.get("/v1.0/healthz").await.json()["errorCode"], "ERR_HEALTH_NOT_READY");
    assert_eq!(request(sidecar.http_port, "PUT", "/v1.0/metadata/k", &[], vec![b'x'; 2 << 20]).await.status, 413);
}

#[tokio::test]
async fn what_cannot_work_stops_the_start_and_names_the_cause() {
    let (middleware, _file) =
        configured(bare(), "httpPipeline: {handlers: [{name: auth, type: middleware.http.oauth2}]}");
    let unknown = resource("Component", "bus", "type: pubsub.pigeon, version: v1");
    for (builder, code, cause) in [
        (bare().args(["--no-such-flag"]), 2, "--no-such-flag"),
        (bare().args(["--max-body-size", "lots"]), 2, "such as 4Mi"),
        (bare().args(["--app-id", "a.b"]), 1, "has a dot"),
        (bare().args(["--mode", "kubernetes"]), 1, "pillion manifest kubernetes"),
        (bare().args(["--dapr-listen-addresses", "192.0.2.1"]), 1, "cannot listen on port"),
        (bare().env("DAPR_API_TOKEN", " "), 1, "DAPR_API_TOKEN is blank"),
        (bare().resource("bus.yaml", unknown), 1, "pubsub.redis"),
        (middleware, 1, "httpPipeline"),
    ] {
        let sidecar = builder.spawn();
        assert_eq!(sidecar.exited().await.code(), Some(code), "{cause}");
        assert!(sidecar.log().contains(cause), "{cause}: {}", sidecar.log());
    }
}

#[tokio::test]
async fn a_broken_file_is_named_and_the_rest_runs() {
    let (app, sidecar) = pair(in_memory().resource("broken.yaml", "kind: [Subscription")).await;
    sidecar.logged("broken.yaml:").await;
    sidecar.publish("jobs", 1).await;
    assert_eq!(app.next_call().await.data(), 1);
}

#[tokio::test]
async fn named_daprd_it_takes_a_launchers_command_line() {
    let folder = tempfile::tempdir().unwrap();
    let daprd = folder.path().join("daprd");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_pillion"), &daprd).unwrap();
    let version = std::process::Command::new(&daprd).arg("--version").output().unwrap().stdout;
    assert_eq!(version, format!("{}\n", env!("CARGO_PKG_VERSION")).as_bytes());

    let flags = "-app-port 0 --app-protocol http --app-max-concurrency -1 --profile-port -1 --dapr-internal-grpc-port 1 \
                 --placement-host-address localhost:50005 --scheduler-host-address localhost:50006 --max-body-size -1 \
                 --read-buffer-size -1 --enable-mtls --actors-placement-startup-timeout 30s --log-file-compression";
    let sidecar = Sidecar::builder(&daprd, "app").args(flags.split(' ')).start().await;
    let waited = std::process::Command::new(&daprd)
        .args(["--wait", "--dapr-http-port", &sidecar.http_port.to_string()])
        .output()
        .unwrap();
    assert!(waited.status.success() && waited.stderr.is_empty());
}
