//! Order, commits and retries in one replica, and the faults that daprd had.

use std::time::{Duration, Instant};

use pillion_core::Queue;
use pillion_testkit::conformance::QUIET;
use pillion_testkit::kafka::Kafka;
use pillion_testkit::{Call, Signal, TestApp, eventually, subscription};
use serde_json::{Value, json};

use crate::Scene;

fn key(key: &str) -> [(&str, &str); 1] {
    [("partitionKey", key)]
}

#[tokio::test]
async fn partitions_run_side_by_side_and_each_in_order() {
    let scene = Scene::new(2, &[]).await;
    let replica = scene.replica("a").await;
    for (number, name) in [(0, "x"), (1, "y")] {
        scene.publish(number, &[("partitionNumber", "0"), ("partitionKey", name)]).await;
    }
    let first = replica.call(0).await;
    scene.publish(2, &[("partitionNumber", "1")]).await;
    replica.call(2).await.succeed();

    first.answer(500, "oops");
    replica.call(0).await.succeed();
    let second = replica.call(1).await;
    let origin = ["__key", "__topic", "__partition", "__offset"].map(|name| second.header(name));
    assert_eq!(origin, ["y", &scene.group.topic, "0", "1"].map(Some));
}

#[tokio::test]
async fn keys_run_side_by_side_and_a_crash_repeats_only_what_was_unfinished() {
    let mut scene = Scene::new(1, &[("sessionTimeout", "3s")]).await;
    scene.subscription["metadata"]["maxConcurrency"] = "8".into();
    let doomed = scene.replica("a").await;
    for (number, name) in (0..).zip(["slow", "slow", "quick", "quick"]) {
        scene.publish(number, &key(name)).await;
    }
    let mut calls = [doomed.app.next_call().await, doomed.app.next_call().await];
    calls.sort_by_key(|call| call.data().as_u64());
    assert_eq!(calls.each_ref().map(Call::data), [0, 2]);
    let [_slow, quick] = calls;
    doomed.app.expect_no_call(QUIET).await;
    quick.succeed();
    doomed.call(3).await.succeed();
    scene.backlog_falls_to(2).await;
    doomed.sidecar.kill();

    let next = scene.replica("b").await;
    next.call(0).await.succeed();
    next.call(1).await.succeed();
    scene.backlog_falls_to(0).await;
    next.app.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn a_message_that_is_being_retried_comes_again_after_a_stop() {
    let scene = Scene::new(1, &[("backOffDuration", "1h")]).await;
    let first = scene.replica("a").await;
    scene.publish(0, &[]).await;
    scene.publish(1, &[]).await;
    first.call(0).await.answer(500, "oops");
    first.sidecar.logged("retry_in").await;
    first.stop().await;

    let second = scene.replica("a").await;
    let call = second.call(0).await;
    assert_eq!(call.header("pillion-attempt"), Some("2"));
    call.succeed();
    second.call(1).await.succeed();
}

#[tokio::test]
async fn a_last_message_that_uses_up_its_retries_is_parked_once() {
    let scene = Scene::new(1, &[("backOffDuration", "10ms"), ("backOffMaxRetries", "2")]).await;
    let first = scene.replica("a").await;
    scene.publish(0, &[]).await;
    for _ in 0..3 {
        first.call(0).await.answer(500, "oops");
    }
    scene.backlog_falls_to(0).await;
    first.stop().await;

    scene.replica("a").await.app.expect_no_call(2 * QUIET).await;
    assert_eq!((scene.backlog(Queue::Live).await, scene.backlog(Queue::Dead).await), (0, 1));
}

#[tokio::test]
async fn a_header_that_http_does_not_allow_is_no_obstacle() {
    let scene = Scene::new(1, &[]).await;
    let replica = scene.replica("a").await;
    scene.publish(0, &[("no name: é", "a"), ("lines", "a\r\nb\0"), ("partitionKey", "\n"), ("fine", "yes")]).await;
    let call = replica.call(0).await;
    assert_eq!(call.header("fine"), Some("yes"));
    call.succeed();
    scene.backlog_falls_to(0).await;
    replica.app.expect_no_call(QUIET).await;
}

fn numbers(call: &Call) -> Vec<u64> {
    call.json()["entries"].as_array().unwrap().iter().map(|entry| entry["event"]["data"].as_u64().unwrap()).collect()
}

fn answer_bulk(call: Call, failing: Option<u64>) {
    let status = |entry: &Value| {
        let status = if entry["event"]["data"].as_u64() == failing { "RETRY" } else { "SUCCESS" };
        json!({ "entryId": entry["entryId"], "status": status })
    };
    let statuses = Vec::from_iter(call.json()["entries"].as_array().unwrap().iter().map(status));
    call.answer(200, json!({ "statuses": statuses }).to_string());
}

#[tokio::test]
async fn bulk_calls_keep_order_and_the_odd_message_waits_a_whole_period() {
    const PERIOD: Duration = Duration::from_secs(2);
    let mut scene = Scene::new(4, &[("backOffDuration", "10ms")]).await;
    scene.subscription["bulkSubscribe"] =
        json!({ "enabled": true, "maxMessagesCount": 3, "maxAwaitDurationMs": PERIOD.as_millis() });
    let replica = scene.replica("a").await;
    let entry =
        |number: u64| json!({ "entryId": number.to_string(), "event": number, "contentType": "application/json" });
    // The key is on the request alone, and must bring every entry to one partition.
    let path = format!("/v1.0/publish/bulk/pubsub/{}?metadata.partitionKey=k", scene.group.topic);
    let entries = Value::from_iter((0..7).map(entry)).to_string();
    assert_eq!(replica.sidecar.post(&path, "application/json", entries).await.status, 204);

    for (expected, failing) in [(&[0, 1, 2][..], Some(2)), (&[2], None)] {
        let call = replica.app.next_call().await;
        assert_eq!(numbers(&call), expected);
        answer_bulk(call, failing);
    }
    let full = replica.app.next_call().await;
    assert_eq!(numbers(&full), [3, 4, 5]);
    replica.app.expect_no_call(QUIET).await;
    let answered = Instant::now();
    answer_bulk(full, None);
    assert_eq!(numbers(&replica.app.next_call().await), [6]);
    assert!(answered.elapsed() >= PERIOD);
}

#[tokio::test]
async fn mutual_tls_without_a_ca_trusts_the_systems_roots() {
    let kafka = Kafka::shared().await;
    let server = kafka.server.clone();
    let (certificates, address) = (&server.doors().certificates, format!("127.0.0.1:{}", server.doors().mutual_tls));
    let identity = [("clientCert", &*certificates.client_cert.text), ("clientKey", &certificates.client_key.text)];
    let scene = Scene::on(kafka, 1, &[&identity[..], &[("authType", "mtls"), ("brokers", &address)]].concat()).await;
    let sidecar = scene.sidecar("a").env("SSL_CERT_FILE", &certificates.authority.path).start().await;
    sidecar.publish(&scene.group.topic, 1).await;
}

#[tokio::test]
async fn a_broker_that_accepts_and_never_answers_fails_in_time_and_recovers() {
    let kafka = Kafka::alone().await;
    let server = kafka.server.process();
    let scene = Scene::on(kafka, 1, &[("metadataTimeout", "2s")]).await;
    let (connected, topic) = (scene.sidecar("a").start().await, &scene.group.topic);
    connected.publish(topic, 0).await;

    server.signal(Signal::STOP);
    let starting = scene.sidecar("b").spawn();
    starting.logged("cannot reach its broker").await;
    let refusals = tokio::join!(connected.try_publish(topic, 1), starting.try_publish(topic, 1));
    assert!(refusals.0.unwrap_err().starts_with("500") && refusals.1.unwrap_err().starts_with("500"));
    assert_eq!(starting.get("/v1.0/healthz").await.status, 500);

    server.signal(Signal::CONT);
    starting.healthy().await;
    for sidecar in [connected, starting] {
        eventually("a publish", async || sidecar.try_publish(topic, 2).await.is_ok()).await;
    }
}

#[tokio::test]
async fn a_topic_that_does_not_exist_is_named_and_used_once_it_does() {
    let mut scene = Scene::on(Kafka::alone().await, 1, &[("metadataTimeout", "3s")]).await;
    (scene.group.topic, scene.subscription) = ("late".into(), subscription("late"));
    let app = TestApp::start([scene.subscription.clone()]).await;
    let sidecar = scene.sidecar("a").app(&app).spawn();
    sidecar.logged("create the topic, or run `pillion provision`").await;
    let names_the_remedy = |refusal: String| refusal.contains("create the topic");
    eventually("a refusal", async || names_the_remedy(sidecar.try_publish("late", 0).await.unwrap_err())).await;

    scene.client.provision(&scene.group).await.unwrap();
    sidecar.publish("late", 1).await;
    assert_eq!(app.next_call().await.data(), 1);
}
