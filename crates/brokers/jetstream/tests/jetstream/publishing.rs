use std::time::Duration;

use pillion_core::{ErrorKind, Message, Queue};
use pillion_testkit::conformance::{Member, group, publish_each};
use pillion_testkit::{Signal, eventually, within};
use serde_json::{Value, json};

use crate::{join, open, start, unfinished};

#[tokio::test]
async fn only_the_same_event_on_the_same_topic_is_a_repeat() {
    let server = start().await;
    let broker = open(&server, &[]);
    let event = |data, time| json!({ "specversion": "1.0", "id": "order-1", "data": data, "time": time }).to_string();
    publish_each(&*broker, "jobs", [event("made", 1), event("made", 2)]).await;
    assert_eq!(unfinished(&broker).await, 1);

    let raw = r#"{"id":"order-1"}"#.to_owned();
    publish_each(&*broker, "jobs", [event("shipped", 1), raw.clone(), raw]).await;
    let mut from_another_app = Message::new(event("made", 1));
    from_another_app.metadata.insert("pillion-dead-consumer".into(), "billing".into());
    for letter in [Message::new(event("made", 1)), from_another_app] {
        broker.publish("failed", &letter).await.unwrap();
    }
    assert_eq!(server.api("STREAM.INFO.WORK", Value::Null).await["state"]["messages"], 6);
}

#[tokio::test]
async fn metadata_cannot_pose_as_a_header() {
    let server = start().await;
    let broker = open(&server, &[]);
    let mut message = Message::new("job");
    message.metadata.insert("Nats-Expected-Stream".into(), "\\Nats-\r\nNats-Expected-Stream: OTHER".into());
    broker.publish("jobs", &message).await.unwrap();
    message.metadata.insert("Topic".into(), "jobs".into());
    assert_eq!(join(&broker).await.take(1).await[0].message, message);
}

#[tokio::test]
async fn what_can_never_be_stored_is_refused_at_once_with_the_cause() {
    let server = start().await;
    let broker = open(&server, &[]);
    for (topic, size, cause) in [
        ("uncovered", 1, "no stream for the subject"),
        ("jobs", 5 << 20, "max_payload"),
        ("news.*", 1, "not a NATS subject"),
        ("jobs 1\r\nx\r\nPUB failed", 1, "not a NATS subject"),
        (&"a".repeat(5000), 1, "not a NATS subject"),
        ("$JS.API.STREAM.DELETE.WORK", 0, "reserved"),
    ] {
        let error = broker.publish(topic, &Message::new(vec![0; size])).await.unwrap_err();
        assert!(error.kind == ErrorKind::Rejected && error.cause.contains(cause), "{error}");
    }
    let error = broker.provision(&group("uncovered", "worker")).await.unwrap_err();
    assert!(error.cause.contains("nats stream add"), "{error}");
    publish_each(&*broker, "jobs", ["fine"]).await;
    assert_eq!(unfinished(&broker).await, 1);
}

#[tokio::test]
async fn a_wildcard_subscription_learns_each_subject() {
    let server = start().await;
    let broker = open(&server, &[]);
    for topic in ["news.a", "jobs", "news.b"] {
        publish_each(&*broker, topic, ["x"]).await;
    }
    let readers = group("news.*", "reader");
    assert_eq!(broker.backlog(&readers, Queue::Live).await.unwrap().waiting, 2);
    let taken = Member::join(&*broker, &readers, Queue::Live).await.take(2).await;
    assert_eq!(Vec::from_iter(taken.iter().map(|delivery| &delivery.message.metadata["Topic"])), ["news.a", "news.b"]);
}

#[tokio::test]
async fn a_frozen_server_fails_calls_and_they_work_again_once_it_thaws() {
    let server = start().await;
    let broker = open(&server, &[]);
    let member = join(&broker).await;
    server.process().signal(Signal::STOP);
    tokio::time::sleep(Duration::from_millis(100)).await;
    let error = within("a failure", broker.publish("failed", &Message::new("x"))).await.unwrap_err();
    assert!(error.is_transient(), "{error}");
    server.process().signal(Signal::CONT);
    eventually("a publish", async || broker.publish("jobs", &Message::new("job")).await.is_ok()).await;
    member.expect(["job"]).await;
}
