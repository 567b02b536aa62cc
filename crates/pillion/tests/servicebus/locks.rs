//! Locks over long calls, and over all that Azure does to links and connections.

use std::time::Duration;

use pillion_core::{DeadLetter, Queue};
use pillion_servicebus::{QUEUES, TOPICS};
use pillion_testkit::conformance::{Member, QUIET, group, publish_each};
use pillion_testkit::{TestApp, eventually, subscription};
use serde_json::json;

use crate::{Bus, JOBS};

const LOCK: Duration = Duration::from_secs(4);

#[tokio::test]
async fn renewal_follows_the_real_lock_and_outlives_connections() {
    // Neither the options nor the admin API say that the lock is this short.
    let bus = Bus::start(&QUEUES).await.with("disableEntityManagement", true);
    bus.azure.create("jobs", json!({"LockDuration": "PT4S"}));
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    sidecar.publish("jobs", 1).await;
    let call = app.next_call().await;
    for _ in 0..2 {
        bus.azure.drop_connections();
        app.expect_no_call(LOCK).await;
    }
    call.succeed();
    bus.emptied("jobs").await;
    assert_eq!((bus.count("receive"), bus.count("update-disposition")), (1, 1), "settled by its token");
}

#[tokio::test]
async fn renewals_keep_a_link_from_being_idle_and_an_idle_one_is_replaced() {
    let bus = Bus::start(&QUEUES).await.with("lockDurationInSec", 3).with("maxConcurrentHandlers", 1);
    bus.azure.configure(json!({"idleLinkMs": 2500}));
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    sidecar.publish("jobs", 1).await;
    let call = app.next_call().await;
    app.expect_no_call(LOCK).await;
    call.succeed();
    bus.emptied("jobs").await;
    assert_eq!((bus.count("accepted"), bus.count("update-disposition")), (1, 0), "settled on its link");

    eventually("idle links to be closed", async || bus.count("idle-detach") > 0).await;
    sidecar.publish("jobs", 2).await;
    assert_eq!(app.next_call().await.data(), 2);
}

#[tokio::test]
async fn work_whose_lock_was_lost_is_not_repeated_here() {
    let bus = Bus::start(&QUEUES).await;
    let broker = bus.open();
    let member = Member::join(&*broker, &group("jobs", "worker"), Queue::Live).await;
    publish_each(&*broker, "jobs", ["done", "next"]).await;
    let done = member.expect(["done"]).await;
    bus.azure.lose_locks();
    member.finish_all(&done).await;
    assert_eq!(bus.entity("jobs")["active"], 2, "Azure refused the settlement");

    member.finish_all(&member.expect(["next"]).await).await;
    bus.emptied("jobs").await;
}

#[tokio::test]
async fn a_limit_of_one_locks_one_message_and_those_in_back_off() {
    let bus = Bus::start(&TOPICS).await.with("maxConcurrentHandlers", 1);
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    for number in 0..20 {
        sidecar.publish("jobs", number).await;
    }
    let first = app.next_call().await;
    app.expect_no_call(2 * QUIET).await;
    assert_eq!(bus.entity(JOBS)["locked"], 1);

    first.answer(500, "oops");
    let second = app.next_call().await;
    assert_eq!(second.data(), 1);
    assert_eq!(bus.count("receive"), 2);
}

#[tokio::test]
async fn max_active_messages_caps_the_locks() {
    let bus = Bus::start(&QUEUES).await.with("maxActiveMessages", 2);
    let broker = bus.open();
    let member = Member::join(&*broker, &group("jobs", "worker"), Queue::Live).await;
    publish_each(&*broker, "jobs", 1..=5).await;
    let [one, _] = member.expect(["1", "2"]).await;
    member.expect_nothing(QUIET).await;
    member.finish_all(&[one]).await;
    assert_eq!(member.fetch_for(Duration::from_secs(30)).await.len(), 1);
    assert_eq!(bus.count("receive"), 3);
}

#[tokio::test]
async fn an_app_that_is_down_spends_no_delivery() {
    let bus = Bus::start(&QUEUES).await.with("maxDeliveryCount", 2);
    let mut app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    app.stop().await;
    sidecar.publish("jobs", 1).await;
    tokio::time::sleep(4 * QUIET).await;
    app.restart().await;
    let call = app.next_call().await;
    assert_eq!((call.header("metadata.DeliveryCount"), call.header("pillion-attempt")), (Some("1"), Some("1")));
}

#[tokio::test]
async fn a_written_delivery_count_is_the_attempts_and_the_letter_says_why() {
    let bus = Bus::start(&TOPICS).await.with("maxDeliveryCount", 2);
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    sidecar.publish("jobs", 1).await;
    for _ in 0..2 {
        app.next_call().await.answer(500, "out of tokens");
    }
    bus.emptied(JOBS).await;
    let letter = bus.open().peek(&group("jobs", "worker"), Queue::Dead, None, 9).await.unwrap().remove(0).message;
    assert_eq!(DeadLetter::read(&letter.metadata).unwrap().attempts, 2);
    assert_eq!(letter.metadata["metadata.DeadLetterReason"], "failed");
    assert!(letter.metadata["metadata.DeadLetterErrorDescription"].contains("out of tokens"));
}

#[tokio::test]
async fn a_letter_of_azures_own_is_listed_with_its_reason() {
    let bus = Bus::start(&QUEUES).await.with("maxDeliveryCount", 1).with("lockDurationInSec", 1);
    let (broker, jobs) = (bus.open(), group("jobs", "worker"));
    let member = Member::join(&*broker, &jobs, Queue::Live).await;
    publish_each(&*broker, "jobs", ["never renewed"]).await;
    member.take(1).await;
    bus.emptied("jobs").await;
    let letter = broker.peek(&jobs, Queue::Dead, None, 9).await.unwrap().remove(0).message;
    assert_eq!(DeadLetter::read(&letter.metadata).unwrap().reason, "MaxDeliveryCountExceeded");

    // An app may subscribe to them by their address.
    let letters = Member::join(&*broker, &group("jobs/$deadletterqueue", "worker"), Queue::Live).await;
    letters.expect(["never renewed"]).await;
}

#[tokio::test]
async fn only_a_written_timeout_above_zero_cuts_a_call_short() {
    let bus = Bus::start(&QUEUES).await;
    assert_eq!(bus.open().profile().call_deadline, None);
    let bus = bus.with("handlerTimeoutInSec", 0);
    assert_eq!(bus.open().profile().call_deadline, None);

    let bus = bus.with("handlerTimeoutInSec", 1);
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    sidecar.publish("jobs", 1).await;
    let (first, second) = (app.next_call().await, app.next_call().await);
    assert_eq!((first.is_abandoned(), second.header("pillion-attempt")), (true, Some("2")));
}

#[tokio::test]
async fn throttling_delays_publishes_and_settlements_and_loses_neither() {
    let bus = Bus::start(&QUEUES).await;
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    sidecar.publish("jobs", 1).await;
    let call = app.next_call().await;
    // Without its link, the settlement is a request that can be throttled too.
    bus.azure.drop_connections();
    bus.azure.configure(json!({"creditsPerSecond": 0}));
    call.succeed();
    tokio::join!(sidecar.publish("jobs", 2), async {
        eventually("refusals", async || bus.count("send") > 1 && bus.count("update-disposition") > 0).await;
        bus.azure.configure(json!({"creditsPerSecond": null}));
    });
    assert!(bus.count("throttled") >= 2);
    let call = app.next_call().await;
    assert_eq!(call.data(), 2);
    call.succeed();
    bus.emptied("jobs").await;
    app.expect_no_call(QUIET).await;
}
