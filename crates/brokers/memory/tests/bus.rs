//! What is particular to the in-memory broker. The shared contract is in the conformance suite.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use pillion_core::{Broker, Consumer, Credit, Group, Message, Options, Queue, Stored};
use pillion_memory::{DESCRIPTOR, MAX_BYTES, MAX_MESSAGES};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

const A_WHILE: Duration = Duration::from_secs(3600);

fn bus() -> Arc<dyn Broker> {
    (DESCRIPTOR.open)(&Options::default()).unwrap()
}

fn group(topic: &str) -> Group {
    Group { topic: topic.into(), consumer_id: "app".into(), ..Group::default() }
}

async fn subscribe(bus: &Arc<dyn Broker>, topic: &str) -> Arc<dyn Consumer> {
    bus.consume(&group(topic), Queue::Live).await.unwrap()
}

async fn publish(bus: &Arc<dyn Broker>, topic: &str, body: impl ToString) -> Stored {
    bus.publish(topic, &Message::new(body.to_string())).await.unwrap()
}

/// Takes all that waits.
async fn bodies(consumer: &Arc<dyn Consumer>) -> Vec<String> {
    let fetched = timeout(A_WHILE, consumer.fetch(Credit::of(usize::MAX), &CancellationToken::new())).await;
    let deliveries = fetched.map(Result::unwrap).unwrap_or_default();
    deliveries.iter().map(|delivery| String::from_utf8(delivery.message.body.to_vec()).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_consumer_gets_its_own_copy_and_each_component_its_own_bus() {
    let (bus, other_bus) = (bus(), bus());
    let (first, second) = (subscribe(&bus, "jobs").await, subscribe(&bus, "jobs").await);
    assert_eq!(publish(&other_bus, "jobs", "elsewhere").await, Stored::NoSubscription);
    assert_eq!(publish(&bus, "jobs", "a").await, Stored::Confirmed);
    assert_eq!(bodies(&first).await, ["a"]);
    assert_eq!(bodies(&second).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_wildcard_matches_longer_topics_only() {
    let bus = bus();
    let consumer = subscribe(&bus, "jobs*").await;
    for topic in ["job", "jobs", "jobs.big", "jobs*", "my-jobs.big"] {
        publish(&bus, topic, topic).await;
    }
    assert_eq!(bodies(&consumer).await, ["jobs.big", "jobs*"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_provisioned_group_collects_messages_without_a_consumer() {
    for (provisioned, expected) in [(true, &["unsettled", "meanwhile"][..]), (false, &["unsettled"])] {
        let bus = bus();
        if provisioned {
            bus.provision(&group("jobs")).await.unwrap();
        }
        let consumer = subscribe(&bus, "jobs").await;
        publish(&bus, "jobs", "unsettled").await;
        assert_eq!(bodies(&consumer).await, ["unsettled"]);
        drop(consumer);
        assert_eq!(publish(&bus, "jobs", "meanwhile").await == Stored::Confirmed, provisioned);
        assert_eq!(bodies(&subscribe(&bus, "jobs").await).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_leaves_passes_on_only_what_the_next_one_missed() {
    let bus = bus();
    let old = subscribe(&bus, "jobs").await;
    publish(&bus, "jobs", "early").await;
    let new = subscribe(&bus, "jobs").await;
    publish(&bus, "jobs", "late").await;
    assert_eq!(bodies(&new).await, ["late"]);
    old.close().await;
    assert_eq!(bodies(&new).await, ["early"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_makes_its_publishers_wait_in_order_and_no_others() {
    let bus = bus();
    let consumer = subscribe(&bus, "jobs").await;
    publish(&bus, "jobs", "x".repeat(MAX_BYTES)).await;
    assert!(timeout(A_WHILE, publish(&bus, "jobs", "given up")).await.is_err());

    let expected: Vec<_> = (0..500).map(|number| number.to_string()).collect();
    let messages: Vec<_> = expected.iter().cloned().map(Message::new).collect();
    let make_room = async {
        tokio::time::sleep(A_WHILE).await;
        assert_eq!(publish(&bus, "other", "passes").await, Stored::NoSubscription);
        assert_eq!(bodies(&consumer).await.len(), 1);
    };
    join(bus.publish_all("jobs", &messages.iter().collect::<Vec<_>>(), pending()), make_room).await;
    assert_eq!(bodies(&consumer).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_nobody_consumes_keeps_the_newest_and_blocks_no_publisher() {
    let bus = bus();
    bus.provision(&group("jobs")).await.unwrap();
    for number in 0..MAX_MESSAGES + 2 {
        publish(&bus, "jobs", number).await;
    }
    let kept = bodies(&subscribe(&bus, "jobs").await).await;
    assert_eq!((kept.len(), kept[0].as_str()), (MAX_MESSAGES, "2"));
}
