//! Order, limits, metadata and batches.

use std::future::pending;

use pillion_core::{ErrorKind, Message, Queue};
use pillion_testkit::conformance::QUIET;
use pillion_testkit::eventually;
use serde_json::json;

use crate::scene::{HUB, Scene, event};

const IN_ORDER: (&str, &str) = ("enableInOrderMessageDelivery", "true");

#[tokio::test]
async fn in_order_a_failing_event_holds_its_partition_until_its_retries_are_used_up() {
    let scene = Scene::new(2, &[IN_ORDER, ("backOffMaxRetries", "1"), ("backOffDuration", "50ms")]).await;
    scene.publish(0..4, &[]).await;
    let replica = scene.replica().await;
    let [zero, one] = replica.calls([0, 1]).await;
    one.succeed();
    replica.call(3).await.succeed();
    zero.answer(500, "oops");
    replica.call(0).await.answer(500, "oops");
    replica.call(2).await.succeed();
    scene.backlog_falls_to(0).await;
    assert_eq!(scene.client.backlog(&scene.group, Queue::Dead).await.unwrap().waiting, 1);
}

#[tokio::test]
async fn in_order_with_several_calls_at_once_each_key_keeps_its_order() {
    let mut scene = Scene::new(1, &[IN_ORDER]).await;
    scene.subscription["metadata"]["maxConcurrency"] = "4".into();
    scene.publish(0..2, &[("partitionKey", "a")]).await;
    scene.publish([2], &[("partitionKey", "b")]).await;
    let replica = scene.replica().await;
    let [zero, _two] = replica.calls([0, 2]).await;
    replica.app.expect_no_call(QUIET).await;
    zero.succeed();
    replica.call(1).await;
}

#[tokio::test]
async fn max_concurrent_handlers_bounds_how_far_each_partition_runs_past_its_checkpoint() {
    let scene = Scene::new(2, &[("maxConcurrentHandlers", "2")]).await;
    scene.publish(0..8, &[]).await;
    let replica = scene.replica().await;
    let [zero, _one, two, _three] = replica.calls([0, 1, 2, 3]).await;
    two.succeed();
    replica.app.expect_no_call(QUIET).await;
    zero.succeed();
    let _running = replica.calls([4, 6]).await;
    replica.app.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn by_default_a_slow_event_holds_up_no_other() {
    let scene = Scene::new(1, &[]).await;
    scene.publish([0], &[]).await;
    let replica = scene.replica().await;
    let _slow = replica.call(0).await;
    scene.publish(1..=300, &[]).await;
    for _ in 1..=300 {
        replica.app.next_call().await.succeed();
    }
    scene.backlog_falls_to(1).await;
}

#[tokio::test]
async fn the_app_gets_daprds_metadata_and_properties_only_on_request() {
    let mut scene = Scene::new(1, &[("getAllMessageProperties", "false")]).await;
    let metadata = [("partitionKey", "k"), ("tenant", "a"), ("x-opt-sequence-number", "forged")];
    for (number, tenant) in [(0, None), (1, Some("a"))] {
        scene.subscription["metadata"]["requireAllProperties"] = tenant.is_some().to_string().into();
        let replica = scene.replica().await;
        scene.publish([number], &metadata).await;
        let call = replica.call(number).await;
        assert_eq!(call.header("x-opt-sequence-number"), Some(&*number.to_string()));
        assert_eq!((call.header("x-opt-partition-key"), call.header("tenant")), (Some("k"), tenant));
        assert!(call.header("x-opt-enqueued-time").unwrap().parse::<jiff::Timestamp>().is_ok());
        call.succeed();
        replica.stop().await;
    }
}

#[tokio::test]
async fn a_bulk_publish_is_split_by_key_and_size_and_only_an_oversized_event_fails() {
    let scene = Scene::new(1, &[]).await;
    scene.stand_in().configure(json!({"maxEventBytes": 1000}));
    let keyed = |number| event(number, &[("partitionKey", ["a", "b"][number as usize / 20])]);
    let mut messages = Vec::from_iter((0..40).map(keyed));
    messages.insert(30, Message::new(vec![0; 1000]));
    let mut results = scene.client.publish_all(HUB, &Vec::from_iter(&messages), pending()).await;
    let refusal = results.remove(30).unwrap_err();
    assert!(refusal.kind == ErrorKind::Rejected && refusal.cause.contains("limit of 1000"), "{refusal}");
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert!(scene.stand_in().state()["counts"]["send"].as_u64() < Some(10));

    messages.remove(30);
    let mut stored = scene.client.peek(&scene.group, Queue::Live, None, 100).await.unwrap();
    stored.sort_by_key(|it| it.message.metadata["x-opt-partition-key"].clone());
    let stored = stored.iter().map(|it| (&it.message.body, &it.message.metadata["x-opt-partition-key"]));
    assert!(stored.eq(messages.iter().map(|sent| (&sent.body, &sent.metadata["partitionKey"]))));
}

#[tokio::test]
async fn a_backlog_is_read_little_ahead_and_goes_on_after_an_idle_detach() {
    let mut scene = Scene::new(1, &[]).await;
    scene.subscription["metadata"]["maxConcurrency"] = "1".into();
    let padding = "x".repeat(500_000);
    let large = |number| Message::new(json!({"id": "1", "data": number, "padding": padding}).to_string());
    for number in 0..20 {
        scene.client.publish(HUB, &large(number)).await.unwrap();
    }
    let replica = scene.replica().await;
    let slow = replica.call(0).await;
    let counts = || scene.stand_in().state()["counts"].take();
    replica.app.expect_no_call(QUIET).await;
    scene.stand_in().configure(json!({"idleLinkMs": 200}));
    let links = || scene.stand_in().state()["hubs"][HUB]["partitions"][0]["receivers"].take();
    eventually("an idle detach", async || links() == json!([])).await;
    scene.stand_in().configure(json!({"idleLinkMs": 600_000}));
    assert!(counts()["receive"].as_u64() <= Some(9), "{}", counts());

    slow.succeed();
    for number in 1..20 {
        replica.call(number).await.succeed();
    }
}

#[tokio::test]
async fn a_publish_rides_out_throttling() {
    let scene = Scene::new(1, &[]).await;
    let replica = scene.replica().await;
    scene.stand_in().configure(json!({"creditsPerSecond": 0}));
    tokio::join!(replica.sidecar.publish(HUB, 1), async {
        eventually("a refused send", async || scene.stand_in().state()["counts"]["send"].is_u64()).await;
        scene.stand_in().configure(json!({"creditsPerSecond": null}));
    });
    replica.call(1).await;
}
