//! What commands see of running sidecars, and do to them.

use http::Request;
use pillion_testkit::send;

use super::*;

const QUIET: Duration = Duration::from_millis(500);

/// A worker whose subscription to `jobs` is in its code, with this metadata.
async fn worker(
    broker: &TestBroker,
    metadata: Value,
    build: impl FnOnce(SidecarBuilder) -> SidecarBuilder,
) -> (Folder, TestApp, Sidecar) {
    let (folder, mut jobs) = (Folder::of(&[&broker.component(PUBSUB)]), pillion_testkit::subscription("jobs"));
    jobs["metadata"] = metadata;
    let app = TestApp::start([jobs]).await;
    let sidecar = build(folder.sidecar("worker").app(&app)).start().await;
    (folder, app, sidecar)
}

fn at(sidecar: &Sidecar, command: &str) -> String {
    format!("{command} --sidecar http://127.0.0.1:{}", sidecar.http_port)
}

async fn status(folder: &Folder, sidecar: &Sidecar) -> Value {
    folder.json(&at(sidecar, "status")).await["subscriptions"][0].take()
}

#[tokio::test]
async fn a_stuck_call_is_seen_cancelled_and_parked_and_its_slot_is_free() {
    let broker = TestBroker::sqlite();
    let limits = json!({"maxConcurrency": "1", "expectedDuration": "50ms"});
    let (folder, app, sidecar) = worker(&broker, limits, SidecarBuilder::metrics).await;
    sidecar.publish("jobs", 1).await;
    app.next_call().await.answer(500, "try again");
    let stuck = app.next_call().await;
    // After this long, nothing is fetched ahead.
    tokio::time::sleep(QUIET).await;
    sidecar.publish("jobs", 2).await;

    eventually("the second to wait", async || status(&folder, &sidecar).await["waiting"] == 1).await;
    let seen = status(&folder, &sidecar).await;
    let call = &seen["calls"][0];
    assert_eq!((&seen["waiting"], &seen["runningCalls"], &seen["retries"]), (&json!(1), &json!(1), &json!(1)));
    assert_eq!((&call["attempt"], &call["overdue"], &call["eventId"]), (&json!(2), &json!(true), &stuck.json()["id"]));
    let id = call["id"].as_str().unwrap();
    folder.bare(&at(&sidecar, "status")).await.exits(0).says(id).says("overdue").says("jobs   1        1");
    let metrics = async || send(sidecar.metrics_port.unwrap(), Request::new("")).await.unwrap().text();
    let overdue = |text: String| {
        text.lines().find(|line| line.starts_with("pillion_overdue_running_calls")).unwrap().ends_with(" 1")
    };
    assert!(overdue(metrics().await));

    folder.bare(&at(&sidecar, "cancel f00")).await.exits(1).says("no running call has the id \"f00\"");
    folder.bare(&at(&sidecar, &format!("cancel {id}"))).await.exits(0);
    let next = app.next_call().await;
    assert_eq!(next.data(), 2);
    next.succeed();
    let letter = async || folder.json(&at(&sidecar, "dead list")).await["letters"][0].take();
    eventually("the letter", async || !letter().await.is_null()).await;
    assert_eq!((&letter().await["reason"], &letter().await["data"]), (&json!("cancelled"), &json!(1)));
    assert!(stuck.is_abandoned() && !overdue(metrics().await));
}

#[tokio::test]
async fn a_pause_lets_running_calls_end_and_loses_nothing() {
    for (broker, _) in durable_brokers().await {
        let (folder, app, sidecar) = worker(&broker, json!({}), |sidecar| sidecar).await;
        sidecar.publish("jobs", 0).await;
        let running = app.next_call().await;
        folder.bare(&at(&sidecar, "pause --topic jbos")).await.exits(1).says("there are: topic \"jobs\"");
        folder.bare(&at(&sidecar, "pause --topic jobs")).await.exits(0).says("Paused topic \"jobs\"");
        for job in 1..=3 {
            sidecar.publish("jobs", job).await;
        }
        running.succeed();
        app.expect_no_call(QUIET).await;
        eventually("all to wait", async || status(&folder, &sidecar).await["waiting"] == 3).await;
        assert_eq!(status(&folder, &sidecar).await["paused"], true);

        folder.bare(&at(&sidecar, "resume")).await.exits(0);
        let mut jobs = BTreeSet::new();
        for _ in 1..=3 {
            let call = app.next_call().await;
            assert_eq!(call.header("pillion-attempt"), Some("1"));
            jobs.insert(call.data().as_u64().unwrap());
            call.succeed();
        }
        assert_eq!(jobs, [1, 2, 3].into());
    }
}

#[tokio::test]
async fn a_drain_ends_with_the_running_calls_and_the_sidecar_stays_to_publish() {
    let (broker, public) = (TestBroker::sqlite(), free_port());
    let ports =
        ["--dapr-public-listen-address", "127.0.0.1", "--dapr-public-port", &public.to_string()].map(String::from);
    let (folder, app, sidecar) = worker(&broker, json!({}), |sidecar| sidecar.args(ports)).await;
    sidecar.publish("jobs", 1).await;
    let running = app.next_call().await;
    let hook = tokio::spawn(send(public, Request::get("/pillion/v1/drained").body("").unwrap()));
    assert_eq!(send(public, Request::post("/pillion/v1/drain").body("").unwrap()).await.unwrap().status, 404);
    let drain =
        Process::spawn("pillion drain", folder.command("drain").env("DAPR_HTTP_PORT", sidecar.http_port.to_string()));
    sidecar.logged("draining").await;
    sidecar.publish("jobs", 2).await;
    app.expect_no_call(QUIET).await;
    assert_eq!(status(&folder, &sidecar).await["runningCalls"], 1);
    folder.run(&at(&sidecar, "status --app-id worker")).await.says("take no message again: 1 of 1");
    folder.bare(&at(&sidecar, "resume")).await.exits(1).says("only a restart undoes a drain");
    folder.run("status --app-id worker --topic jbos").await.exits(0).says("no file or sidecar says");
    assert!(drain.exit_status().is_none() && !hook.is_finished());

    running.succeed();
    assert!(drain.exited().await.success());
    assert_eq!(hook.await.unwrap().unwrap().text(), "drained");
    sidecar.publish("jobs", 3).await;
    sidecar.signal(Signal::TERM);
    assert!(sidecar.exited().await.success());
    assert_eq!(data(&folder.json("peek --app-id worker --topic jobs").await["messages"]), [2, 3]);
}

#[tokio::test]
async fn what_goes_wrong_at_run_time_shows_in_the_log_in_status_and_in_the_metadata_until_it_is_put_right() {
    let mut broker = TestBroker::redis().await;
    let (folder, mut app) =
        (Folder::of(&[&broker.component(PUBSUB)]), TestApp::start([pillion_testkit::subscription("jobs")]).await);
    app.stop().await;
    let sidecar = folder.sidecar("worker").app(&app).spawn();
    let shows = async |text: &str| {
        let in_metadata = sidecar.get("/v1.0/metadata").await.json()["extended"].to_string().contains(text);
        let in_status = folder.bare(&at(&sidecar, "status")).await.out.contains(text);
        (in_metadata == in_status).then_some(in_status)
    };
    let appears = async |text: &str| {
        sidecar.logged(text).await;
        eventually(text, async || shows(text).await == Some(true)).await;
    };
    let goes = async |text: &str| eventually(text, async || shows(text).await == Some(false)).await;

    appears("check --app-port").await;
    app.restart().await;
    goes("check --app-port").await;
    sidecar.subscribed("jobs").await;

    sidecar.publish("jobs", 1).await;
    app.next_call().await.answer(404, "");
    appears("the app has no handler at").await;
    sidecar.publish("jobs", 2).await;
    app.next_call().await.succeed();
    goes("the app has no handler at").await;

    sidecar.publish("jbos", 3).await;
    appears("has no subscription yet").await;

    broker.go_down();
    appears("cannot fetch").await;
    broker.come_up().await;
    sidecar.publish("jobs", 4).await;
    app.next_call().await.succeed();
    goes("cannot fetch").await;
}

#[tokio::test]
async fn a_watch_goes_on_and_gives_a_rate() {
    let broker = TestBroker::in_memory();
    let (folder, app, sidecar) = worker(&broker, json!({}), |sidecar| sidecar).await;
    let watch = Process::spawn("pillion status", &mut folder.command(&at(&sidecar, "status --watch --json")));
    watch.logged("\"perSecond\":null").await;
    sidecar.publish("jobs", 1).await;
    let call = app.next_call().await;
    watch.logged("\"runningCalls\":1").await;
    call.succeed();
    let has_rate = |line: &str| {
        serde_json::from_str::<Value>(line).is_ok_and(|it| it["subscriptions"][0]["perSecond"].as_f64() > Some(0.0))
    };
    eventually("a rate", async || watch.log().lines().any(has_rate)).await;
}

#[tokio::test]
async fn only_an_operator_can_steer_a_sidecar() {
    let broker = TestBroker::in_memory();
    let (folder, _app, guarded) = worker(&broker, json!({}), |sidecar| sidecar.env("DAPR_API_TOKEN", "sesame")).await;
    folder.bare(&at(&guarded, "pause")).await.exits(1).says("set DAPR_API_TOKEN");
    let with_token =
        Process::spawn("pillion pause", folder.command(&at(&guarded, "pause")).env("DAPR_API_TOKEN", "sesame"));
    assert!(with_token.exited().await.success());

    let from_a_page =
        Request::post("/pillion/v1/drain").header("dapr-api-token", "sesame").header("origin", "http://localhost:1");
    assert_eq!(guarded.request(from_a_page.body("").unwrap()).await.status, 400);

    let rules = "spec: {api: {allowed: [{name: healthz, version: v1, protocol: http}]}}";
    folder.write(
        "rules",
        &format!("apiVersion: dapr.io/v1alpha1\nkind: Configuration\nmetadata: {{name: rules}}\n{rules}"),
    );
    let config = format!("--config={}", folder.0.path().join("rules").display());
    // To the sidecar, any other address is one that the network may reach.
    let beyond = [config.clone(), "--dapr-listen-addresses=127.0.0.1,127.0.0.2".into()];
    let (_, _app, exposed) = worker(&broker, json!({}), |sidecar| sidecar.args(beyond)).await;
    folder.bare(&at(&exposed, "drain")).await.exits(1).says("api rules deny it");
    let (_, _app, local) = worker(&broker, json!({}), |sidecar| sidecar.args([config])).await;
    folder.bare(&at(&local, "drain")).await.exits(0);

    folder.bare("pause").await.exits(1).says("--sidecar URL");
    folder.bare(&format!("status --sidecar {}", free_port())).await.exits(1).says("nothing listens there");
}

#[tokio::test]
async fn the_example_alerts_fire_and_read_series_that_exist() {
    let alerts = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/alerts");
    let tested = Process::spawn(
        "promtool",
        Command::new("promtool").args(["test", "rules", "rules.test.yaml"]).current_dir(alerts),
    );
    assert!(tested.exited().await.success(), "{}", tested.log());

    let broker = TestBroker::sqlite().with_lease(Duration::from_secs(1));
    let (folder, app, sidecar) = worker(&broker, json!({}), SidecarBuilder::metrics).await;
    sidecar.publish("jobs", 1).await;
    app.next_call().await.succeed();
    sidecar.publish("jobs", 2).await;
    let _held = app.next_call().await;
    sidecar.signal(Signal::STOP);
    let other = TestApp::start([pillion_testkit::subscription("jobs")]).await;
    let _other = folder.sidecar("worker").app(&other).start().await;
    let _taken = other.next_call().await;
    sidecar.signal(Signal::CONT);
    sidecar.logged("lost its lease").await;
    let metrics = send(sidecar.metrics_port.unwrap(), Request::new("")).await.unwrap().text();
    let rules = fs::read_to_string(format!("{alerts}/rules.yaml")).unwrap();
    let names: BTreeSet<_> =
        rules.split(|c: char| !c.is_alphabetic() && c != '_').filter(|word| word.starts_with("pillion_")).collect();
    assert_eq!(names.len(), 5);
    names.iter().for_each(|name| assert!(metrics.contains(&format!("\n{name}{{")), "{name}"));
}
