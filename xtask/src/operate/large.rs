//! Whole commands, with a million messages waiting and 100,000 dead letters.

use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Result, ensure};
use pillion_testkit::{Sidecar, TestApp, subscription};
use serde_json::Value;

use super::{Site, print_row};

const WAITING: usize = 1_000_000;
const DEAD: usize = 100_000;
const PAYLOAD: usize = 200;

pub async fn measure(broker: &str, site: &Site<'_>) -> Result<()> {
    let files = format!("--resources-path res --app-id worker --topic {} --json", site.topic);
    let ask = |words: &str, input: Option<File>| -> Result<Value> {
        let mut command = site.command(&format!("{words} {files}"));
        input.into_iter().for_each(|input| _ = command.stdin(input));
        let output = command.output()?;
        ensure!(output.status.success(), "{words} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    let publish = |words: &str, count| {
        fs::write(site.path("lines"), format!("{:?}\n", "x".repeat(PAYLOAD)).repeat(count))?;
        ask(words, Some(File::open(site.path("lines"))?))
    };
    ask("provision", None)?;
    // With no envelope around them, these are parked at once.
    publish("publish --raw", DEAD)?;
    let app = TestApp::start([subscription(&site.topic)]).await;
    let job = [
        "--log-level=fatal".to_owned(),
        format!("--max-messages={DEAD}"),
        format!("--resources-path={}", site.path("res").display()),
    ];
    let sidecar = Sidecar::builder(site.pillion, "worker").app(&app).args(job).spawn();
    ensure!(sidecar.exited().await.success(), "the sidecar failed: {}", sidecar.log());
    publish("publish", WAITING)?;

    let status = ask("status", None)?["subscriptions"][0].take();
    ensure!(status["waiting"] == WAITING && status["parked"] == DEAD, "the counts are wrong: {status}");
    for words in ["status", "dead list", "peek"] {
        let time = |_| {
            let start = Instant::now();
            ask(words, None).map(|_| start.elapsed())
        };
        print_row(broker, &format!("`{words}`"), (0..site.runs).map(time).collect::<Result<_>>()?);
    }
    let last = ask("dead list --limit 0", None)?["letters"][DEAD - 1]["id"].as_str().unwrap_or_default().to_owned();
    for (what, words) in [
        ("`dead replay` of the last", format!("dead replay {last}")),
        ("`dead replay --all`", "dead replay --all".into()),
    ] {
        let start = Instant::now();
        ask(&words, None)?;
        print_row(broker, what, vec![start.elapsed()]);
    }
    ensure!(
        ask("status", None)?["subscriptions"][0]["waiting"] == WAITING + DEAD,
        "not every letter was replayed once"
    );
    Ok(())
}
