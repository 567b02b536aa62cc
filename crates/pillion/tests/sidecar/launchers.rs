//! Under the name `daprd`, the command lines of Dapr's CLI, word for word and in its order.

use std::process::Command;

use pillion_testkit::{Process, eventually, free_port};

use super::*;

/// `dapr run --app-id app`, after `dapr init`.
const PLAIN: &str = "--config .dapr/config.yaml --app-protocol http --log-level info --app-max-concurrency -1 \
    --placement-host-address localhost:50005 --components-path .dapr/components --max-body-size 4Mi \
    --read-buffer-size 4Ki --scheduler-host-address localhost:50006 --app-id app --app-port 0 --dapr-http-port HTTP \
    --dapr-grpc-port GRPC --profile-port -1 --metrics-port METRICS --dapr-internal-grpc-port 40001";

/// With every option of `dapr run` that leaves the API on its ports.
const FULL: &str = "--config .dapr/config.yaml --app-protocol http --dapr-listen-addresses 127.0.0.1 --enable-profiling \
    --log-level debug --app-max-concurrency 2 --placement-host-address localhost:50005 \
    --components-path .dapr/components --resources-path .dapr/components --resources-path .dapr/more \
    --max-body-size 16Mi --read-buffer-size 16Ki --enable-app-health-check --app-health-check-path /healthz \
    --app-health-probe-interval 3 --app-health-probe-timeout 2000 --app-health-threshold 2 --enable-api-logging \
    --scheduler-host-address localhost:50006 --app-id app --app-channel-address localhost --app-port APP \
    --dapr-http-port HTTP --dapr-grpc-port GRPC --profile-port 40002 --metrics-port METRICS \
    --dapr-internal-grpc-port 40001 --enable-mtls --sentry-address localhost:50001 --log-as-json";

#[tokio::test]
async fn it_starts_as_dapr_run_starts_daprd() {
    let (home, app) = (tempfile::tempdir().unwrap(), TestApp::start([subscription("jobs")]).await);
    let path = |name: &str| home.path().join(".dapr").join(name);
    ["bin", "components", "more"].iter().for_each(|folder| std::fs::create_dir_all(path(folder)).unwrap());
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_pillion"), path("bin/daprd")).unwrap();
    let zipkin = format!("http://127.0.0.1:{}/api/v2/spans", free_port());
    let tracing = format!("tracing: {{samplingRate: '1', zipkin: {{endpointAddress: '{zipkin}'}}}}");
    std::fs::write(path("config.yaml"), resource("Configuration", "daprConfig", &tracing)).unwrap();
    std::fs::write(path("components/pubsub.yaml"), TestBroker::in_memory().component(PUBSUB)).unwrap();

    for line in [PLAIN, FULL] {
        let http = free_port();
        let ports = [("HTTP", http), ("GRPC", free_port()), ("METRICS", free_port()), ("APP", app.port())];
        let line = ports.iter().fold(line.to_owned(), |line, (name, port)| line.replace(name, &port.to_string()));
        let daprd = Process::spawn("daprd", Command::new(path("bin/daprd")).args(line.split(' ')).current_dir(&home));
        eventually("health", async || {
            assert_eq!(daprd.exit_status(), None);
            send(http, Request::get("/v1.0/healthz").body("").unwrap()).await.is_ok_and(|reply| reply.status == 204)
        })
        .await;

        // `dapr list` and `dapr stop` go by the process's name and by these keys.
        assert_eq!(std::fs::read_to_string(format!("/proc/{}/comm", daprd.id())).unwrap(), "daprd\n");
        assert_eq!(request(http, "PUT", "/v1.0/metadata/cliPID", &[], "7").await.status, 204);
        assert_eq!(request(http, "GET", "/v1.0/metadata", &[], "").await.json()["extended"]["cliPID"], "7");
        assert_eq!(request(http, "POST", &publish_path("jobs"), &[("content-type", JSON)], "1").await.status, 204);
        if line.contains("--enable-app-health-check") {
            assert_eq!(app.next_call().await.data(), 1);
        }
    }
}
