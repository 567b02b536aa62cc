//! Partitions that move while jobs run.

use std::time::Duration;

use pillion_core::Queue;
use pillion_testkit::conformance::{Member, QUIET, group};
use pillion_testkit::{Call, Signal, eventually};

use crate::scene::{HUB, SHORT_LEASE, Scene};

impl Scene {
    async fn owners(&self) -> [String; 2] {
        [self.read("ownership/0", "ownerid").await, self.read("ownership/1", "ownerid").await]
    }

    async fn links_come_to(&self, counts: [usize; 2]) {
        let links =
            |id: usize| self.stand_in().state()["hubs"][HUB]["partitions"][id]["receivers"].as_array().map(Vec::len);
        eventually(&format!("{counts:?} links"), async || [links(0), links(1)] == counts.map(Some)).await;
    }
}

#[tokio::test]
async fn a_moved_job_runs_once_and_its_partition_goes_on_meanwhile() {
    let scene = Scene::new(2, &[SHORT_LEASE]).await;
    let old = scene.replica().await;
    scene.publish(0..2, &[]).await;
    let running = old.calls([0, 1]).await;
    let new = scene.replica().await;
    eventually("two owners", async || matches!(scene.owners().await, [a, b] if a != b && !b.is_empty())).await;
    scene.publish(2..4, &[]).await;
    old.call(2).await.succeed();
    new.call(3).await.succeed();

    let two_leases = Duration::from_secs(6);
    tokio::join!(new.app.expect_no_call(two_leases), old.app.expect_no_call(two_leases));
    running.into_iter().for_each(Call::succeed);
    scene.backlog_falls_to(0).await;
    new.app.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn a_job_that_ends_after_the_last_replica_has_left_reaches_the_checkpoint() {
    let scene = Scene::new(2, &[]).await;
    let replica = scene.replica().await;
    scene.publish([0], &[]).await;
    let running = replica.call(0).await;
    replica.sidecar.signal(Signal::TERM);
    eventually("no owners", async || scene.owners().await == ["", ""]).await;
    running.succeed();
    assert!(replica.sidecar.exited().await.success());
    assert_eq!(scene.read("checkpoint/0", "sequencenumber").await, "0");
}

#[tokio::test]
async fn another_program_keeps_its_share_and_loses_the_rest() {
    let scene = Scene::new(2, &[SHORT_LEASE]).await;
    for blob in ["ownership/0", "ownership/1"] {
        scene.write(blob, &[("ownerid", "theirs")]).await;
    }
    let replica = scene.replica().await;
    scene.links_come_to([0, 1]).await;
    // It renews far less often than our lease lasts.
    replica.app.expect_no_call(Duration::from_secs(5)).await;
    let [theirs, ours] = scene.owners().await;
    assert!(theirs == "theirs" && ours.starts_with("pillion-"), "{theirs}, {ours}");
    assert_eq!(scene.stand_in().state()["hubs"][HUB]["partitions"][1]["receivers"][0]["epoch"], 0);

    scene.write("ownership/0", &[("ownerid", "")]).await;
    scene.links_come_to([1, 1]).await;
    scene.write("ownership/1", &[("ownerid", "theirs")]).await;
    scene.links_come_to([1, 0]).await;
}

#[tokio::test]
async fn a_frozen_replica_loses_its_partition_and_says_so() {
    let scene = Scene::new(1, &[SHORT_LEASE]).await;
    let frozen = scene.replica().await;
    scene.publish([0], &[]).await;
    let first = frozen.call(0).await;
    let other = scene.replica().await;
    frozen.sidecar.signal(Signal::STOP);
    let again = other.call(0).await;
    eventually("the new owner's claim", async || scene.has_claims().await).await;
    frozen.sidecar.signal(Signal::CONT);
    frozen.sidecar.logged("lost its lease").await;

    assert!(!first.is_abandoned());
    scene.publish([1], &[]).await;
    other.call(1).await.succeed();
    [first, again].into_iter().for_each(Call::succeed);
    scene.backlog_falls_to(0).await;
    frozen.app.expect_no_call(QUIET).await;
}

#[tokio::test]
async fn a_thawed_replica_starts_nothing_that_it_had_read_ahead() {
    let scene = Scene::new(1, &[SHORT_LEASE, ("enableInOrderMessageDelivery", "true")]).await;
    let frozen = scene.replica().await;
    scene.publish(0..20, &[]).await;
    let first = frozen.call(0).await;
    let other = scene.replica().await;
    frozen.sidecar.signal(Signal::STOP);
    first.succeed();
    for number in 0..20 {
        other.call(number).await.succeed();
    }
    scene.backlog_falls_to(0).await;
    other.stop().await;
    frozen.sidecar.signal(Signal::CONT);
    scene.publish([20], &[]).await;
    frozen.call(20).await.succeed();
}

#[tokio::test]
async fn a_tail_does_not_evict_an_app_that_reads_the_default_group() {
    let scene = Scene::new(1, &[]).await;
    let app = Member::join(&*scene.client, &group(HUB, "$Default"), Queue::Live).await;
    scene.publish([0], &[]).await;
    app.take(1).await;
    let refusal = scene.client.tail(HUB).await.err().expect("a refusal");
    assert!(refusal.cause.contains("$Default, which is in use"), "{refusal}");
}
