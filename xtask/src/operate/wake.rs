//! From just before a publish, with no replica up, until the app's process runs.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use http::Request;
use pillion_testkit::{PUBSUB, Process, Signal, eventually, free_port, send, subscription};
use serde_json::json;
use tokio::time::sleep;

use super::{Site, print_row};

const WORKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/run/worker.py");

pub async fn measure(broker: &str, site: &Site<'_>) -> Result<()> {
    let port = free_port();
    let command = ["sh", "-c", "date +%s%N > started; exec python3 \"$0\"", WORKER];
    let apps = json!([
        {"appID": "publisher", "appDirPath": ".", "daprHTTPPort": port},
        {"appID": "worker", "appDirPath": ".", "appPort": free_port(), "command": command, "scale": {"cooldownPeriod": 0}},
    ]);
    fs::write(
        site.path("dapr.yaml"),
        json!({"version": 1, "common": {"resourcesPath": "res"}, "apps": apps}).to_string(),
    )?;
    fs::write(site.path("subscriptions.json"), json!([subscription(&site.topic)]).to_string())?;
    fs::write(site.path("job"), "")?;
    let run = Process::spawn("pillion run", &mut site.command("run -f ."));

    let mut times = Vec::new();
    for round in 0..site.runs {
        eventually("zero replicas", async || run.log().matches("scaling to 0").count() > round as usize).await;
        // Uneven pauses, so that publishes fall at all points between two counts.
        sleep(Duration::from_millis(1000 + u64::from(round) * 37)).await;
        let request =
            Request::post(format!("/v1.0/publish/{PUBSUB}/{}", site.topic)).header("content-type", "application/json");
        let before = SystemTime::now();
        let reply = send(port, request.body(r#"{"name": "job"}"#)?).await.map_err(|error| anyhow!(error))?;
        ensure!(reply.status == 204, "the publish failed: {}", reply.text());
        eventually("the job", async || run.log().matches("finished job").count() > round as usize).await;
        let started = UNIX_EPOCH + Duration::from_nanos(fs::read_to_string(site.path("started"))?.trim().parse()?);
        times.push(started.duration_since(before)?);
    }
    run.signal(Signal::TERM);
    run.exited().await;
    print_row(broker, "Waking from zero", times);
    Ok(())
}
