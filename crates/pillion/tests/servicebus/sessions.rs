use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pillion_core::{Lanes, Queue};
use pillion_servicebus::TOPICS;
use pillion_testkit::conformance::{Member, QUIET, group};
use pillion_testkit::{Signal, TestApp, subscription, within};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Bus, JOBS, message, publish};

fn in_sessions() -> Value {
    let mut jobs = subscription("jobs");
    jobs["metadata"] = json!({"requireSessions": "true"});
    jobs
}

#[tokio::test]
async fn each_session_is_serial_under_random_delays_and_sessions_run_side_by_side() {
    const SESSIONS: u64 = 6;
    const EACH: u64 = 12;
    let bus = Bus::start(&TOPICS).await;
    let app = TestApp::start([in_sessions()]).await;
    let replicas = [bus.worker(&app).await, bus.worker(&app).await];
    for number in 0..SESSIONS * EACH {
        publish(&replicas[0], &format!("metadata.SessionId=s{}", number % SESSIONS), number / SESSIONS).await;
    }
    let (mut done, mut running) = (BTreeMap::<String, u64>::new(), FuturesUnordered::new());
    within("every message", async {
        while done.values().sum::<u64>() < SESSIONS * EACH {
            tokio::select! {
                call = app.call() => {
                    let session = call.header("metadata.SessionId").unwrap().to_owned();
                    assert_eq!(call.data(), *done.entry(session.clone()).or_default(), "in {session}");
                    running.push(async {
                        sleep(Duration::from_millis(fastrand::u64(..60))).await;
                        (session, call)
                    });
                }
                Some((session, call)) = running.next() => {
                    *done.get_mut(&session).unwrap() += 1;
                    call.succeed();
                }
            }
        }
    })
    .await;
    bus.emptied(JOBS).await;
    assert!(app.most_at_once() > 1);
}

#[tokio::test]
async fn a_failing_or_slow_message_holds_its_own_session_alone() {
    let bus = Bus::start(&TOPICS).await.with("lockDurationInSec", 3);
    let app = TestApp::start([in_sessions()]).await;
    let sidecar = bus.worker(&app).await;
    publish(&sidecar, "metadata.SessionId=a", "a1").await;
    publish(&sidecar, "metadata.SessionId=a", "a2").await;
    app.next_call().await.answer(500, "oops");
    let slow = app.next_call().await;
    assert_eq!((slow.data(), slow.header("pillion-attempt")), (json!("a1"), Some("2")));

    publish(&sidecar, "metadata.SessionId=b", "b1").await;
    let other = app.next_call().await;
    assert_eq!(other.data(), "b1");
    other.succeed();
    app.expect_no_call(Duration::from_secs(5)).await;
    slow.succeed();
    assert_eq!(app.next_call().await.data(), "a2");
    assert_eq!(bus.count("receive"), 3, "no session lock lapsed");
}

#[tokio::test]
async fn failing_sessions_make_way_for_others_unless_their_number_is_written() {
    for written in [None, Some("8")] {
        let (bus, mut jobs) = (Bus::start(&TOPICS).await, in_sessions());
        written.inspect(|most| jobs["metadata"]["maxConcurrentSessions"] = (*most).into());
        let app = TestApp::start([jobs]).await;
        let sidecar = bus.worker(&app).await;
        let mut failing = Vec::new();
        for session in 0..8 {
            publish(&sidecar, &format!("metadata.SessionId=s{session}"), "bad").await;
            failing.push(app.next_call().await);
        }
        publish(&sidecar, "metadata.SessionId=other", "good").await;
        app.expect_no_call(QUIET).await;
        failing.into_iter().for_each(|call| call.answer(500, "oops"));
        let mut held = Vec::new();
        for _ in 0..8 + usize::from(written.is_none()) {
            held.push(app.next_call().await);
        }
        app.expect_no_call(QUIET).await;
        assert_eq!(held.iter().any(|call| call.data() == "good"), written.is_none());
    }
}

#[tokio::test]
async fn a_busy_or_draining_replica_keeps_no_other_session() {
    let bus = Bus::start(&TOPICS).await.with("maxConcurrentHandlers", 1);
    let (old_app, new_app) = (TestApp::start([in_sessions()]).await, TestApp::start([in_sessions()]).await);
    let old = bus.worker(&old_app).await;
    for (session, job) in [("a", "a1"), ("a", "a2"), ("b", "b1")] {
        publish(&old, &format!("metadata.SessionId={session}"), job).await;
    }
    let running = old_app.next_call().await;
    let _new = bus.worker(&new_app).await;
    let call = new_app.next_call().await;
    assert_eq!((running.data(), call.data()), (json!("a1"), json!("b1")));
    call.succeed();

    old.signal(Signal::TERM);
    new_app.expect_no_call(2 * QUIET).await;
    running.succeed();
    let call = new_app.next_call().await;
    assert_eq!((call.data(), call.header("metadata.DeliveryCount")), (json!("a2"), Some("1")));
}

#[tokio::test]
async fn a_session_that_is_lost_in_mid_call_repeats_nothing_and_keeps_its_order() {
    let bus = Bus::start(&TOPICS).await;
    let app = TestApp::start([in_sessions()]).await;
    let sidecar = bus.worker(&app).await;
    for job in 1..=2 {
        publish(&sidecar, "metadata.SessionId=a", job).await;
    }
    let call = app.next_call().await;
    bus.azure.drop_connections();
    app.expect_no_call(4 * QUIET).await;
    call.succeed();
    assert_eq!(app.next_call().await.data(), 2);
}

#[tokio::test]
async fn messages_of_a_session_start_together_only_in_one_call() {
    let bus = Bus::start(&TOPICS).await;
    let (broker, mut jobs) = (bus.open(), group("jobs", "worker").with_lanes(Lanes { by_key: false, per_call: 3 }));
    jobs.metadata.insert("requireSessions".into(), "true".into());
    assert!(broker.orders(&jobs) && !broker.orders(&group("jobs", "worker")));
    let member = Member::join(&*broker, &jobs, Queue::Live).await;
    for body in 1..=4 {
        broker.publish("jobs", &message(body, &[("SessionId", "a")])).await.unwrap();
    }
    let loans = member.expect(["1", "2", "3"]).await;
    let [one, two, three] = loans.map(|loan| loan.receipt);
    assert!(member.call_starts(one, one) && member.call_starts(two, one));
    assert!(!member.call_starts(three, three));
    member.expect_nothing(QUIET).await;
    member.finish_all(&loans[..2]).await;
    member.expect(["3", "4"]).await;
}

#[tokio::test]
async fn a_subscription_that_differs_on_sessions_is_refused_with_the_remedy() {
    let bus = Bus::start(&TOPICS).await;
    bus.azure.create(JOBS, json!({"RequiresSession": true}));
    let (broker, jobs) = (bus.open(), group("jobs", "worker"));
    let refusal = broker.consume(&jobs, Queue::Live).await.err().unwrap().cause;
    assert!(refusal.contains("set requireSessions"), "{refusal}");
    assert_eq!(broker.findings(&jobs).await.unwrap(), [refusal]);
}
