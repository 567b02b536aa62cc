//! What the checkpoint blobs say, and where reading starts.

use std::time::Duration;

use pillion_core::{Loan, Message, Queue};
use pillion_testkit::azure::{Azurite, EventHubs};
use pillion_testkit::conformance::{Member, QUIET};
use pillion_testkit::{Call, Sidecar, Signal, eventually};
use serde_json::json;

use crate::scene::{GROUP, HUB, SHORT_LEASE, Scene};

fn offset(call: &Call) -> String {
    call.header("x-opt-offset").unwrap().to_owned()
}

#[tokio::test]
async fn a_checkpoint_stays_before_a_running_or_failing_event_which_returns_after_a_kill() {
    let scene = Scene::new(1, &[SHORT_LEASE, ("backOffDuration", "1h")]).await;
    scene.publish(0..7, &[]).await;
    let first = scene.replica().await;
    let [zero, one, two, _running, four, failing, six] = first.calls([0, 1, 2, 3, 4, 5, 6]).await;
    let offsets = [offset(&two), offset(&six)];
    failing.answer(500, "oops");
    first.sidecar.logged("failed").await;
    [six, four, zero, one, two].into_iter().for_each(Call::succeed);
    scene.backlog_falls_to(2).await;
    assert_eq!(scene.read("checkpoint/0", "sequencenumber").await, "2");
    assert_eq!(scene.read("checkpoint/0", "offset").await, offsets[0]);

    first.sidecar.kill();
    let second = scene.replica().await;
    let [three, five] = second.calls([3, 5]).await;
    assert_eq!(five.header("pillion-attempt"), Some("2"));
    second.app.expect_no_call(QUIET).await;
    assert_eq!(scene.read("checkpoint/0", "sequencenumber").await, "2");
    [three, five].into_iter().for_each(Call::succeed);
    scene.checkpoint_reaches("6").await;
    assert_eq!(scene.read("checkpoint/0", "offset").await, offsets[1]);
}

#[tokio::test]
async fn a_new_group_starts_at_the_oldest_event_and_says_what_retention_took() {
    let scene = Scene::new(1, &[]).await;
    scene.publish(0..5, &[]).await;
    scene.stand_in().control("expire-events", json!({"name": HUB, "before": 1}));
    scene.backlog_falls_to(4).await;
    scene.client.provision(&scene.group).await.unwrap();
    assert_eq!(
        [scene.read("checkpoint/0", "sequencenumber").await, scene.read("checkpoint/0", "offset").await],
        ["0", "-1"]
    );

    scene.stand_in().control("expire-events", json!({"name": HUB, "before": 3}));
    let replica = scene.replica().await;
    replica.calls([3, 4]).await.into_iter().for_each(Call::succeed);
    replica.sidecar.logged("2 events of partition 0 passed their retention").await;
    scene.checkpoint_reaches("4").await;
}

#[tokio::test]
async fn another_programs_checkpoint_is_resumed_and_never_moved_back() {
    let scene = Scene::new(1, &[]).await;
    scene.publish(0..5, &[]).await;
    scene.write("checkpoint/0", &[("SequenceNumber", "1"), ("Offset", "unused")]).await;
    let replica = scene.replica().await;
    let [two, three, _four] = replica.calls([2, 3, 4]).await;
    scene.write("checkpoint/0", &[("sequencenumber", "3"), ("offset", &offset(&three))]).await;
    two.succeed();
    eventually("our write", async || !scene.read("checkpoint/0", "pillionnote").await.is_empty()).await;
    assert_eq!(scene.read("checkpoint/0", "sequencenumber").await, "3");
    assert_eq!(scene.read("checkpoint/0", "offset").await, offset(&three));
}

#[tokio::test]
async fn a_checkpoint_past_the_end_of_a_new_hub_skips_nothing() {
    let scene = Scene::new(1, &[]).await;
    scene.write("checkpoint/0", &[("sequencenumber", "99"), ("offset", "99000")]).await;
    scene.publish(0..2, &[]).await;
    scene.backlog_falls_to(2).await;
    let replica = scene.replica().await;
    replica.calls([0, 1]).await.into_iter().for_each(Call::succeed);
    scene.checkpoint_reaches("1").await;
}

#[tokio::test]
async fn an_outage_of_storage_loses_and_repeats_nothing() {
    let scene = Scene::on(EventHubs::with_storage(Azurite::start().await).await, 1, &[SHORT_LEASE]);
    let replica = scene.replica().await;
    scene.publish(0..2, &[]).await;
    let [done, running] = replica.calls([0, 1]).await;
    scene.backend().azurite().process().signal(Signal::STOP);
    done.succeed();
    replica.app.expect_no_call(Duration::from_secs(5)).await;
    scene.backend().azurite().process().signal(Signal::CONT);
    scene.publish([2], &[]).await;
    replica.call(2).await.succeed();
    running.succeed();
    scene.checkpoint_reaches("2").await;
    replica.app.expect_no_call(QUIET).await;
}

#[tokio::test]
#[ignore = "needs the path of a daprd in PILLION_PEER"]
async fn mixed_fleet_each_side_resumes_at_the_others_checkpoint() {
    let scene = Scene::new(1, &[("enableInOrderMessageDelivery", "true")]).await;
    scene.client.provision(&scene.group).await.unwrap();
    for turn in 0..4 {
        let numbers = 3 * turn..3 * turn + 3;
        scene.publish(numbers.clone(), &[]).await;
        let replica =
            if turn % 2 == 0 { scene.replica_from(Sidecar::peer(GROUP)).await } else { scene.replica().await };
        for number in numbers.clone() {
            replica.call(number).await.succeed();
        }
        scene.checkpoint_reaches(&(numbers.end - 1).to_string()).await;
        replica.stop().await;
    }
}

#[tokio::test]
async fn a_replayed_message_outlasts_a_lost_answer_and_does_not_start_once_it_is_anothers() {
    let scene = Scene::new(1, &[]).await;
    scene.client.replay(&scene.group, &Message::new("job")).await.unwrap();
    let member = Member::join(&*scene.client, &scene.group, Queue::Live).await;
    let [Loan { receipt, .. }] = member.expect(["job"]).await;
    // A new count of failures makes a renewal due.
    scene.lease_replayed(receipt, None).await;
    assert_eq!(member.renew(&[Loan { receipt, failures: 1 }]).await.unwrap(), []);
    assert!(member.call_starts(receipt, receipt));
    scene.lease_replayed(receipt, Some("another")).await;
    assert_eq!(member.renew(&[Loan { receipt, failures: 2 }]).await.unwrap(), [receipt]);
    assert!(!member.call_starts(receipt, receipt));
}
