//! Partitions that move while jobs run.

use std::cell::RefCell;
use std::process::Command;
use std::time::Duration;

use pillion_core::Queue;
use pillion_testkit::conformance::QUIET;
use pillion_testkit::kafka::{Kafka, PASSWORD};
use pillion_testkit::{Signal, eventually};
use tokio::time::sleep;

use crate::{PILLION, Replica, Scene};

const SHORT_SESSION: (&str, &str) = ("sessionTimeout", "3s");
const FIRST: &[(&str, &str)] = &[("partitionNumber", "0")];
const SECOND: &[(&str, &str)] = &[("partitionNumber", "1")];

#[tokio::test]
async fn a_moved_job_runs_once_outlasts_the_poll_interval_and_stops_nothing_else() {
    let scene = Scene::new(2, &[SHORT_SESSION]).await;
    let old = scene.replica("b").await;
    scene.publish(0, FIRST).await;
    scene.publish(1, FIRST).await;
    let moved = old.call(0).await;

    let new = scene.replica("a").await;
    scene.publish(2, SECOND).await;
    let stayed = old.call(2).await;
    // max.poll.interval.ms is six sessions.
    tokio::join!(new.app.expect_no_call(Duration::from_secs(20)), old.app.expect_no_call(Duration::from_secs(20)));
    assert_eq!(scene.backlog(Queue::Live).await, 3);

    moved.succeed();
    new.call(1).await.succeed();
    stayed.succeed();
    scene.backlog_falls_to(0).await;
    assert_eq!(old.lost_leases().await, 0);
}

#[tokio::test]
async fn a_moved_job_that_fails_goes_on_only_with_its_new_owner() {
    let scene = Scene::new(1, &[("backOffDuration", "50ms")]).await;
    let old = scene.replica("b").await;
    scene.publish(0, &[]).await;
    old.call(0).await.answer(500, "oops");
    let running = old.call(0).await;
    let new = scene.replica("a").await;
    new.app.expect_no_call(QUIET).await;

    running.answer(500, "oops");
    let next = new.call(0).await;
    assert_eq!(next.header("pillion-attempt"), Some("2"), "the failures before the move are known");
    old.app.expect_no_call(2 * QUIET).await;
    next.succeed();
    scene.backlog_falls_to(0).await;
}

#[tokio::test]
async fn the_old_owner_starts_no_new_attempt_after_a_back_off() {
    let scene = Scene::new(1, &[("backOffDuration", "1s")]).await;
    let old = scene.replica("b").await;
    scene.publish(0, &[]).await;
    let failing = async {
        loop {
            old.app.call().await.answer(500, "oops");
        }
    };
    let taking_over = async {
        let new = scene.replica("a").await;
        (new.call(0).await, new)
    };
    let (call, _new) = tokio::select! {
        taken = taking_over => taken,
        never = failing => never,
    };
    old.app.expect_no_call(Duration::from_secs(2)).await;
    call.succeed();
    scene.backlog_falls_to(0).await;
}

#[tokio::test]
async fn a_draining_replica_frees_its_other_partitions_at_once() {
    let scene = Scene::new(2, &[]).await;
    let (old, new) = (scene.replica("a").await, scene.replica("b").await);
    scene.publish(0, FIRST).await;
    let running = old.call(0).await;
    new.stop().await;
    old.sidecar.signal(Signal::TERM);

    // Range would give the second partition to the draining replica, if it were still a member.
    let newest = scene.replica("0").await;
    scene.publish(1, SECOND).await;
    newest.call(1).await.succeed();
    newest.stop().await;

    // With no member left to read its claim, it commits for itself.
    running.succeed();
    assert!(old.sidecar.exited().await.success());
    assert_eq!(scene.backlog(Queue::Live).await, 0);
}

#[tokio::test]
async fn a_replica_whose_app_is_down_gives_its_partitions_up_until_it_is_back() {
    let scene = Scene::new(1, &[SHORT_SESSION]).await;
    let (mut ailing, healthy) = (scene.replica("a").await, scene.replica("b").await);
    ailing.app.stop().await;
    scene.publish(0, &[]).await;
    healthy.call(0).await.succeed();
    scene.backlog_falls_to(0).await;

    healthy.stop().await;
    ailing.app.restart().await;
    scene.publish(1, &[]).await;
    ailing.call(1).await.succeed();
}

#[tokio::test]
async fn a_rolling_restart_handles_each_message_once_and_each_key_in_order() {
    const KEYS: u64 = 7;
    let mut scene = Scene::new(4, &[]).await;
    scene.subscription["metadata"]["maxConcurrency"] = "4".into();
    let (started, published) = (RefCell::new(Vec::new()), RefCell::new(0));
    let work = async |replica: &Replica| {
        let calls = futures_util::stream::unfold((), async |()| Some((replica.app.call().await, ())));
        let answer = async |call: pillion_testkit::Call| {
            let number = call.data().as_u64().unwrap();
            started.borrow_mut().push(number);
            sleep(Duration::from_millis(if number.is_multiple_of(23) { 2500 } else { 10 })).await;
            call.succeed();
        };
        futures_util::StreamExt::for_each_concurrent(calls, None, answer).await;
    };
    let first = [scene.replica("c").await, scene.replica("d").await];
    let second = [tokio::sync::OnceCell::new(), tokio::sync::OnceCell::new()];
    let start = async |at: usize| second[at].get_or_init(|| scene.replica(["a", "b"][at])).await;
    let rolling = async {
        eventually("some progress", async || started.borrow().len() > 10).await;
        for (at, old) in first.iter().enumerate() {
            start(at).await;
            old.stop().await;
        }
    };
    let publishing = async {
        loop {
            let number = published.replace_with(|count| *count + 1);
            scene.publish(number, &[("partitionKey", &(number % KEYS).to_string())]).await;
            sleep(Duration::from_millis(40)).await;
            if first[1].sidecar.exit_status().is_some() {
                break;
            }
        }
    };
    let work_later = async |at: usize| {
        eventually("its start", async || second[at].initialized()).await;
        work(second[at].get().unwrap()).await;
    };
    tokio::select! {
        () = async { tokio::join!(rolling, publishing); scene.backlog_falls_to(0).await } => {}
        _ = async { tokio::join!(work(&first[0]), work(&first[1]), work_later(0), work_later(1)) } => unreachable!(),
    }
    for key in 0..KEYS {
        let of_key = Vec::from_iter(started.borrow().iter().copied().filter(|number| number % KEYS == key));
        assert_eq!(of_key, Vec::from_iter((key..*published.borrow()).step_by(KEYS as usize)));
    }
}

#[tokio::test]
async fn a_frozen_replicas_job_is_taken_over_and_counted() {
    let scene = Scene::new(1, &[SHORT_SESSION]).await;
    let (frozen, other) = (scene.replica("b").await, scene.replica("c").await);
    scene.publish(0, &[]).await;
    let first = frozen.call(0).await;
    frozen.sidecar.signal(Signal::STOP);
    let second = other.call(0).await;
    // A member that keeps the partition from the one that wakes.
    let _newest = scene.replica("a").await;
    frozen.sidecar.signal(Signal::CONT);

    eventually("the loss to be counted", async || frozen.lost_leases().await == 1).await;
    assert!(!first.is_abandoned());
    first.answer(500, "oops");
    second.succeed();
    scene.backlog_falls_to(0).await;
    frozen.app.expect_no_call(3 * QUIET).await;
}

#[tokio::test]
async fn a_thawed_replica_starts_nothing_that_it_had_read_ahead() {
    let scene = Scene::new(1, &[SHORT_SESSION]).await;
    let (frozen, other) = (scene.replica("b").await, scene.replica("c").await);
    for number in 0..20 {
        scene.publish(number, &[]).await;
    }
    let first = frozen.call(0).await;
    frozen.sidecar.signal(Signal::STOP);
    first.succeed();
    for number in 0..20 {
        other.call(number).await.succeed();
    }
    scene.backlog_falls_to(0).await;
    other.stop().await;
    frozen.sidecar.signal(Signal::CONT);
    scene.publish(20, &[]).await;
    frozen.call(20).await.succeed();
}

#[tokio::test]
async fn without_side_topics_the_repeat_is_counted_and_check_says_so() {
    let kafka = Kafka::shared().await;
    let (server, address) = (kafka.server.clone(), format!("127.0.0.1:{}", kafka.server.doors().sasl));
    let limited = [("authType", "password"), ("saslUsername", "limited"), ("saslPassword", PASSWORD)];
    let scene = Scene::on(kafka, 1, &[&limited[..], &[("disableTls", "true"), ("brokers", &address)]].concat()).await;
    server.deny_limited(&format!("pillion.v1.{}", scene.broker.name(""))).await;

    let old = scene.replica("b").await;
    old.sidecar.logged("is run again").await;
    scene.publish(0, &[]).await;
    let first = old.call(0).await;
    let new = scene.replica("a").await;
    let repeat = new.call(0).await;
    eventually("the repeat to be counted", async || old.lost_leases().await == 1).await;
    [first, repeat].into_iter().for_each(pillion_testkit::Call::succeed);
    scene.backlog_falls_to(0).await;

    let spec = format!("{{pubsubname: pubsub, topic: {}, routes: {{default: /jobs}}}}", scene.group.topic);
    let file = format!("apiVersion: dapr.io/v2alpha1\nkind: Subscription\nmetadata: {{name: jobs}}\nspec: {spec}\n");
    std::fs::write(old.sidecar.resources().join("jobs.yaml"), file).unwrap();
    let mut check = Command::new(PILLION);
    check.args(["check", "--live", "--app-id", &scene.group.consumer_id, "--resources-path"]);
    let output = check.arg(old.sidecar.resources()).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(said.contains("when its partition moves is run again") && said.contains("Allow Create"), "{said}");
}
