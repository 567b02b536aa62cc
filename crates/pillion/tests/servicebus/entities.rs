//! Creating entities, and doing without the right to.

use futures_util::future::join_all;
use pillion_core::{ErrorKind, Group, Queue};
use pillion_servicebus::{QUEUES, TOPICS};
use pillion_testkit::conformance::{Member, QUIET, group, publish_each};
use pillion_testkit::{TestApp, eventually, subscription};
use serde_json::json;

use crate::{Bus, JOBS, message};

#[tokio::test]
async fn replicas_that_start_together_make_the_entity_as_written() {
    let bus = Bus::start(&TOPICS).await.with("lockDurationInSec", 30).with("maxDeliveryCount", 3);
    let bus = bus.with("ttlInSeconds", "1h").with("autoDeleteOnIdleInSec", 600);
    let mut jobs = group("jobs", "worker");
    jobs.metadata.insert("requireSessions".into(), "true".into());
    join_all((0..8).map(async |_| bus.open().provision(&jobs).await.unwrap())).await;
    let made = &bus.entity(JOBS)["description"];
    assert_eq!(
        ["LockDuration", "RequiresSession", "DefaultMessageTimeToLive", "MaxDeliveryCount", "AutoDeleteOnIdle"]
            .map(|key| &made[key]),
        ["PT30S", "true", "PT3600S", "3", "PT600S"]
    );
    assert_eq!(bus.open().findings(&jobs).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn an_entity_that_exists_is_left_as_it_is_and_its_differences_are_named() {
    let bus = Bus::start(&QUEUES).await.with("maxDeliveryCount", 3);
    bus.azure.create("jobs", json!({"LockDuration": "PT5M"}));
    let (broker, jobs) = (bus.open(), group("jobs", "worker"));
    broker.provision(&jobs).await.unwrap();
    assert_eq!(bus.count("admin PUT"), 0);
    let findings = broker.findings(&jobs).await.unwrap();
    assert!(matches!(&findings[..], [lock, count] if lock.contains("5m0s") && count.contains("of 10")), "{findings:?}");

    let as_a_topic = Bus { driver: &TOPICS, ..bus };
    let error = as_a_topic.open().provision(&jobs).await.unwrap_err();
    assert!(error.cause.contains("pubsub.azure.servicebus.queues"), "{error}");
}

#[tokio::test]
async fn without_entity_management_no_admin_call_is_made_and_what_is_missing_is_named() {
    let bus = Bus::start(&TOPICS).await.with("disableEntityManagement", true);
    let (broker, jobs) = (bus.open(), group("jobs", "worker"));
    let errors = [broker.publish("jobs", &message(1, &[])).await.err(), broker.consume(&jobs, Queue::Live).await.err()];
    assert!(errors.iter().all(|error| error.as_ref().unwrap().cause.contains("disableEntityManagement")), "{errors:?}");

    bus.azure.create(JOBS, json!({}));
    let member = Member::join(&*broker, &jobs, Queue::Live).await;
    publish_each(&*broker, "jobs", 0..150).await;
    member.park(member.expect(["0"]).await[0].receipt, &message(0, &[])).await.unwrap();
    for (queue, count) in [(Queue::Live, 149), (Queue::Dead, 1)] {
        assert_eq!(broker.backlog(&jobs, queue).await.unwrap().waiting, count);
    }
    let replay = "pillion-replay/jobs/worker";
    let findings = broker.findings(&jobs).await.unwrap();
    assert!(matches!(&findings[..], [count, queue] if count.contains("up to 1000") && queue.contains(replay)));
    assert!(broker.tail("jobs").await.err().unwrap().cause.contains("disableEntityManagement"));
    assert!(broker.replay(&jobs, &message(0, &[])).await.unwrap_err().cause.contains(replay));
    assert_eq!(bus.count("admin GET") + bus.count("admin PUT"), 0);
}

#[tokio::test]
async fn without_entity_management_a_letter_is_parked_until_its_topic_has_our_subscription() {
    let bus = Bus::start(&TOPICS).await;
    bus.open().publish("failed", &message("makes the topic", &[])).await.unwrap();
    bus.azure.create(JOBS, json!({}));
    let bus = bus.with("disableEntityManagement", true);
    let mut jobs = subscription("jobs");
    jobs["deadLetterTopic"] = "failed".into();
    let app = TestApp::start([jobs]).await;
    let (sidecar, broker) = (bus.worker(&app).await, bus.open());
    for (topic, queue) in [("jobs", Queue::Dead), ("failed", Queue::Live)] {
        sidecar.publish("jobs", 7).await;
        app.next_call().await.answer(500, "oops");
        let letters = async || broker.backlog(&group(topic, "worker"), queue).await.unwrap().waiting;
        eventually(&format!("a letter of {topic}"), async || letters().await == 1).await;
        if queue == Queue::Dead {
            bus.azure.create("failed/Subscriptions/worker", json!({}));
        }
    }
}

#[tokio::test]
async fn sessions_bound_the_usable_replicas_until_there_is_a_replay() {
    let (bus, mut jobs) = (Bus::start(&TOPICS).await, group("jobs", "worker"));
    jobs.metadata.insert("requireSessions".into(), "true".into());
    let broker = bus.open();
    broker.provision(&jobs).await.unwrap();
    for session in ["a", "b", "a", "a", "b"] {
        broker.publish("jobs", &message(1, &[("SessionId", session)])).await.unwrap();
    }
    assert_eq!(broker.backlog(&jobs, Queue::Live).await.unwrap().waiting, 5);
    assert_eq!(broker.usable_replicas(&jobs).await.unwrap(), Some(2));
    broker.replay(&jobs, &message(2, &[])).await.unwrap();
    assert_eq!(broker.usable_replicas(&jobs).await.unwrap(), None);
}

#[tokio::test]
async fn send_and_listen_are_enough_for_an_entity_that_exists() {
    let bus = Bus::start(&QUEUES).await;
    let limited = bus.azure.connection_string_for("send-listen");
    let bus = bus.with("connectionString", limited);
    let (broker, jobs) = (bus.open(), group("jobs", "worker"));
    let error = broker.publish("jobs", &message(1, &[])).await.unwrap_err();
    assert!(error.kind == ErrorKind::Denied && error.cause.contains("Manage right"), "{error}");

    bus.azure.create("jobs", json!({}));
    broker.provision(&jobs).await.unwrap();
    publish_each(&*broker, "jobs", ["job"]).await;
    assert_eq!(broker.backlog(&jobs, Queue::Live).await.unwrap().waiting, 1);
    Member::join(&*broker, &jobs, Queue::Live).await.expect(["job"]).await;
}

#[tokio::test]
async fn every_consumer_id_shares_a_queue() {
    let bus = Bus::start(&QUEUES).await;
    let broker = bus.open();
    let billing = Member::join(&*broker, &group("jobs", "billing"), Queue::Live).await;
    let pod = Member::join(&*broker, &Group { per_process: true, ..group("jobs", "pod-1") }, Queue::Live).await;
    publish_each(&*broker, "jobs", 1..=3).await;
    billing.expect(["1"]).await;
    pod.finish_all(&pod.expect(["2"]).await).await;
    pod.close().await;
    billing.expect(["3"]).await;
    billing.expect_nothing(QUIET).await;
}

#[tokio::test]
async fn a_name_that_azure_does_not_allow_is_refused_before_any_request() {
    let bus = Bus::start(&TOPICS).await;
    let broker = bus.open();
    for topic in ["a b", "a?api-version=1", "a/../b", "a/$management", "é", "", &"x".repeat(261)] {
        let error = broker.publish(topic, &message(1, &[])).await.unwrap_err();
        assert!(error.kind == ErrorKind::Rejected && error.cause.contains("cannot name"), "{topic}: {error}");
    }
    for consumer_id in ["a/b", &"x".repeat(51)] {
        assert!(broker.provision(&group("jobs", consumer_id)).await.unwrap_err().cause.contains("consumerID"));
    }
    assert_eq!(bus.azure.state()["counts"], json!({}));
}

#[tokio::test]
async fn a_visitor_leaves_a_per_process_subscription_standing() {
    let bus = Bus::start(&TOPICS).await;
    let pod = Group { per_process: true, ..group("jobs", "worker") };
    bus.open().visit(&pod, Queue::Live).await.unwrap().close().await;
    assert_eq!(bus.entity(JOBS)["description"]["AutoDeleteOnIdle"], "PT300S");
}
