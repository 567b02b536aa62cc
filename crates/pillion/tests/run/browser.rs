//! The console that a run serves, in headless Chromium.

use super::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[tokio::test]
async fn a_job_fails_and_the_page_says_why_and_replays_it() {
    let project = Project::with_worker("scale: {cooldownPeriod: 1}");
    let subscriptions =
        r#"[{"pubsubname": "pubsub", "topic": "jobs", "route": "/", "metadata": {"maxAttempts": "1"}}]"#;
    project.write("subscriptions.json", subscriptions);
    project.write("res/slip.yaml", "apiVersion: dapr.io/v1alpha1\nkind: Subscripton\nmetadata: {name: slip}\n");
    let broker = pillion_testkit::TestBroker::sqlite();
    project.write("res/pubsub.yaml", &broker.component("pubsub"));
    let port = free_port().to_string();
    let run = Process::spawn(
        "pillion run",
        project.command(&["-f", ".", "--console-port", &port]).env("PILLION_CONSOLE_TOKEN", "sesame"),
    );
    let url = format!("http://127.0.0.1:{port}");
    run.logged(&format!("console on {url}")).await;

    let mut node = Command::new("node");
    node.arg(format!("{ROOT}/tests/console/drive.js")).arg(url).arg(project.path(""));
    let browser =
        Process::spawn("the browser", node.env("NODE_PATH", format!("{ROOT}/target/tools/console/node_modules")));
    // Each of its steps has a limit of its own.
    while browser.exit_status().is_none() {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    assert!(browser.exited().await.success());
    assert_eq!(run.log().matches("finished first").count(), 1);
}
