//! Running to completion.

use pillion_testkit::{Process, TestApp, TestBroker, subscription};

use crate::life::unfinished;
use crate::*;

async fn with_backlog(count: u32) -> TestBroker {
    let broker = TestBroker::redis().await;
    let publisher = bare().broker(&broker).start().await;
    for number in 0..count {
        publisher.publish("jobs", number).await;
    }
    broker
}

#[tokio::test]
async fn a_job_takes_only_its_messages_and_exits() {
    let (mut broker, app) = (with_backlog(10).await, TestApp::start([subscription("jobs")]).await);
    let job = bare().broker(&broker).app(&app).args(["--max-messages", "2"]).spawn();
    let (first, second) = (app.next_call().await, app.next_call().await);
    app.expect_no_call(QUIET).await;
    first.succeed();
    second.answer(404, "");
    assert!(job.exited().await.success());
    assert_eq!((unfinished(&mut broker).await, app.running()), (8, 0));
}

#[tokio::test]
async fn a_job_is_not_idle_while_messages_run_or_wait() {
    let (mut broker, app) = (with_backlog(1).await, TestApp::start([subscription("jobs")]).await);
    let job = bare().broker(&broker).app(&app).args(["--exit-when-idle", "200ms"]).spawn();
    let call = app.next_call().await;
    app.expect_no_call(QUIET).await;
    call.respond(http::Response::builder().status(429).header("retry-after", "2").body("").unwrap());
    app.next_call().await.succeed();
    assert!(job.exited().await.success());
    assert_eq!(unfinished(&mut broker).await, 0);
}

/// The second stage is idle for longer than the limit while the first works.
#[tokio::test]
async fn a_run_ends_when_the_whole_pipeline_is_idle_and_fails_on_a_dead_letter() {
    for (status, code) in [(200, 0), (404, 1)] {
        let (mut first, mut second) =
            (TestApp::start([subscription("a")]).await, TestApp::start([subscription("b")]).await);
        let (folder, port) = (tempfile::tempdir().unwrap(), pillion_testkit::free_port());
        let app =
            |id, app: &TestApp| format!("appID: {id}, appDirPath: ., appPort: {}, command: [sleep, '600']", app.port());
        let apps = format!(
            "version: 1\napps: [{{{}, daprHTTPPort: {port}}}, {{{}}}]",
            app("first", &first),
            app("second", &second)
        );
        std::fs::write(folder.path().join("dapr.yaml"), apps).unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_pillion"));
        command
            .args(["run", "--exit-when-idle", "2s", "--fail-on-dead-letter", "-f"])
            .arg(folder.path())
            .env("HOME", folder.path());
        // A run refuses app ports that are in use.
        tokio::join!(first.stop(), second.stop());
        let run = Process::spawn("run", &mut command);
        run.logged("second: sidecar on").await;
        tokio::join!(first.restart(), second.restart());
        request(port, "POST", &publish_path("a"), &[], "1").await;
        let slow = first.next_call().await;
        second.expect_no_call(Duration::from_secs(3)).await;
        request(port, "POST", &publish_path("b"), &[], "2").await;
        slow.succeed();
        second.next_call().await.answer(status, "");
        assert_eq!(run.exited().await.code(), Some(code));
    }
}
