//! The options that people try first, as they write them.

use std::time::{Duration, Instant};

use pillion_core::{DeadLetter, Queue};
use pillion_testkit::conformance::QUIET;
use pillion_testkit::{PUBSUB, Signal, eventually};

use crate::support::{Site, assert_says, on_both_versions};

on_both_versions!(
    it_reconnects_after_reconnect_wait,
    deleted_when_unused_keeps_its_meaning,
    changed_options_leave_the_queue_in_use_until_it_is_recreated,
    requeue_in_failure_retries_without_limit,
    back_off_comes_before_the_dead_letter_queue,
    raw_payloads_travel_bare,
);

async fn it_reconnects_after_reconnect_wait(site: Site) {
    let site = site.with(&[("reconnectWait", "1")]);
    let app = site.app(&[]).await;
    let sidecar = site.replica(&app).await;
    let cut = Instant::now();
    site.rabbit().proxy().drop_connections();
    sidecar.logged("lost the connection").await;
    sidecar.publish(&site.topic, 7).await;
    assert!(cut.elapsed() >= Duration::from_secs(1));
    assert_eq!(app.next_call().await.data(), 7);
}

async fn deleted_when_unused_keeps_its_meaning(site: Site) {
    let site = site.with(&[("deletedWhenUnused", "true")]);
    let mut app = site.app(&[]).await;
    let (sidecar, publisher) = (site.replica(&app).await, site.sidecar("publisher").start().await);
    publisher.publish(&site.topic, 0).await;
    app.next_call().await.succeed();

    // A pause must not delete the queue.
    app.stop().await;
    for number in 1..=5 {
        publisher.publish(&site.topic, number).await;
    }
    tokio::time::sleep(4 * QUIET).await;
    app.restart().await;
    let mut numbers = Vec::new();
    for _ in 1..=5 {
        let call = app.next_call().await;
        numbers.push(call.data().as_u64().unwrap());
        call.succeed();
    }
    numbers.sort();
    assert_eq!(numbers, [1, 2, 3, 4, 5]);

    // The exchange goes with the queue, from under the publisher's open channel.
    sidecar.signal(Signal::TERM);
    sidecar.exited().await;
    eventually("the publisher to notice", async || {
        publisher.publish(&site.topic, 6).await;
        publisher.log().contains("has no subscription yet")
    })
    .await;
}

async fn changed_options_leave_the_queue_in_use_until_it_is_recreated(site: Site) {
    let site = site.with(&[("deletedWhenUnused", "false")]);
    site.command("provision").await;
    let site = site.with(&[("deletedWhenUnused", "true"), ("enableDeadLetter", "true")]);
    let app = site.app(&[]).await;
    let sidecar = site.replica(&app).await;
    sidecar.logged("auto_delete (deletedWhenUnused) is false, not true").await;
    sidecar.logged("x-dead-letter-exchange (enableDeadLetter) is none").await;
    sidecar.publish(&site.topic, "fails").await;
    app.next_call().await.answer(500, "oops");
    site.backlog_becomes(Queue::Dead, 1, 0).await;
    sidecar.signal(Signal::TERM);
    sidecar.exited().await;

    site.sidecar("publisher").start().await.publish(&site.topic, "waits").await;
    assert_says(site.command("provision").await, "pillion provision --recreate");
    assert_says(site.command("provision --recreate").await, "recreated queue");
    let queues = site.rabbit().control("list_queues name auto_delete arguments").await;
    let row = |name: &str| queues.iter().find(|row| row.starts_with(&format!("{name}\t"))).unwrap();
    assert_says(row("worker-jobs"), "\ttrue\t");
    assert_says(row("worker-jobs"), r#"{"x-dead-letter-exchange","dlx-worker-jobs"}"#);
    assert_says(row("dlq-worker-jobs"), "\ttrue\t");

    // Replaying must not delete the dead-letter queue, which is auto-deleted too.
    site.command("dead replay --all").await;
    let sidecar = site.replica(&app).await;
    let mut data = [app.next_call().await.data(), app.next_call().await.data()].map(|data| data.to_string());
    data.sort();
    assert_eq!(data, [r#""fails""#, r#""waits""#]);
    assert!(!sidecar.log().contains("--recreate"));
}

async fn requeue_in_failure_retries_without_limit(site: Site) {
    let site = site.with(&[("requeueInFailure", "true"), ("backOffPolicy", "constant"), ("backOffDuration", "10")]);
    let app = site.app(&[]).await;
    let sidecar = site.replica(&app).await;
    sidecar.publish(&site.topic, 7).await;
    for _ in 0..14 {
        app.next_call().await.answer(500, "oops");
    }
    assert_eq!(app.next_call().await.header("pillion-attempt"), Some("15"));
}

async fn back_off_comes_before_the_dead_letter_queue(site: Site) {
    let site = site.with(&[("enableDeadLetter", "true"), ("backOffMaxRetries", "2"), ("backOffDuration", "100ms")]);
    let app = site.app(&[]).await;
    let sidecar = site.replica(&app).await;
    sidecar.publish(&site.topic, 7).await;
    for _ in 0..3 {
        app.next_call().await.answer(500, "oops");
    }
    site.backlog_becomes(Queue::Dead, 1, 0).await;
    let dead = site.open().peek(&site.workers(&[]), Queue::Dead, None, 10).await.unwrap();
    assert_eq!(DeadLetter::read(&dead[0].message.metadata).unwrap().attempts, 3);
    app.expect_no_call(QUIET).await;
}

async fn raw_payloads_travel_bare(site: Site) {
    const PAYLOAD: &str = r#"{"id":"b2119fea","message":"Hello Dapr!"}"#;
    let (member, publisher) = (site.join(&[]).await, site.sidecar("publisher").start().await);
    let path = format!("/v1.0/publish/{PUBSUB}/{}?metadata.rawPayload=true", site.topic);
    assert_eq!(publisher.post(&path, "application/json", PAYLOAD).await.status, 204);
    member.expect([PAYLOAD]).await;
    member.close().await;

    let app = site.app(&[]).await;
    let _sidecar = site.replica(&app).await;
    assert_eq!(app.next_call().await.body, PAYLOAD);
}
