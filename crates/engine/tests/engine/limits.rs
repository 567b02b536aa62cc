//! How much a replica takes, and how many calls it makes at once.

use std::time::Duration;

use pillion_config::{Bulk, Origin, SubscriptionSpec};
use tokio::time::{Instant, sleep};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_blocked_app_holds_only_what_is_running() {
    let rig = Rig::with(spec("jobs", &[("maxConcurrency", "10")])).await;
    rig.publish("jobs", 0..5000).await;
    let running = rig.calls_until_quiet(HOUR).await;
    assert_eq!((running.len(), rig.backlog("jobs").await), (10, (4990, 10)));
}

#[tokio::test(start_paused = true)]
async fn what_was_fetched_ahead_goes_back_when_calls_turn_slow() {
    let rig = Rig::with(spec("jobs", &[("maxConcurrency", "1")])).await;
    rig.publish("jobs", 0..1000).await;
    for number in 0..1000 {
        let call = rig.call().await;
        assert_eq!(call.number, number);
        if number == 200 {
            assert_eq!(rig.backlog("jobs").await, (799, 1));
        }
        call.succeed();
    }
}

#[tokio::test(start_paused = true)]
async fn no_limit_means_256() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.publish("jobs", 0..300).await;
    assert_eq!(rig.calls_until_quiet(SECOND).await.len(), 256);
}

#[tokio::test(start_paused = true)]
async fn subscriptions_take_turns_at_the_apps_limit_and_an_idle_one_takes_none() {
    let rig =
        Setup { app_limit: Some(1), ..Setup::default() }.start(["a", "b", "idle"].map(|topic| spec(topic, &[]))).await;
    rig.publish("a", 0..5).await;
    rig.publish("b", 0..5).await;
    let mut order = String::new();
    for _ in 0..10 {
        let call = rig.call_within(SECOND).await.expect("the next call");
        assert!(rig.call_within(60 * SECOND).await.is_none());
        order += &call.topic;
        call.succeed();
    }
    assert!(order.contains("ababab") && !order.contains("aaa") && !order.contains("bbb"), "{order}");
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_ends_while_it_waits_for_a_slot_leaves_it_free() {
    let rig = Setup { app_limit: Some(1), ..Setup::default() }.start(["a", "b"].map(|topic| spec(topic, &[]))).await;
    rig.publish("a", 0..3).await;
    let running = rig.call().await;
    rig.publish("b", [0]).await;
    rig.declare([spec("a", &[])]).await;
    assert_eq!(rig.backlog("b").await, (1, 0));
    running.succeed();
    assert_eq!(rig.calls_until_quiet(HOUR).await.iter().map(|call| call.number).collect::<Vec<_>>(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_message_in_back_off_frees_its_slot() {
    let rig = Rig::with(spec("jobs", &[("maxConcurrency", "1")])).await;
    rig.publish("jobs", 0..2).await;
    rig.call().await.fail(500, None);
    assert_eq!(rig.call_within(SECOND / 2).await.unwrap().number, 1);
}

#[tokio::test(start_paused = true)]
async fn a_broken_replica_takes_one_new_message_every_five_seconds() {
    let rig = Rig::with(spec("jobs", &[("maxConcurrency", "1")])).await;
    rig.publish("jobs", 0..1000).await;
    let (end, mut taken) = (Instant::now() + 52 * SECOND, 0);
    while let Some(call) = rig.call_within(end.saturating_duration_since(Instant::now())).await {
        taken += u32::from(call.attempt == 1);
        call.fail(500, None);
    }
    assert!((24..=28).contains(&taken), "{taken}");
    let mut handled = 0;
    while let Some(call) = rig.call_within(SECOND * if handled == 0 { 6 } else { 1 }).await {
        handled += 1;
        call.succeed();
    }
    assert!(handled >= 1000 - taken, "{handled}");
}

#[tokio::test(start_paused = true)]
async fn the_message_after_a_full_batch_waits_a_whole_period() {
    let rig = Rig::with(SubscriptionSpec { bulk: Some(Bulk::new(3, 1000)), ..spec("jobs", &[]) }).await;
    rig.publish("jobs", [0]).await;
    sleep(SECOND * 9 / 10).await;
    rig.publish("jobs", 1..4).await;
    let start = Instant::now();
    let (full, rest) = (rig.bulk_within(SECOND / 20).await.unwrap(), rig.bulk_within(HOUR).await.unwrap());
    assert_eq!((full.len(), rest.len(), start.elapsed().as_secs_f64().round()), (3, 1, 1.0));
}

/// The most events that a stream had unanswered, whose handler takes 2 s for each.
async fn widest(one_at_a_time: bool) -> usize {
    let rig = Setup::default().start([]).await;
    let _stream =
        rig.engine.subscribe(spec("jobs", &[]).check(Origin::Streaming).unwrap(), rig.app.clone()).await.unwrap();
    rig.publish("jobs", 0..200).await;
    let (mut ends, mut most) = (Vec::<Instant>::new(), 0);
    while let Some(call) = rig.call_within(HOUR).await {
        ends.retain(|end| *end > Instant::now());
        let start = ends.last().copied().filter(|_| one_at_a_time).unwrap_or(Instant::now());
        let end = start + Duration::from_secs(2);
        ends.push(end);
        most = most.max(ends.len());
        tokio::spawn(async move {
            tokio::time::sleep_until(end).await;
            call.succeed();
        });
    }
    most
}

#[tokio::test(start_paused = true)]
async fn a_stream_widens_only_for_an_app_that_keeps_up() {
    let (serial, parallel) = (widest(true).await, widest(false).await);
    assert!(serial <= 2 && parallel >= 10, "{serial}, {parallel}");
}

#[tokio::test(start_paused = true)]
async fn a_jobs_quota_holds_across_subscriptions_and_retries() {
    let tally = std::sync::Arc::new(pillion_engine::Tally::new(Some(3)));
    let rig =
        Setup { tally: Some(tally.clone()), ..Setup::default() }.start(["a", "b"].map(|topic| spec(topic, &[]))).await;
    rig.publish("a", 0..2).await;
    rig.publish("b", 0..50).await;
    let mut calls = rig.calls_until_quiet(HOUR).await;
    assert_eq!(calls.len(), 3);
    calls.pop().unwrap().fail(500, None);
    calls.into_iter().for_each(Asked::succeed);
    let retry = rig.call().await;
    assert!(retry.attempt == 2 && !tally.is_complete());
    retry.succeed();
    assert!(rig.call_within(60 * SECOND).await.is_none() && tally.is_complete());
    let (a, b) = (rig.backlog("a").await, rig.backlog("b").await);
    assert_eq!((a.0 + b.0, a.1 + b.1), (49, 0));
}
