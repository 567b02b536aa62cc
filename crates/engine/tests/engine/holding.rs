//! Long calls, lost leases, reloads and the drain.

use futures_util::FutureExt;
use pillion_core::Queue;
use tokio::time::sleep;

use crate::flaky::{FAULTS, LEASE};
use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_call_of_three_hours_keeps_its_lease_and_runs_once() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.publish("jobs", [1]).await;
    let call = rig.call().await;
    assert!(rig.call_within(3 * HOUR).await.is_none());
    let (longest, latest) = {
        let faults = rig.faults.lock();
        (faults.longest_unrenewed, faults.renewed.unwrap().elapsed())
    };
    assert!(longest < LEASE / 2 && latest < LEASE / 2 && !call.is_cancelled());
    assert_eq!((rig.metric(&["pillion_overdue_calls_total"]), rig.metric(&["pillion_running_calls"])), (1.0, 1.0));
    call.succeed();
    assert_eq!(rig.backlog("jobs").await, (0, 0));
    assert_eq!(rig.metric(&["pillion_running_calls"]), 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_cancels_no_call() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.publish("jobs", [1]).await;
    let call = rig.call().await;
    rig.faults.lock().leases_lost = true;
    sleep(HOUR / 2).await;
    assert!(!call.is_cancelled());
    assert_eq!(rig.metric(&["pillion_lost_leases_total"]), 1.0);
    call.succeed();
    assert_eq!(rig.backlog("jobs").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_while_its_lease_cannot_be_renewed() {
    for was_taken in [false, true] {
        let rig = Rig::under("retries: {it: {policy: constant, duration: 30s}}", spec("jobs", &[])).await;
        rig.publish("jobs", [1]).await;
        rig.call().await.fail(500, None);
        rig.faults.lock().renew_fails = true;
        assert!(rig.call_within(HOUR).await.is_none(), "another replica may have it by now");
        rig.faults.lock().leases_lost = was_taken;
        rig.faults.lock().renew_fails = false;
        assert_eq!(rig.call_within(20 * SECOND).await.is_none(), was_taken);
    }
}

#[tokio::test(start_paused = true)]
async fn a_settlement_that_keeps_failing_costs_no_other_message_its_lease() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.publish("jobs", 0..2).await;
    let (quick, _long) = (rig.call().await, rig.call().await);
    rig.faults.lock().finish_fails = true;
    quick.succeed();
    sleep(HOUR).await;
    let faults = rig.faults.lock();
    assert!(faults.longest_unrenewed.max(faults.renewed.unwrap().elapsed()) < LEASE / 2);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_hangs_is_made_again_before_its_claim_lapses() {
    // The first renewal, and the record of the finished call.
    FAULTS.with(|faults| faults.lock().hanging_claims = vec![1, 3]);
    let rig = Rig::with(spec("jobs", &[("idempotencyKey", "event.id")])).await;
    rig.publish("jobs", [1]).await;
    let call = rig.call().await;
    sleep(8 * SECOND).await;
    call.succeed();
    sleep(HOUR).await;
    let asked = rig.faults.lock().claims.clone();
    let [claimed, _, renewed, _, recorded] = asked[..] else { panic!("{asked:?}") };
    assert!(renewed < claimed + LEASE && recorded < renewed + LEASE);
}

#[tokio::test(start_paused = true)]
async fn a_per_process_group_outlasts_its_consumers_and_goes_with_the_sidecar() {
    for (ends_subscribed, stops) in [(true, true), (false, true), (false, false)] {
        let setup = Setup { options: "{name: consumerID, value: '{uuid}'}", ..Setup::default() };
        let rig = setup.start([spec("jobs", &[])]).await;
        let (changed, last) = (spec("jobs", &[("own", "key")]), ends_subscribed.then(|| spec("jobs", &[])));
        for subscription in [Some(changed), None, Some(spec("jobs", &[])), last] {
            sleep(SECOND).await;
            rig.declare(subscription).await;
        }
        sleep(60 * SECOND).await;
        assert_eq!(rig.faults.lock().dissolved, 0);
        if stops {
            rig.engine.drain().await
        } else {
            sleep(HOUR).await
        }
        assert_eq!(std::mem::take(&mut rig.faults.lock().dissolved), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_written_timeout_ends_a_call() {
    let rig = Rig::under("timeouts: {it: 30s}", spec("jobs", &[("expectedDuration", "1s")])).await;
    rig.publish("jobs", [1]).await;
    let call = rig.call().await;
    sleep(29 * SECOND).await;
    assert!(!call.is_cancelled());
    assert_eq!(rig.call().await.attempt, 2);
    assert!(call.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_running_calls_and_hands_back_the_rest() {
    let rig = Rig::with(spec("jobs", &[("maxConcurrency", "2"), ("maxAttempts", "1")])).await;
    rig.publish("jobs", 0..5).await;
    let (first, second) = (rig.call().await, rig.call().await);
    let engine = rig.engine.clone();
    let mut drain = tokio::spawn(async move { engine.drain().await });
    rig.expect_no_call().await;
    assert!((&mut drain).now_or_never().is_none());
    rig.publish("jobs", [5]).await;
    first.succeed();
    // The app may be failing because it is stopping too.
    second.fail(500, None);
    drain.await.unwrap();
    assert_eq!(rig.backlog("jobs").await, (5, 0));
    assert_eq!(rig.letters("jobs", Queue::Dead).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_changed_or_removed_subscription_lets_its_call_end() {
    let rig = Rig::with(spec("jobs", &[("maxConcurrency", "1")])).await;
    rig.publish("jobs", 0..2).await;
    let first = rig.call().await;
    rig.declare([spec("jobs", &[("maxConcurrency", "1"), ("maxAttempts", "3")])]).await;
    // The running call still counts against the limit.
    rig.expect_no_call().await;
    first.succeed();
    let second = rig.call().await;
    rig.declare([]).await;
    rig.expect_no_call().await;
    assert_eq!((second.number, second.is_cancelled()), (1, false));
    second.succeed();
    assert_eq!(rig.backlog("jobs").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_absent_app_pauses_fetching_and_costs_no_attempt() {
    let rig = Rig::with(spec("jobs", &[("maxAttempts", "1")])).await;
    rig.publish("jobs", [0]).await;
    let refused = rig.call().await;
    rig.app.present.send_replace(false);
    refused.answer(pillion_engine::Answer::NotDelivered);
    rig.publish("jobs", [1]).await;
    rig.expect_no_call().await;
    assert_eq!(rig.backlog("jobs").await, (2, 0));
    rig.app.present.send_replace(true);
    assert_eq!(
        rig.calls_until_quiet(SECOND).await.iter().map(|call| (call.number, call.attempt)).collect::<Vec<_>>(),
        [(0, 1), (1, 1)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_finished_message_that_comes_again_needs_no_call_but_an_equal_id_does() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.faults.lock().finishes_missed = 2;
    for _ in 0..2 {
        rig.try_publish("jobs", 1, [("cloudevent.id".into(), "same".into())].into()).await.unwrap();
        rig.call().await.succeed();
        assert!(rig.call_within(SECOND).await.is_none());
    }
    assert_eq!((rig.backlog("jobs").await, rig.faults.lock().finishes_missed), ((0, 0), 0));
}
