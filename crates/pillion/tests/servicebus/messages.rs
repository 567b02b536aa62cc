//! What becomes of metadata, schedules, lifetimes, batches and sizes.

use std::future::pending;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pillion_core::{ErrorKind, Queue, Stored};
use pillion_servicebus::{QUEUES, TOPICS};
use pillion_testkit::conformance::{Member, QUIET, group};
use pillion_testkit::{TestApp, subscription};
use serde_json::json;

use crate::{Bus, message, publish};

#[tokio::test]
async fn daprs_keys_arrive_under_its_prefix() {
    let bus = Bus::start(&QUEUES).await;
    let broker = bus.open();
    let member = Member::join(&*broker, &group("jobs", "worker"), Queue::Live).await;
    let same = ["SessionId", "PartitionKey", "Label", "ReplyTo", "To", "ContentType", "tenant", "traceparent"];
    let mut sent = Vec::from(same.map(|key| (key, "same")));
    sent.extend([("id", "the-id"), ("correlationID", "loses"), ("CorrelationId", "wins"), ("ttlInSeconds", "9000000")]);
    broker.publish("jobs", &message("job", &sent)).await.unwrap();

    let mut got = member.take(1).await.remove(0).message.metadata;
    let mut take = |key: &str| got.remove(&format!("metadata.{key}")).unwrap_or_else(|| panic!("no {key}"));
    assert_eq!(same.map(&mut take), ["same"; 8]);
    assert_eq!(
        ["MessageId", "CorrelationId", "DeliveryCount", "SequenceNumber"].map(&mut take),
        ["the-id", "wins", "1", "1"]
    );
    assert!(take("EnqueuedTimeUtc").ends_with(" GMT") && take("LockedUntilUtc").ends_with(" GMT"));
    assert_eq!(take("LockToken").len(), 24);
    assert_eq!(got, message("", &[("traceparent", "same")]).metadata);

    for bad in [&[("SessionId", "a"), ("PartitionKey", "b")][..], &[("ScheduledEnqueueTimeUtc", "noon")]] {
        let error = broker.publish("jobs", &message("job", bad)).await.unwrap_err();
        assert!(error.kind == ErrorKind::Rejected && error.cause.contains(bad[0].0), "{error}");
    }
}

#[tokio::test]
async fn a_property_that_no_header_can_hold_is_delivered_once() {
    let bus = Bus::start(&QUEUES).await;
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    publish(&sidecar, "metadata.a%20b:c=1&metadata.lines=x%0D%0AHost:%20y&metadata.tenant=a", 1).await;
    let call = app.next_call().await;
    assert_eq!(call.header("metadata.tenant"), Some("a"));
    call.succeed();
    bus.emptied("jobs").await;
    assert_eq!(bus.count("receive"), 1);
}

#[tokio::test]
async fn a_scheduled_message_waits_and_is_no_backlog() {
    let bus = Bus::start(&QUEUES).await;
    let app = TestApp::start([subscription("jobs")]).await;
    let sidecar = bus.worker(&app).await;
    let due = Timestamp::now() + SignedDuration::from_secs(3);
    publish(&sidecar, "metadata.ScheduledEnqueueTimeUtc=Fri,%2001%20Jan%202100%2000:00:00%20GMT", "far").await;
    for query in [format!("ScheduledEnqueueTimeUtc={due:.3}"), format!("deliverAt={due:.3}"), "deliverAfter=3s".into()]
    {
        publish(&sidecar, &format!("metadata.{query}"), "soon").await;
    }
    for _ in 0..3 {
        let call = app.next_call().await;
        assert!(call.data() == "soon" && Timestamp::now() + SignedDuration::from_millis(50) >= due);
        call.succeed();
    }
    bus.emptied("jobs").await;
    assert_eq!(bus.entity("jobs")["scheduled"], 1);
    let counted_by_peeking = bus.with("disableEntityManagement", true);
    assert_eq!(counted_by_peeking.open().backlog(&group("jobs", "worker"), Queue::Live).await.unwrap().waiting, 0);
}

#[tokio::test]
async fn the_broker_expires_messages_and_the_envelope_says_nothing_of_it() {
    let bus = Bus::start(&QUEUES).await;
    let publisher = bus.sidecar("publisher").start().await;
    publish(&publisher, "metadata.ttlInSeconds=1", "brief").await;
    publish(&publisher, "metadata.ttlInSeconds=600", "lasting").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let app = TestApp::start([subscription("jobs")]).await;
    let _worker = bus.worker(&app).await;
    let call = app.next_call().await;
    assert_eq!((call.data(), call.json().get("expiration")), (json!("lasting"), None));
    app.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn a_bulk_is_split_to_fit_and_only_a_bad_entry_fails() {
    let bus = Bus::start(&QUEUES).await;
    let broker = bus.open();
    let member = Member::join(&*broker, &group("jobs", "worker"), Queue::Live).await;
    let mut sent = Vec::from_iter((0..9).map(|digit| message(digit.to_string().repeat(100_000), &[])));
    sent[3] = message("x".repeat(300_000), &[]);
    sent[7] = message("late", &[("ScheduledEnqueueTimeUtc", "noon")]);
    let results = broker.publish_all("jobs", &Vec::from_iter(&sent), pending()).await;
    let failed =
        Vec::from_iter(results.iter().enumerate().filter_map(|(index, result)| Some((index, result.clone().err()?))));
    assert!(
        matches!(&failed[..], [(3, large), (7, _)] if large.cause.contains("262144") && !large.is_transient()),
        "{failed:?}"
    );
    assert_eq!(Vec::from_iter(member.take(7).await.iter().map(|taken| taken.message.body[0])), b"0124568");
    assert!(bus.count("send") < 7, "they travelled in batches");
}

#[tokio::test]
async fn a_replay_passes_duplicate_detection_and_keeps_its_id() {
    let bus = Bus::start(&QUEUES).await;
    bus.azure.create("jobs", json!({"RequiresDuplicateDetection": true}));
    let (broker, jobs) = (bus.open(), group("jobs", "worker"));
    let member = Member::join(&*broker, &jobs, Queue::Live).await;
    broker.publish("jobs", &message("job", &[("MessageId", "7"), ("Label", "a"), ("tenant", "b")])).await.unwrap();
    let mut delivered = member.take(1).await.remove(0).message;
    for _and_again in 0..2 {
        broker.replay(&jobs, &delivered).await.unwrap();
        let again = member.take(1).await.remove(0).message;
        assert!(again.metadata.keys().eq(delivered.metadata.keys()));
        assert_eq!(
            ["MessageId", "Label", "tenant"].map(|key| &*again.metadata[&format!("metadata.{key}")]),
            ["7", "a", "b"]
        );
        delivered = again;
    }
}

#[tokio::test]
async fn a_publish_says_when_a_topic_has_no_subscription() {
    let bus = Bus::start(&TOPICS).await;
    assert_eq!(bus.open().publish("jobs", &message(1, &[])).await.unwrap(), Stored::NoSubscription);
    let broker = bus.open();
    broker.provision(&group("jobs", "worker")).await.unwrap();
    let before = bus.count("admin GET");
    for _ in 0..5 {
        assert_eq!(broker.publish("jobs", &message(1, &[])).await.unwrap(), Stored::Confirmed);
    }
    assert_eq!(bus.count("admin GET"), before + 1);
}
