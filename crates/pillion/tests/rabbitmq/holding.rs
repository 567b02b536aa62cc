//! Holding a message for as long as its work takes, and no longer.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use pillion_core::{Loan, Queue};
use pillion_testkit::conformance::{Member, QUIET, publish_each};
use pillion_testkit::rabbitmq::CONSUMER_TIMEOUT;
use pillion_testkit::{Signal, eventually};
use tokio::time::sleep;

use crate::support::{Pairs, QUORUM, Site, on_both_versions};

on_both_versions!(
    the_broker_does_time_out_a_consumer,
    long_jobs_outlast_the_timeout_beside_quick_ones,
    a_shielded_message_can_still_go_back,
    a_lost_connection_repeats_no_job_on_its_replica,
    what_went_back_with_its_connection_does_not_start,
    a_frozen_replicas_job_is_recovered,
    a_quorum_queue_never_reaches_its_delivery_limit,
    a_single_active_consumer_keeps_its_turn,
    auto_ack_acknowledges_before_the_call,
);

/// The broker looks once a second.
const PAST_THE_TIMEOUT: Duration = CONSUMER_TIMEOUT.saturating_add(Duration::from_secs(2));

/// Without this, the tests of long jobs could pass for the wrong reason.
async fn the_broker_does_time_out_a_consumer(site: Site) {
    let site = site.with(&[("heartBeat", "60")]);
    let member = site.join(&[]).await;
    publish_each(&*site.open(), &site.topic, ["job"]).await;
    let loans = member.expect(["job"]).await;
    // The driver shares this thread, so it cannot shield the message.
    std::thread::sleep(PAST_THE_TIMEOUT);
    eventually("the loss", async || member.renew(&loans).await.unwrap() == [loans[0].receipt]).await;
}

async fn long_jobs_outlast_the_timeout_beside_quick_ones(site: Site) {
    let kinds: [(Pairs, Pairs); 4] = [
        (&[], &[]),
        (&[], &[QUORUM]),
        (&[], &[("singleActiveConsumer", "true")]),
        (&[("deletedWhenUnused", "true")], &[]),
    ];
    let version = site.rabbit().version();
    join_all(kinds.map(async |(options, metadata)| {
        let site = Site::shared(version).await.with(options);
        let app = site.app(metadata).await;
        let sidecar = site.replica(&app).await;
        let call_for = async |data: &str| {
            sidecar.publish(&site.topic, data).await;
            let call = app.next_call().await;
            assert_eq!(call.data(), data, "with {options:?} {metadata:?}");
            call
        };
        let (first, second) = (call_for("first").await, call_for("second").await);
        let began = Instant::now();
        while began.elapsed() < PAST_THE_TIMEOUT {
            call_for("quick").await.succeed();
            sleep(2 * QUIET).await;
        }
        second.succeed();
        app.expect_no_call(4 * QUIET).await;
        site.backlog_becomes(Queue::Live, 0, 1).await;
        first.succeed();
        site.backlog_becomes(Queue::Live, 0, 0).await;
        assert!(!sidecar.log().contains("lost its lease"));
        sidecar.kill();
        sleep(QUIET).await;
        site.backlog_becomes(Queue::Live, 0, 0).await;
    }))
    .await;
}

async fn a_shielded_message_can_still_go_back(site: Site) {
    let (member, other) = (site.join(&[]).await, site.join(&[]).await);
    publish_each(&*site.open(), &site.topic, ["returned", "done", "parked", "unsettled"]).await;
    let [returned, done, parked, _] = member.expect(["returned", "done", "parked", "unsettled"]).await;
    sleep(4 * QUIET).await;
    member.finish_all(&[done]).await;
    member.park(parked.receipt, &pillion_core::Message::new("letter")).await.unwrap();
    member.hand_back(&[returned]).await.unwrap();
    other.expect(["returned"]).await;
    other.expect_nothing(QUIET).await;
    drop(member);
    other.expect(["unsettled"]).await;
    other.expect_nothing(QUIET).await;
}

async fn a_lost_connection_repeats_no_job_on_its_replica(site: Site) {
    // With room for more, the message comes back while it runs; without, once it is done.
    for limit in ["5", "1"] {
        let app = site.app(&[("maxConcurrency", limit)]).await;
        let sidecar = site.replica(&app).await;
        sidecar.publish(&site.topic, "long").await;
        let long = app.next_call().await;
        site.rabbit().proxy().drop_connections();
        app.expect_no_call(3 * QUIET).await;
        long.succeed();
        sidecar.publish(&site.topic, "next").await;
        let next = app.next_call().await;
        assert_eq!(next.data(), "next");
        next.succeed();
        sidecar.signal(Signal::TERM);
        sidecar.exited().await;
        site.backlog_becomes(Queue::Live, 0, 0).await;
    }
}

async fn what_went_back_with_its_connection_does_not_start(site: Site) {
    let member = site.join(&[]).await;
    publish_each(&*site.open(), &site.topic, ["job"]).await;
    let [resting] = member.expect(["job"]).await;
    assert!(member.call_starts(resting.receipt, resting.receipt));
    member.call_failed(resting);
    site.rabbit().proxy().drop_connections();
    let other = site.join(&[]).await;
    other.expect(["job"]).await;
    assert!(!member.call_starts(resting.receipt, resting.receipt));
}

async fn a_frozen_replicas_job_is_recovered(site: Site) {
    let site = site.with(&[("heartBeat", "2s")]);
    let (frozen_app, app) = (site.app(&[]).await, site.app(&[]).await);
    let frozen = site.replica(&frozen_app).await;
    frozen.publish(&site.topic, 7).await;
    let _shielded_by_now = (frozen_app.next_call().await, sleep(4 * QUIET).await);
    frozen.signal(Signal::STOP);
    let _survivor = site.replica(&app).await;
    assert_eq!(app.next_call().await.data(), 7);
}

async fn a_quorum_queue_never_reaches_its_delivery_limit(site: Site) {
    let (broker, group) = (site.open(), site.workers(&[QUORUM]));
    broker.provision(&group).await.unwrap();
    publish_each(&*broker, &site.topic, ["job"]).await;
    let member = Member::join(&*broker, &group, Queue::Live).await;
    member.hand_back(&[Loan { failures: 3, ..member.expect(["job"]).await[0] }]).await.unwrap();
    for _crash in 0..25 {
        let member = Member::join(&*broker, &group, Queue::Live).await;
        assert_eq!(member.expect(["job"]).await[0].failures, 3);
        member.close().await;
    }
    site.backlog_becomes(Queue::Live, 1, 0).await;
    let refusal = broker.peek(&site.workers(&[]), Queue::Live, None, 1).await.unwrap_err();
    crate::support::assert_says(refusal, "quorum queue");
}

async fn a_single_active_consumer_keeps_its_turn(site: Site) {
    let site = site.with(&[("concurrencyMode", "single")]);
    let single = [("singleActiveConsumer", "true")];
    let (old_app, new_app) = (site.app(&single).await, site.app(&single).await);
    let old = site.replica(&old_app).await;
    for number in 0..3 {
        old.publish(&site.topic, number).await;
    }
    let running = old_app.next_call().await;
    let _new = site.replica(&new_app).await;
    old.signal(Signal::TERM);
    new_app.expect_no_call(4 * QUIET).await;
    running.succeed();
    for number in 1..3 {
        let call = new_app.next_call().await;
        assert_eq!(call.data(), number);
        call.succeed();
    }
}

async fn auto_ack_acknowledges_before_the_call(site: Site) {
    let site = site.with(&[("autoAck", "true")]);
    let (member, other) = (site.join(&[]).await, site.join(&[]).await);
    publish_each(&*site.open(), &site.topic, ["running", "returned"]).await;
    let [_, returned] = member.expect(["running", "returned"]).await;
    member.hand_back(&[returned]).await.unwrap();
    member.close().await;
    other.expect(["returned"]).await;
    other.expect_nothing(QUIET).await;
}
