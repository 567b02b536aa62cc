//! Faults that daprd has had on RabbitMQ, and others of their kinds.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use pillion_core::{Message, Queue};
use pillion_testkit::conformance::{QUIET, publish_each};
use pillion_testkit::rabbitmq::{Rabbit, Version};
use pillion_testkit::{PUBSUB, Sidecar, Signal, TestApp, eventually, subscription};
use tokio::time::timeout;

use crate::support::{Site, assert_says, message, on_both_versions};

on_both_versions!(
    many_subscriptions_start_and_reconnect_together,
    a_call_cut_short_by_the_grace_period_is_no_dead_letter,
    restarting_one_subscription_leaves_the_others_alone,
    metadata_that_is_not_valid_in_http_is_delivered_once,
    a_blocked_app_holds_only_its_limit,
    a_deleted_queue_is_made_again,
    publishes_that_gave_up_are_not_kept_for_a_broker_that_does_not_read,
);

fn topics(site: &Site, count: usize) -> Vec<String> {
    (0..count).map(|number| site.broker.name(&format!("topic{number}"))).collect()
}

async fn serve(site: &Site, topics: &[String]) -> (TestApp, Sidecar) {
    let app = TestApp::start(topics.iter().map(|topic| subscription(topic))).await;
    let sidecar = site.sidecar("worker").app(&app).start().await;
    for topic in topics {
        sidecar.subscribed(topic).await;
    }
    (app, sidecar)
}

/// Publishes `round` to each topic, and handles each once. Calls of earlier rounds may come again only if `repeats`.
async fn round_trip(sidecar: &Sidecar, app: &TestApp, topics: &[String], round: u64, repeats: bool) {
    join_all(topics.iter().map(|topic| sidecar.publish(topic, round))).await;
    let mut missing = BTreeSet::from_iter(topics.iter().map(|topic| format!("/{topic}")));
    while !missing.is_empty() {
        let call = app.next_call().await;
        assert!(call.data() == round && missing.remove(&call.path) || repeats, "{call:?} came again");
        call.succeed();
    }
}

async fn many_subscriptions_start_and_reconnect_together(site: Site) {
    let topics = topics(&site, 20);
    let (app, sidecar) = serve(&site, &topics).await;
    round_trip(&sidecar, &app, &topics, 1, false).await;
    site.rabbit().proxy().drop_connections();
    round_trip(&sidecar, &app, &topics, 2, true).await;
}

async fn a_call_cut_short_by_the_grace_period_is_no_dead_letter(site: Site) {
    let site = site.with(&[("enableDeadLetter", "true")]);
    let app = site.app(&[]).await;
    let sidecar = site.sidecar("worker").app(&app).args(["--dapr-graceful-shutdown-seconds", "2"]).start().await;
    sidecar.subscribed(&site.topic).await;
    sidecar.publish(&site.topic, 7).await;
    let _running = app.next_call().await;
    sidecar.signal(Signal::TERM);
    sidecar.exited().await;
    site.backlog_becomes(Queue::Live, 1, 0).await;
    site.backlog_becomes(Queue::Dead, 0, 0).await;
}

async fn restarting_one_subscription_leaves_the_others_alone(site: Site) {
    let client = site.broker.name("client");
    let (topics, site) = (topics(&site, 3), site.with(&[("clientName", &client)]));
    let (restarted, app) = (&topics[0], TestApp::start(topics[1..].iter().map(|topic| subscription(topic))).await);
    let file = |round: u64| {
        let spec = format!(
            "pubsubname: {PUBSUB}, topic: {restarted}, routes: {{default: /{restarted}}}, metadata: {{round: r{round}}}"
        );
        format!("apiVersion: dapr.io/v2alpha1\nkind: Subscription\nmetadata: {{name: one}}\nspec: {{{spec}}}\n")
    };
    let sidecar = site.sidecar("worker").resource("one.yaml", file(0)).app(&app).start().await;
    join_all(topics.iter().map(|topic| sidecar.subscribed(topic))).await;
    for round in 1..=5 {
        std::fs::write(sidecar.resources().join("one.yaml"), file(round)).unwrap();
        sidecar.answers("/v1.0/metadata", |reply| reply.text().contains(&format!("\"r{round}\""))).await;
        round_trip(&sidecar, &app, &topics, round, false).await;
    }
    app.expect_no_call(QUIET).await;
    let mut consumers = site.rabbit().control("list_consumers queue_name").await;
    consumers.retain(|queue| !queue.ends_with("running"));
    assert_eq!(consumers, ["worker-topic0", "worker-topic1", "worker-topic2"]);
    let connections = site.rabbit().log().matches(&format!("client-provided name: {client}")).count();
    assert_eq!(connections, 2, "one for publishing, and one for the rest");
}

async fn metadata_that_is_not_valid_in_http_is_delivered_once(site: Site) {
    let site = site.with(&[("publishMessagePropertiesToMetadata", "true")]);
    let app = site.app(&[]).await;
    let _sidecar = site.replica(&app).await;
    let odd = message(r#"{"data": 7}"#, &[("a b:é", "x"), ("correlationID", "line\r\nbreak"), ("messageID", "m-1")]);
    site.open().publish(&site.topic, &odd).await.unwrap();
    let call = app.next_call().await;
    assert_eq!((call.data(), call.header("metadata.messageid")), (7.into(), Some("m-1")));
    call.succeed();
    app.expect_no_call(3 * QUIET).await;
}

async fn a_blocked_app_holds_only_its_limit(site: Site) {
    let site = site.with(&[("prefetchCount", "10"), ("backOffDuration", "1h")]);
    let broker = site.open();
    broker.provision(&site.workers(&[])).await.unwrap();
    publish_each(&*broker, &site.topic, ["{}"; 50]).await;
    let app = site.app(&[]).await;
    let _sidecar = site.replica(&app).await;
    let mut calls = Vec::new();
    for _ in 0..10 {
        calls.push(app.next_call().await);
    }
    site.backlog_becomes(Queue::Live, 40, 10).await;

    // A finished call makes room for one more, and so does a message in back-off.
    calls.remove(0).succeed();
    calls.remove(0).answer(500, "oops");
    calls.extend([app.next_call().await, app.next_call().await]);
    app.expect_no_call(QUIET).await;
    site.backlog_becomes(Queue::Live, 38, 11).await;
}

async fn publishes_that_gave_up_are_not_kept_for_a_broker_that_does_not_read(site: Site) {
    let site = site.with(&[("heartBeat", "60")]);
    let (broker, workers, megabyte) = (site.open(), site.workers(&[]), Message::new(vec![0; 1 << 20]));
    broker.provision(&workers).await.unwrap();
    publish_each(&*broker, &site.topic, ["first"]).await;
    site.rabbit().proxy().stall(true);
    for _ in 0..100 {
        assert!(timeout(QUIET / 30, broker.publish(&site.topic, &megabyte)).await.is_err());
    }
    site.rabbit().proxy().stall(false);
    publish_each(&*broker, &site.topic, ["last"]).await;
    // The sockets' own buffers hold some.
    let stored = broker.backlog(&workers, Queue::Live).await.unwrap().waiting;
    assert!(stored < 60, "{stored}");
}

async fn a_deleted_queue_is_made_again(site: Site) {
    let app = site.app(&[]).await;
    let sidecar = site.replica(&app).await;
    site.rabbit().control(&format!("delete_queue {}-{}", site.broker.name("worker"), site.topic)).await;
    sidecar.logged("cancelled the consumer").await;
    eventually("a delivery", async || {
        sidecar.publish(&site.topic, 7).await;
        app.running() > 0
    })
    .await;
}

/// One test for both faults, since each needs a server of its own.
#[tokio::test]
async fn a_restart_leaves_one_consumer_each_and_an_alarm_stops_only_publishing() {
    let mut site = Site::on(Rabbit::alone(Version::Four).await);
    let topics = topics(&site, 3);
    let (app, sidecar) = serve(&site, &topics).await;
    let (mut missing, mut running) = (BTreeSet::from_iter(0..150), Vec::new());
    for number in 0..150 {
        sidecar.publish(&topics[number as usize % 3], number).await;
        running.push(app.next_call().await);
    }
    let mut handle = |call: pillion_testkit::Call| {
        missing.remove(&call.data().as_u64().unwrap());
        call.succeed();
    };
    running.drain(..50).for_each(&mut handle);
    site.broker.go_down();
    running.drain(..50).for_each(&mut handle);
    site.broker.come_up().await;
    round_trip(&sidecar, &app, &topics, 150, true).await;
    running.drain(..).for_each(&mut handle);
    assert_eq!(missing, BTreeSet::new());
    let idle = Vec::from_iter((0..3).map(|number| format!("worker-topic{number}\t0\t1")));
    let answering = async {
        loop {
            app.call().await.succeed();
        }
    };
    let settled = eventually("empty queues with one consumer each", async || {
        let queues = site.rabbit().control("list_queues name messages consumers").await;
        idle.iter().all(|row| queues.contains(row))
    });
    tokio::select! { () = settled => {}, never = answering => never }

    let (broker, member) = (site.open(), site.join(&[]).await);
    publish_each(&*broker, &site.topic, ["before"]).await;
    site.rabbit().control("set_vm_memory_high_watermark 0.0001").await;
    let mut refusal = None;
    eventually("a refusal", async || {
        let answer = tokio::time::timeout(QUIET, broker.publish(&site.topic, &message("during", &[]))).await;
        refusal = answer.ok().and_then(Result::err);
        refusal.is_some()
    })
    .await;
    assert_says(refusal.unwrap(), "low on memory");
    member.finish_all(&member.expect(["before"]).await).await;
    site.rabbit().control("set_vm_memory_high_watermark 0.6").await;
    eventually("publishing to work", async || broker.publish(&site.topic, &message("after", &[])).await.is_ok()).await;
}
