//! `rateLimit` in one replica.

use std::time::Duration;

use pillion_config::SubscriptionSpec;
use tokio::time::{Instant, sleep};

use crate::rig::*;

/// The seconds from now at which the next calls start.
async fn starts(rig: &Rig, count: usize) -> Vec<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    for _ in 0..count {
        rig.call().await.succeed();
        times.push(start.elapsed().as_secs_f64());
    }
    times
}

#[tokio::test(start_paused = true)]
async fn calls_are_evenly_spaced_and_the_rest_stay_at_the_broker() {
    let rig = Rig::with(spec("jobs", &[("rateLimit", "6/m")])).await;
    rig.publish("jobs", 0..100).await;
    assert_eq!(starts(&rig, 4).await.iter().map(|time| time.round()).collect::<Vec<_>>(), [0.0, 10.0, 20.0, 30.0]);
    assert_eq!(rig.backlog("jobs").await, (96, 0));
}

#[tokio::test(start_paused = true)]
async fn a_high_rate_is_reached_and_not_passed() {
    let rig = Rig::with(spec("jobs", &[("rateLimit", "2000/s")])).await;
    rig.publish("jobs", 0..4001).await;
    let last = starts(&rig, 4001).await.pop().unwrap();
    assert!((1.999..2.05).contains(&last), "{last}");
}

#[tokio::test(start_paused = true)]
async fn idleness_earns_no_burst_and_costs_no_wait() {
    let rig = Rig::with(spec("jobs", &[("rateLimit", "1/m")])).await;
    rig.publish("jobs", [0]).await;
    starts(&rig, 1).await;
    for idle in [65 * SECOND, HOUR] {
        sleep(idle).await;
        rig.publish("jobs", 0..2).await;
        assert_eq!(starts(&rig, 2).await.iter().map(|time| time.round()).collect::<Vec<_>>(), [0.0, 60.0]);
    }
}

#[tokio::test(start_paused = true)]
async fn retries_count_and_slow_calls_earn_no_burst() {
    let rig = Rig::with(spec("jobs", &[("rateLimit", "6/m"), ("maxConcurrency", "1")])).await;
    rig.publish("jobs", 0..3).await;
    let slow = rig.call().await;
    sleep(HOUR).await;
    slow.fail(500, None);
    assert_eq!(starts(&rig, 3).await.iter().map(|time| time.round()).collect::<Vec<_>>(), [0.0, 10.0, 20.0]);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_needs_no_call_spends_none_of_the_rate() {
    let routes = vec![("event.data > 19".into(), "/".into())];
    let rig = Rig::with(SubscriptionSpec { routes, ..spec("jobs", &[("rateLimit", "1/h")]) }).await;
    rig.publish("jobs", 0..21).await;
    assert_eq!(rig.call_within(Duration::from_secs(1)).await.unwrap().number, 20);
}
