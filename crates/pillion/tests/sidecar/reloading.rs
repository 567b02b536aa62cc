//! Changing files while messages flow.

use std::collections::HashMap;

use pillion_testkit::{Signal, TestApp, TestBroker};

use crate::*;

fn write(sidecar: &Sidecar, name: &str, text: impl AsRef<[u8]>) {
    std::fs::write(sidecar.resources().join(name), text).unwrap();
}

#[tokio::test]
async fn changes_under_load_lose_and_repeat_nothing() {
    let (mut broker, app) = (TestBroker::redis().await, TestApp::start([]).await);
    let sidecar = bare().broker(&broker).resource("s.yaml", declared("jobs", "/a")).app(&app).start().await;
    let changed = broker
        .component(PUBSUB)
        .replace("  metadata:\n    - ", "  metadata:\n    - {name: concurrency, value: 3}\n    - ");
    let done = std::cell::Cell::new(false);
    let change = async {
        for (file, text, pause) in [
            ("s.yaml", declared("jobs", "/a"), 2 * QUIET),
            ("s.yaml", declared("jobs", "/b"), QUIET),
            ("pubsub.yaml", changed, QUIET),
            ("s.yaml", declared("jobs", "/c"), Duration::ZERO),
        ] {
            write(&sidecar, file, text);
            tokio::time::sleep(pause).await;
        }
        sidecar.answers("/v1.0/metadata", |reply| reply.json()["subscriptions"][0]["rules"][0]["path"] == "/c").await;
        done.set(true);
    };
    let publish = async {
        let mut count = 0;
        while !done.get() {
            sidecar.publish("jobs", count).await;
            count += 1;
        }
        sidecar.publish("jobs", count).await;
        count
    };
    let mut paths = HashMap::new();
    let mut handle = |call: pillion_testkit::Call| {
        assert_eq!(paths.insert(call.data().as_u64().unwrap(), call.path.clone()), None, "a repeat");
        call.succeed();
        paths.len() as u64
    };
    let mut handled = 0;
    let last = tokio::select! {
        ((), last) = async { tokio::join!(change, publish) } => last,
        () = async { loop { handled = handle(app.next_call().await) } } => unreachable!(),
    };
    while handled <= last {
        handled = handle(app.next_call().await);
    }
    app.expect_no_call(QUIET).await;
    assert_eq!([&paths[&0], &paths[&last]], ["/a", "/c"]);
    assert_eq!(sidecar.log().matches("Component loaded").count(), 2);
    assert_eq!(crate::life::unfinished(&mut broker).await, 0);
}

#[tokio::test]
async fn removing_a_component_lets_its_running_call_finish() {
    let mut broker = TestBroker::redis().await;
    let (app, sidecar) = pair(bare().broker(&broker)).await;
    sidecar.publish("jobs", 1).await;
    let call = app.next_call().await;
    std::fs::remove_file(sidecar.resources().join("pubsub.yaml")).unwrap();
    sidecar.answers("/v1.0/metadata", |reply| reply.json()["components"].is_null()).await;
    call.succeed();
    pillion_testkit::eventually("the acknowledgement", async || crate::life::unfinished(&mut broker).await == 0).await;
}

#[tokio::test]
async fn a_broken_file_keeps_its_last_good_version() {
    let (app, sidecar) = pair(in_memory()).await;
    write(&sidecar, "pubsub.yaml", "kind: [Component");
    sidecar.logged("pubsub.yaml:").await;
    sidecar.publish("jobs", 1).await;
    assert_eq!(app.next_call().await.data(), 1);
}

#[tokio::test]
async fn with_hot_reload_off_only_sighup_reads_the_files() {
    let (builder, _file) = configured(in_memory(), "features: [{name: HotReload, enabled: false}]");
    let (_app, sidecar) = pair(builder).await;
    write(&sidecar, "s.yaml", declared("more", "/more"));
    tokio::time::sleep(3 * QUIET).await;
    assert!(!sidecar.get("/v1.0/metadata").await.text().contains("/more"));
    sidecar.signal(Signal::HUP);
    sidecar.subscribed("more").await;
}
