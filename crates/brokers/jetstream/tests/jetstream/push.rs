//! The push consumers that daprd makes.

use std::time::Duration;

use pillion_core::{Credit, Queue};
use pillion_testkit::conformance::{QUIET, publish_each};
use pillion_testkit::eventually;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{add_consumer, consumer_info, join, open, start, unfinished, workers};

const SHARED: [(&str, &str); 2] = [("durableName", "app"), ("queueGroupName", "all")];

#[tokio::test]
async fn a_full_replica_gives_back_what_it_was_pushed() {
    let server = start().await;
    add_consumer(&server, json!({ "deliver_subject": "_INBOX.a", "deliver_group": "all", "ack_wait": 3e11 as u64 }))
        .await;
    let broker = open(&server, &SHARED);
    publish_each(&*broker, "jobs", 1..=3).await;
    let early = join(&broker).await;
    early.expect(["1"]).await;
    let late = join(&open(&server, &SHARED)).await;
    late.finish_all(&late.expect(["2"]).await).await;
    late.close().await;
    early.expect(["3"]).await;
}

#[tokio::test]
async fn hand_backs_never_use_up_the_deliveries() {
    let server = start().await;
    let broker = open(&server, &[SHARED[0], SHARED[1], ("maxDeliver", "3")]);
    publish_each(&*broker, "jobs", ["held", "surplus"]).await;
    for _round in 0..5 {
        let member = join(&broker).await;
        member.hand_back(&member.take(1).await.iter().map(|delivery| delivery.loan).collect::<Vec<_>>()).await.unwrap();
        member.close().await;
    }
    assert_eq!(unfinished(&broker).await, 2);
    assert_eq!(broker.peek(&workers(), Queue::Live, None, 9).await.unwrap().len(), 2);
    join(&broker).await.expect(["held", "surplus"]).await;
}

#[tokio::test]
async fn flow_control_is_answered() {
    let server = start().await;
    let broker = open(&server, &[SHARED[0], SHARED[1], ("flowControl", "true"), ("heartbeat", "1s")]);
    publish_each(&*broker, "jobs", (0..24).map(|_| "x".repeat(256 << 10))).await;
    assert_eq!(join(&broker).await.take(24).await.len(), 24);
}

#[tokio::test]
async fn without_a_queue_group_one_replica_holds_the_consumer_and_keeps_its_messages_alive() {
    let server = start().await;
    add_consumer(&server, json!({ "deliver_subject": "_INBOX.a", "ack_wait": 2e9 as u64 })).await;
    let broker = open(&server, &SHARED[..1]);
    publish_each(&*broker, "jobs", 1..=3).await;
    let (first, second) = (join(&broker).await, join(&open(&server, &SHARED[..1])).await);
    first.finish_all(&first.expect(["1"]).await).await;
    let refusal = second.fetch(Credit::of(1), &CancellationToken::new()).await.unwrap_err();
    assert!(refusal.is_transient() && refusal.cause.contains("no queue group"), "{refusal}");

    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(consumer_info(&server, "app").await["num_redelivered"], 0);
    first.finish_all(&first.expect(["2"]).await).await;
    first.close().await;
    eventually("its end", async || consumer_info(&server, "app").await["push_bound"] != true).await;
    second.expect(["3"]).await;
    second.expect_nothing(QUIET).await;
}

#[tokio::test]
async fn what_a_consumer_lets_out_bounds_the_usable_replicas() {
    let server = start().await;
    let usable = async |options| open(&server, options).usable_replicas(&workers()).await.unwrap();
    assert_eq!(usable(&[("maxAckPending", "3")]).await, Some(3));
    add_consumer(&server, json!({ "deliver_subject": "_INBOX.a" })).await;
    assert_eq!(usable(&[("durableName", "app")]).await, Some(1));
}
