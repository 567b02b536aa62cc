//! Paying once: de-duplication, shared rate limits, delays and `unwrap`.

use std::time::Instant;

use pillion_testkit::{RedisServer, Signal, TestApp, TestBroker, subscription};
use serde_json::{Value, json};

use crate::grpc::*;
use crate::*;

fn with(settings: Value) -> Value {
    let mut entry = subscription("jobs");
    entry["metadata"] = settings;
    entry
}

fn keyed() -> Value {
    with(json!({ "idempotencyKey": "event.data.jobId", "maxConcurrency": "2" }))
}

fn job(id: impl Into<Value>, copy: u32) -> Value {
    json!({ "jobId": id.into(), "copy": copy })
}

/// A broker, and a store for its claims: its own, or the component `claims`.
struct Stored {
    broker: TestBroker,
    store: Option<(TestBroker, String)>,
}

impl Stored {
    async fn each_kind() -> Vec<Self> {
        vec![
            Self { broker: TestBroker::redis().await, store: None },
            Self { broker: TestBroker::sqlite(), store: None },
            Self::in_redis().await,
            Self::in_sqlite().await,
            #[cfg(feature = "azure-blob")]
            Self::in_blobs().await,
        ]
    }

    async fn in_redis() -> Self {
        let store = TestBroker::on_redis(RedisServer::start().await);
        let component = store.component("claims").replace("pubsub.redis", "state.redis");
        Self { broker: TestBroker::sqlite().with_option("claimStore", "claims"), store: Some((store, component)) }
    }

    async fn in_sqlite() -> Self {
        let store = TestBroker::sqlite();
        let component = store
            .component("claims")
            .replace("pubsub.sqlite", "state.sqlite")
            .replace("name: path", "name: connectionString");
        Self { broker: TestBroker::redis().await.with_option("claimStore", "claims"), store: Some((store, component)) }
    }

    #[cfg(feature = "azure-blob")]
    async fn in_blobs() -> Self {
        let store = TestBroker::on(pillion_testkit::azure::EventHubs::start().await);
        let component = store
            .component("claims")
            .replace("pubsub.azure.eventhubs", "state.azure.blobstorage")
            .replace("storageConnectionString", "connectionString")
            .replace("storageContainerName", "containerName");
        Self { broker: TestBroker::sqlite().with_option("claimStore", "claims"), store: Some((store, component)) }
    }

    async fn replica(&self, app: &TestApp) -> Sidecar {
        let component = self.store.as_ref().map_or("", |(_, component)| component);
        bare().broker(&self.broker).resource("claims.yaml", component).app(app).start().await
    }
}

#[tokio::test]
async fn a_twin_waits_without_a_slot_and_ends_as_the_call_before_it_says() {
    for stored in Stored::each_kind().await {
        let app = TestApp::start([keyed()]).await;
        let sidecar = stored.replica(&app).await;
        sidecar.publish("jobs", job(7, 1)).await;
        let first = app.next_call().await;
        sidecar.publish("jobs", job("7", 2)).await;
        sidecar.publish("jobs", job(8, 1)).await;
        let other = app.next_call().await;
        assert_eq!(other.data(), job(8, 1));
        other.succeed();
        app.expect_no_call(QUIET).await;

        first.answer_status("DROP");
        let twin = app.next_call().await;
        assert_eq!((twin.data(), twin.header("pillion-attempt")), (job("7", 2), Some("1")));
        twin.succeed();
        // As an SDK sends it: as text, and as bytes.
        for content_type in [JSON, "text/plain", "application/octet-stream"] {
            sidecar.post(&publish_path("jobs"), content_type, job(7, 3).to_string()).await;
        }
        sidecar.publish("jobs", job(9, 1)).await;
        assert_eq!(app.next_call().await.data(), job(9, 1));
    }
}

#[tokio::test]
async fn a_claim_lasts_as_long_as_its_call_and_lapses_with_its_owner() {
    let stored = Stored { broker: TestBroker::redis().await.with_lease(Duration::from_secs(3)), store: None };
    let (first_app, second_app) = (TestApp::start([keyed()]).await, TestApp::start([keyed()]).await);
    let first = stored.replica(&first_app).await;
    first.publish("jobs", job(7, 1)).await;
    let _running = first_app.next_call().await;
    let second = stored.replica(&second_app).await;
    for copy in 2..6 {
        second.publish("jobs", job(7, copy)).await;
    }
    tokio::join!(first_app.expect_no_call(Duration::from_secs(6)), second_app.expect_no_call(Duration::from_secs(6)));
    first.kill();
    second_app.next_call().await.succeed();
    let mut broker = stored.broker;
    pillion_testkit::eventually("every twin's end", async || crate::life::unfinished(&mut broker).await == 0).await;
    second_app.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn with_the_store_down_nothing_is_delivered_or_acknowledged() {
    let (mut stored, app) = (Stored::in_redis().await, TestApp::start([keyed()]).await);
    let sidecar = stored.replica(&app).await;
    sidecar.publish("jobs", job(1, 1)).await;
    let running = app.next_call().await;
    let store = &mut stored.store.as_mut().unwrap().0;
    store.go_down();
    running.succeed();
    sidecar.publish("jobs", job(1, 2)).await;
    sidecar.publish("jobs", job(2, 1)).await;
    sidecar.logged("cannot record finished work").await;
    sidecar.logged("delivers nothing while its claim store is down").await;
    app.expect_no_call(QUIET).await;
    store.come_up().await;
    let call = app.next_call().await;
    assert_eq!((call.data(), call.header("pillion-attempt")), (job(2, 1), Some("1")));
    app.expect_no_call(3 * QUIET).await;
}

#[tokio::test]
async fn a_key_is_scoped_to_its_subscription_and_forgotten_in_time() {
    let broker = TestBroker::sqlite().with_option("idempotencyKey", "event.data").with_option("idempotencyTTL", "1s");
    let app = TestApp::start([subscription("a"), subscription("b")]).await;
    let sidecar = bare().broker(&broker).app(&app).start().await;
    // As doubles these two would be equal.
    for (topic, key, pause) in [("a", 1u64 << 60, 0), ("a", (1 << 60) + 1, 0), ("b", 1 << 60, 3), ("b", 1 << 60, 0)] {
        sidecar.publish(topic, key).await;
        app.next_call().await.succeed();
        tokio::time::sleep(pause * QUIET).await;
    }
}

#[tokio::test]
async fn a_message_without_a_key_is_a_dead_letter_and_a_replay_is_no_duplicate() {
    let (broker, app) = (TestBroker::sqlite(), TestApp::start([keyed()]).await);
    let sidecar = bare().broker(&broker).app(&app).start().await;
    for data in [json!({}), job("", 1), job(1e300, 1), job(json!([1]), 1), job(7, 1)] {
        sidecar.publish("jobs", data).await;
    }
    app.next_call().await.answer(404, "");
    sidecar.logged("as no-handler").await;
    let dead = |words: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_pillion"));
        command.arg("dead").args(words).args([
            "--app-id",
            "app",
            "--pubsub",
            PUBSUB,
            "--topic",
            "jobs",
            "--resources-path",
        ]);
        String::from_utf8(command.arg(sidecar.resources()).output().unwrap().stdout).unwrap()
    };
    pillion_testkit::eventually("four letters", async || dead(&["list", "--json"]).matches("no-key").count() >= 4)
        .await;
    assert!(dead(&["list", "--json"]).contains(r#"idempotencyKey reads the missing key \"jobId\""#));
    dead(&["replay", "--all"]);
    assert_eq!(app.next_call().await.data(), job(7, 1));
}

#[tokio::test]
async fn a_key_without_a_usable_store_delivers_nothing() {
    let broken = resource("Component", "claims", "type: state.sqlite, version: v1");
    for (store, cause) in
        [("", "cannot keep claims"), ("claims", "connectionString must name a file"), ("clams", "did you mean")]
    {
        let app = TestApp::start([with(json!({ "idempotencyKey": "event.id", "claimStore": store }))]).await;
        let sidecar = in_memory().resource("claims.yaml", &broken).app(&app).start().await;
        sidecar.publish("jobs", 1).await;
        sidecar.logged(cause).await;
        app.expect_no_call(QUIET).await;
        let refused = Stream::open(&sidecar, "more", &[("idempotencyKey", "event.id"), ("claimStore", store)]).await;
        assert!(refused.err().unwrap().message().contains(cause));
    }
}

#[tokio::test]
async fn a_rate_limit_holds_across_replicas() {
    // The third and fourth kinds have the code of the first two.
    let mut kinds = Stored::each_kind().await;
    kinds.drain(2..4);
    for stored in kinds {
        let app = TestApp::start([with(json!({ "rateLimit": "10/s" }))]).await;
        let replicas = [stored.replica(&app).await, stored.replica(&app).await, stored.replica(&app).await];
        let start = Instant::now();
        for number in 0..21 {
            replicas[0].publish("jobs", number).await;
        }
        for _ in 0..21 {
            app.next_call().await.succeed();
        }
        assert!(start.elapsed() >= Duration::from_secs(2), "{:?}", start.elapsed());
    }
}

#[tokio::test]
async fn a_delay_survives_a_restart_and_holds_nothing_up() {
    let broker = TestBroker::sqlite();
    let (app, sidecar) = pair(bare().broker(&broker)).await;
    let soon = jiff::Timestamp::now() + Duration::from_secs(4);
    let at = soon.display_with_offset(jiff::tz::offset(2));
    for (query, data) in [
        ("deliverAfter=1h".into(), "never"),
        (format!("deliverAt={at}&metadata.ttl=3s"), "later"),
        ("deliverAt=2001-01-01T00:00:00Z".into(), "now"),
    ] {
        sidecar.publish(&format!("jobs?metadata.{query}"), data).await;
    }
    for query in [
        "deliverAfter=soon",
        "deliverAt=2030-01-01T00:00:00",
        "deliverAfter=1s&metadata.deliverAt=2030-01-01T00:00:00Z",
    ] {
        assert_eq!(sidecar.post(&publish_path(&format!("jobs?metadata.{query}")), JSON, "1").await.status, 400);
    }
    let call = app.next_call().await;
    assert_eq!(call.data(), "now");
    call.succeed();
    sidecar.signal(Signal::TERM);
    sidecar.exited().await;

    let _sidecar = bare().broker(&broker).app(&app).start().await;
    assert_eq!((app.next_call().await.data(), jiff::Timestamp::now() >= soon), ("later".into(), true));
}

#[tokio::test]
async fn unwrapped_a_plain_service_is_a_subscriber() {
    let app = TestApp::start([with(json!({ "unwrap": "true" }))]).await;
    let sidecar = in_memory().app(&app).start().await;
    for (content_type, body) in [("image/png", &b"\x89PNG\0"[..]), (JSON, b" {\"n\": 9007199254740993}\n")] {
        sidecar.post(&publish_path("jobs?metadata.cloudevent.subject=a%20%C3%A9"), content_type, body).await;
        let call = app.next_call().await;
        let headers =
            ["content-type", "ce-specversion", "ce-topic", "ce-subject", "ce-data"].map(|name| call.header(name));
        assert_eq!(
            (&*call.body, headers),
            (body, [Some(content_type), Some("1.0"), Some("jobs"), Some("a%20%C3%A9"), None])
        );
        call.answer_status("ok");
    }
    app.expect_no_call(QUIET).await;
    assert!(!sidecar.log().contains("parked"));
}
