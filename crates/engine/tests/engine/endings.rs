//! Retries, and each way that a message can end.

use pillion_config::{Bulk, SubscriptionSpec};
use pillion_core::{BrokerError, Queue};
use pillion_engine::Answer;
use tokio::time::Instant;

use crate::rig::*;

const THREE_RETRIES: &str = "retries: {it: {policy: constant, duration: 7s, maxRetries: 3}}";

fn with_dead_letter_topic() -> SubscriptionSpec {
    SubscriptionSpec { dead_letter_topic: "dead".into(), ..spec("jobs", &[]) }
}

/// Fails every call, and returns the seconds between them.
async fn fail_until_quiet(rig: &Rig) -> Vec<f64> {
    let mut times = Vec::new();
    while let Some(call) = rig.call_within(HOUR).await {
        times.push(Instant::now());
        assert_eq!(call.attempt as usize, times.len());
        call.fail(500, None);
    }
    times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect()
}

#[tokio::test(start_paused = true)]
async fn by_default_pauses_double_and_the_tenth_failure_parks() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.publish("jobs", [1]).await;
    let pauses = fail_until_quiet(&rig).await;
    assert_eq!(pauses.len(), 9);
    for (pause, expected) in pauses.iter().zip([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0]) {
        assert!((0.79..1.21).contains(&(pause / expected)), "{pauses:?}");
    }
    assert_eq!(rig.letters("jobs", Queue::Dead).await, [("failed".into(), 10)]);
    assert_eq!(rig.backlog("jobs").await, (0, 0));
    assert_eq!(rig.metric(&["pillion_messages_total", r#"ending="parked""#]), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_policy_sets_the_budget_unless_max_attempts_does() {
    let rig = Rig::under(THREE_RETRIES, spec("jobs", &[])).await;
    rig.publish("jobs", [1]).await;
    assert_eq!(fail_until_quiet(&rig).await.iter().map(|pause| pause.round()).collect::<Vec<_>>(), [7.0; 3]);
    rig.declare([spec("jobs", &[("maxAttempts", "2")])]).await;
    rig.publish("jobs", [2]).await;
    assert_eq!(fail_until_quiet(&rig).await.len(), 1);
    assert_eq!(rig.letters("jobs", Queue::Dead).await, [("failed".into(), 4), ("failed".into(), 2)]);
    assert_eq!(rig.metric(&["dapr_resiliency_activations_total", r#"name="rules""#, "inbound"]), 4.0);
}

#[tokio::test(start_paused = true)]
async fn no_limit_retries_every_five_minutes_at_most() {
    let rig = Rig::with(spec("jobs", &[("maxAttempts", "0")])).await;
    rig.publish("jobs", [1]).await;
    for _ in 0..40 {
        rig.call_within(361 * SECOND).await.expect("another attempt").fail(500, None);
    }
    assert_eq!(rig.call().await.attempt, 41);
}

#[tokio::test(start_paused = true)]
async fn a_status_outside_matching_is_not_retried() {
    let rig = Rig::under(
        "retries: {it: {duration: 1s, maxRetries: 5, matching: {httpStatusCodes: '500-599'}}}",
        spec("jobs", &[]),
    )
    .await;
    rig.publish("jobs", [1]).await;
    rig.call().await.fail(503, None);
    rig.call().await.fail(400, None);
    rig.expect_no_call().await;
    assert_eq!(rig.letters("jobs", Queue::Dead).await, [("failed".into(), 2)]);
}

#[tokio::test(start_paused = true)]
async fn what_a_retry_cannot_mend_is_parked_at_once() {
    let rig = Rig::with(spec("jobs", &[("maxConcurrency", "1")])).await;
    rig.publish("jobs", 1..=3).await;
    rig.call().await.answer(Answer::UnknownStatus("ok".into()));
    rig.call().await.answer(Answer::NoHandler("404".into()));
    rig.call().await.answer(Answer::Drop);
    rig.expect_no_call().await;
    assert_eq!(rig.letters("jobs", Queue::Dead).await, [("unknown-status".into(), 1), ("no-handler".into(), 1)]);
    assert_eq!(rig.metric(&["pillion_messages_total", r#"ending="dropped""#]), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_topic_gets_every_ending_but_success() {
    let routes = vec![("event.data < 10".into(), "/small".into())];
    let rig = Rig::with(SubscriptionSpec { routes, ..with_dead_letter_topic() }).await;
    for answer in [Answer::Success, Answer::failed("no"), Answer::Drop, Answer::NoHandler("404".into())] {
        rig.publish("jobs", [1]).await;
        rig.call().await.answer(answer);
        rig.expect_no_call().await;
    }
    rig.publish("jobs", [10]).await;
    rig.expect_no_call().await;
    rig.try_publish("jobs", 1, [("ttlInSeconds".into(), "0".into())].into()).await.unwrap();
    rig.expect_no_call().await;
    let reasons: Vec<_> = rig.letters("dead", Queue::Live).await.into_iter().map(|(reason, _)| reason).collect();
    assert_eq!(reasons, ["failed", "dropped", "no-handler", "unmatched", "expired"]);

    // An expired letter is not discarded a second time by the topic's subscriber.
    rig.declare([spec("dead", &[])]).await;
    assert_eq!(rig.calls_until_quiet(SECOND).await.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_letter_that_cannot_be_stored_stays_until_it_can() {
    let rig = Rig::with(with_dead_letter_topic()).await;
    rig.publish("jobs", [1]).await;
    rig.faults.lock().publish_error = Some(BrokerError::denied("no"));
    rig.faults.lock().park_fails = true;
    rig.call().await.answer(Answer::Drop);
    rig.expect_no_call().await;
    assert_eq!(rig.backlog("jobs").await, (0, 1));
    rig.faults.lock().park_fails = false;
    rig.expect_no_call().await;
    assert_eq!(rig.letters("jobs", Queue::Dead).await, [("dropped".into(), 1)]);
}

#[tokio::test(start_paused = true)]
async fn retry_after_pauses_the_subscription_for_an_hour_at_most_and_costs_nothing() {
    let rig = Rig::with(spec("jobs", &[("maxAttempts", "1")])).await;
    rig.publish("jobs", [1]).await;
    for (asked, granted) in [(90 * SECOND, 90 * SECOND), (9 * HOUR, HOUR)] {
        let call = rig.call().await;
        assert_eq!(call.attempt, 1);
        call.fail(429, Some(asked));
        assert!(rig.call_within(granted - SECOND).await.is_none());
    }
    rig.publish("jobs", [2]).await;
    assert_eq!(
        rig.calls_until_quiet(2 * SECOND).await.iter().map(|call| (call.number, call.attempt)).collect::<Vec<_>>(),
        [(1, 1), (2, 1)]
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_pauses_and_spends_no_attempt() {
    let breaker = "circuitBreakers: {it: {maxRequests: 1, timeout: 60s, trip: 'consecutiveFailures > 1'}}";
    let rig = Rig::under(breaker, spec("jobs", &[])).await;
    rig.publish("jobs", [1]).await;
    rig.call().await.fail(500, None);
    rig.call().await.fail(500, None);
    assert!(rig.call_within(59 * SECOND).await.is_none());
    assert_eq!(rig.metric(&["dapr_resiliency_cb_state", r#"status="open""#, "inbound"]), 1.0);
    let trial = rig.call().await;
    assert_eq!(trial.attempt, 3);
    trial.succeed();
    assert_eq!(rig.backlog("jobs").await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn simultaneous_failures_are_each_charged_to_their_own_message() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.publish("jobs", 0..200).await;
    for call in rig.calls_until_quiet(SECOND).await {
        if call.number % 2 == 0 { call.succeed() } else { call.fail(500, None) }
    }
    let mut again: Vec<_> = rig.calls_until_quiet(HOUR).await.iter().map(|call| (call.number, call.attempt)).collect();
    again.sort();
    assert_eq!(again, (0..100).map(|half| (half * 2 + 1, 2)).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_drop_in_a_split_or_retried_batch_buries_that_very_entry() {
    let routes = vec![("event.data < 2".into(), "/small".into()), (String::new(), "/large".into())];
    let rig = Rig::under(
        THREE_RETRIES,
        SubscriptionSpec { routes, bulk: Some(Bulk::new(4, 100)), ..with_dead_letter_topic() },
    )
    .await;
    rig.publish("jobs", 0..4).await;
    let mut seen = Vec::new();
    while let Some(batch) = rig.bulk_within(HOUR).await {
        seen.push((batch[0].path.clone(), batch.iter().map(|call| call.number).collect::<Vec<_>>()));
        batch.into_iter().for_each(|call| match (call.number, call.attempt) {
            (3, 1) => call.fail(500, None),
            (3, _) => call.answer(Answer::Drop),
            _ => call.succeed(),
        });
    }
    assert_eq!(seen, [("/small".into(), vec![0, 1]), ("/large".into(), vec![2, 3]), ("/large".into(), vec![3])]);
    rig.declare([spec("dead", &[])]).await;
    assert_eq!(rig.calls_until_quiet(SECOND).await.iter().map(|call| call.number).collect::<Vec<_>>(), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_late_bulk_answer_does_not_alter_the_next_attempt() {
    let policies = format!("timeouts: {{it: 5s}}, {THREE_RETRIES}");
    let rig = Rig::under(&policies, SubscriptionSpec { bulk: Some(Bulk::new(2, 100)), ..spec("jobs", &[]) }).await;
    rig.publish("jobs", 0..2).await;
    let (first, second) = (rig.bulk_within(HOUR).await.unwrap(), rig.bulk_within(HOUR).await.unwrap());
    assert!(first.iter().all(Asked::is_cancelled));
    first.into_iter().for_each(|late| late.answer(Answer::Drop));
    assert_eq!(second.iter().map(|call| call.attempt).collect::<Vec<_>>(), [2, 2]);
    second.into_iter().for_each(Asked::succeed);
    rig.expect_no_call().await;
    assert_eq!(rig.metric(&["pillion_messages_total", r#"ending="handled""#]), 2.0);
}
