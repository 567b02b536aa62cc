//! Waiting for the broker's confirmation.

use pillion_core::{BrokerError, Metadata};
use pillion_engine::PublishError;
use tokio::time::{Instant, sleep};

use crate::rig::*;

/// The seconds until a publish fails.
async fn fails_after(rig: &Rig) -> f64 {
    let start = Instant::now();
    assert!(matches!(rig.try_publish("jobs", 1, Metadata::new()).await, Err(PublishError::Broker(_))));
    start.elapsed().as_secs_f64()
}

#[tokio::test(start_paused = true)]
async fn a_publish_rides_out_a_short_outage() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.faults.lock().publish_error = Some(BrokerError::unavailable("down"));
    tokio::join!(rig.publish("jobs", [1]), async {
        sleep(6 * SECOND).await;
        rig.faults.lock().publish_error = None;
    });
    assert_eq!(rig.calls_until_quiet(SECOND).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_publish_fails_within_ten_seconds() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.faults.lock().publish_error = Some(BrokerError::unavailable("down"));
    assert!((9.5..=10.0).contains(&fails_after(&rig).await));
    rig.faults.lock().publish_error = Some(BrokerError::rejected("too large"));
    assert_eq!(fails_after(&rig).await, 0.0);
    rig.faults.lock().publish_hangs = true;
    assert_eq!(fails_after(&rig).await.round(), 10.0);
    assert_eq!(rig.metric(&["dapr_component_pubsub_egress_count", r#"success="false""#]), 3.0);
}

#[tokio::test(start_paused = true)]
async fn a_bulk_that_times_out_fails_only_the_entries_that_were_not_confirmed() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.faults.lock().hanging_publish = Some(2);
    let entries = (0..3).map(|number| publication(number, Metadata::new())).collect();
    let failed = rig.engine.publisher("bus").unwrap().publish_bulk("jobs", entries).await.unwrap();
    assert!(matches!(&failed[..], [(1, late)] if late.cause.contains("within 10s")), "{failed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_policy_bounds_each_try_and_retries_only_what_matches() {
    let policies =
        "timeouts: {it: 30s}, retries: {it: {duration: 1s, maxRetries: 2, matching: {gRPCStatusCodes: '14'}}}";
    let rig = Rig::under(policies, spec("jobs", &[])).await;
    rig.faults.lock().publish_error = Some(BrokerError::denied("no right"));
    assert_eq!((fails_after(&rig).await, rig.faults.lock().publishes), (0.0, 1));
    rig.faults.lock().publish_hangs = true;
    assert_eq!((fails_after(&rig).await.round(), rig.faults.lock().publishes), (92.0, 4));
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_without_asking_the_broker() {
    let rig = Rig::under(
        "circuitBreakers: {it: {maxRequests: 1, timeout: 60s, trip: 'consecutiveFailures > 0'}}",
        spec("jobs", &[]),
    )
    .await;
    rig.faults.lock().publish_error = Some(BrokerError::rejected("no"));
    fails_after(&rig).await;
    rig.faults.lock().publish_error = None;
    assert_eq!((fails_after(&rig).await, rig.faults.lock().publishes), (0.0, 1));
    sleep(61 * SECOND).await;
    rig.publish("jobs", [1]).await;
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_nobody_reads_is_counted() {
    let rig = Rig::with(spec("jobs", &[])).await;
    rig.publish("jobs", [1]).await;
    rig.publish("jbos", [1, 2]).await;
    assert_eq!(rig.metric(&["pillion_unsubscribed_publishes_total"]), 2.0);
}
