//! `pubsub.gcp.pubsub`, on Google's emulator.
#![cfg(feature = "gcp")]

#[path = "gcp/cloud.rs"]
mod cloud;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_core::{Broker, ErrorKind, Group, Loan, Message, Queue, Stored};
use pillion_gcp::DESCRIPTOR;
use pillion_testkit::conformance::{Member, QUIET, Subject, group, publish_each};
use pillion_testkit::gcp::{self, PubSub};
use pillion_testkit::{
    PUBSUB, Sidecar, TestApp, TestBroker, assert_options_documented, conformance_suite, eventually, mixed_fleet_suite,
    subscription,
};

const BINARY: &str = env!("CARGO_BIN_EXE_pillion");

conformance_suite!(|needs| {
    let Some(pubsub) = PubSub::for_case(needs).await else { return };
    Subject { driver: &DESCRIPTOR, broker: TestBroker::on(pubsub), binary: BINARY }
});

/// No swap starts from daprd: the emulator goes on leasing messages to its cancelled streams, for ever.
mod mixed_fleet {
    use super::*;

    mixed_fleet_suite!(@daprd_first Daprd, Pillion, gcp::broker().await,
        each_receives_what_both_publish, they_share_one_group);
    mixed_fleet_suite!(@pillion_first Pillion, Daprd, gcp::broker().await);
}

async fn emulated(options: &[(&str, &str)]) -> Option<TestBroker> {
    let broker = TestBroker::on(PubSub::emulated().await?);
    Some(options.iter().fold(broker, |broker, (name, value)| broker.with_option(name, value)))
}

fn workers(broker: &TestBroker, app_id: &str) -> Group {
    group(&broker.name("jobs"), &broker.name(app_id))
}

async fn dead_letters(driver: &dyn Broker, group: &Group) -> Vec<bytes::Bytes> {
    let page = driver.peek(group, Queue::Dead, None, 10).await.unwrap();
    page.into_iter().map(|peeked| peeked.message.body).collect()
}

#[test]
fn the_docs_name_every_option() {
    assert_options_documented(&DESCRIPTOR, include_str!("../../../docs/brokers/gcp.md"));
}

#[tokio::test]
async fn a_failing_message_holds_up_its_own_key_alone() {
    let Some(broker) = emulated(&[("enableMessageOrdering", "true"), ("ackDeadline", "3s")]).await else { return };
    let (topic, driver) = (broker.name("jobs"), broker.open(&DESCRIPTOR));
    driver.provision(&workers(&broker, "worker")).await.unwrap();
    let publisher = Sidecar::builder(BINARY, "publisher").broker(&broker).start().await;
    for job in ["a1", "a2", "a3", "b1", "b2", "b3"] {
        let path = format!("/v1.0/publish/{PUBSUB}/{topic}?metadata.orderingKey={}", &job[..1]);
        assert_eq!(publisher.post(&path, "text/plain", job).await.status, 204);
    }
    let app = TestApp::start([subscription(&topic)]).await;
    let _replica = Sidecar::builder(BINARY, &broker.name("worker")).broker(&broker).app(&app).start().await;

    // The pauses between a1's attempts outlast the leases of those behind it.
    let mut calls = BTreeMap::<char, Vec<String>>::new();
    for _ in 0..9 {
        let call = app.next_call().await;
        let job = call.data().as_str().unwrap().to_owned();
        let of_key = calls.entry(job.chars().next().unwrap()).or_default();
        of_key.push(job.clone());
        if job == "a1" && of_key.len() < 4 {
            call.answer(500, "not yet")
        } else {
            call.succeed()
        }
        assert!(job != "a2" || calls[&'b'].len() == 3, "key b waited for key a");
    }
    assert_eq!(calls[&'a'], ["a1", "a1", "a1", "a1", "a2", "a3"]);
    assert_eq!(calls[&'b'], ["b1", "b2", "b3"]);
    app.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn a_shared_dead_letter_topic_keeps_each_subscriptions_letters() {
    let Some(broker) = emulated(&[]).await else { return };
    let failed = broker.name("failed");
    let broker = broker.with_option("deadLetterTopic", &failed);
    let (driver, [billing, shipping]) =
        (broker.open(&DESCRIPTOR), ["billing", "shipping"].map(|id| workers(&broker, id)));
    assert_eq!(driver.profile().deliveries, Some(5));
    let operator = Member::join(&*driver, &group(&failed, "operator"), Queue::Live).await;
    let parker = Member::join(&*driver, &billing, Queue::Live).await;
    let refuser = Member::join(&*driver, &shipping, Queue::Live).await;
    publish_each(&*driver, &billing.topic, ["job"]).await;

    parker.park(parker.expect(["job"]).await[0].receipt, &Message::new("parked")).await.unwrap();
    // This is how daprd fails a message, and Pub/Sub then forwards it.
    for _ in 0..5 {
        refuser.hand_back(&refuser.expect(["job"]).await).await.unwrap();
    }
    refuser.expect_nothing(QUIET).await;
    operator.expect(["parked", "job"]).await;
    assert_eq!(dead_letters(&*driver, &billing).await, ["parked"]);
    assert_eq!(dead_letters(&*driver, &shipping).await, ["job"]);
    Member::join(&*driver, &shipping, Queue::Dead).await.expect(["job"]).await;
    let refusal = driver.peek(&billing, Queue::Live, None, 1).await.unwrap_err();
    assert!(refusal.cause.contains("failed attempt"), "{refusal}");
}

#[tokio::test]
async fn without_entity_management_nothing_is_made_and_what_is_missing_is_named() {
    let Some(broker) = emulated(&[]).await else { return };
    let (group, manager) = (workers(&broker, "worker"), broker.open(&DESCRIPTOR));
    let driver = broker.with_option("disableEntityManagement", true).open(&DESCRIPTOR);
    let refusal = driver.publish(&group.topic, &Message::new("job")).await.unwrap_err();
    assert!(refusal.kind == ErrorKind::Rejected && refusal.cause.contains(&group.topic), "{refusal}");
    let refusal = driver.consume(&group, Queue::Live).await.err().unwrap();
    assert!(refusal.cause.contains("disableEntityManagement"), "{refusal}");
    assert_eq!(driver.findings(&group).await.unwrap().iter().filter(|it| it.contains("does not exist")).count(), 3);

    // A per-process group is made without side queues. Pub/Sub would confirm a letter there and discard it.
    manager.provision(&Group { per_process: true, ..group.clone() }).await.unwrap();
    let member = Member::join(&*driver, &group, Queue::Live).await;
    publish_each(&*driver, &group.topic, ["job"]).await;
    let [job] = member.expect(["job"]).await;
    assert!(member.park(job.receipt, &Message::new("letter")).await.is_err());
    assert!(driver.replay(&group, &Message::new("again")).await.is_err());
    member.hand_back(&[job]).await.unwrap();
    member.expect(["job"]).await;
}

#[tokio::test]
async fn a_publish_says_when_nobody_subscribes() {
    let Some(broker) = emulated(&[]).await else { return };
    let (group, driver, message) = (workers(&broker, "worker"), broker.open(&DESCRIPTOR), Message::new("job"));
    assert_eq!(driver.publish(&group.topic, &message).await.unwrap(), Stored::NoSubscription);
    driver.provision(&group).await.unwrap();
    eventually("a subscription", async || driver.publish(&group.topic, &message).await.unwrap() == Stored::Confirmed)
        .await;
}

#[tokio::test]
async fn two_groups_with_one_subscription_name_are_refused() {
    let Some(broker) = emulated(&[]).await else { return };
    let (driver, app) = (broker.open(&DESCRIPTOR), broker.name("app"));
    driver.provision(&group("new-jobs", &app)).await.unwrap();
    let refusal = driver.provision(&group("jobs", &format!("{app}-new"))).await.unwrap_err();
    assert!(refusal.cause.contains("belongs to projects/pillion-test/topics/new-jobs"), "{refusal}");
}

#[tokio::test]
async fn publishes_beyond_one_request_arrive_and_an_oversized_one_fails_alone() {
    let Some(broker) = emulated(&[]).await else { return };
    let (group, driver) = (workers(&broker, "worker"), broker.open(&DESCRIPTOR));
    let member = Member::join(&*driver, &group, Queue::Live).await;
    let sizes = [[1].repeat(1100), vec![4_000_000; 3], vec![10_000_000]].concat();
    let messages = Vec::from_iter(sizes.iter().map(|size| Message::new(vec![7; *size])));
    let mut results = join_all(messages.iter().map(|message| driver.publish(&group.topic, message))).await;
    assert_eq!(results.pop().unwrap().unwrap_err().kind, ErrorKind::Rejected);
    assert!(results.iter().all(Result::is_ok), "{:?}", results.last());
    let taken = member.take(results.len()).await;
    assert!(taken.iter().map(|delivery| delivery.message.body.len()).eq(sizes[..results.len()].iter().copied()));
}

#[tokio::test]
async fn work_that_ends_after_its_lease_is_not_repeated_here() {
    let Some(broker) = emulated(&[("ackDeadline", "1s")]).await else { return };
    let (group, driver) = (workers(&broker, "worker"), broker.open(&DESCRIPTOR));
    let member = Member::join(&*driver, &group, Queue::Live).await;
    publish_each(&*driver, &group.topic, ["slow"]).await;
    let [slow @ Loan { receipt, .. }] = member.expect(["slow"]).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(member.renew(&[slow]).await.unwrap(), [receipt]);
    member.finish_all(&[slow]).await;
    publish_each(&*driver, &group.topic, ["next"]).await;
    member.expect(["next"]).await;
}
