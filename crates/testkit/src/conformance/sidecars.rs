//! The promises, through the real binary and an HTTP app.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use pillion_core::{DeadLetter, Promise, Queue};
use serde_json::Value;
use tokio::time::sleep;

use super::{QUIET, SHORT_LEASE, Subject, group};
use crate::{Call, PUBSUB, Sidecar, SidecarBuilder, Signal, TestApp, eventually, subscription};

const TOPIC: &str = "jobs";
const WORKER: &str = "worker";

impl Subject {
    fn sidecar(&self, app_id: &str) -> SidecarBuilder {
        Sidecar::builder(self.binary, app_id).broker(&self.broker)
    }

    /// A sidecar of `app` that is subscribed to [`TOPIC`].
    async fn replica(&self, app_id: &str, app: &TestApp) -> Sidecar {
        let sidecar = self.sidecar(app_id).app(app).start().await;
        sidecar.subscribed(TOPIC).await;
        sidecar
    }

    /// Waits until the workers have nothing left to do, as the broker sees it.
    async fn drained(&self) {
        let broker = self.open();
        eventually("an empty backlog", async || {
            let backlog = broker.backlog(&group(TOPIC, WORKER), Queue::Live).await.unwrap();
            backlog.waiting + backlog.running.unwrap_or(0) == 0
        })
        .await;
    }
}

/// An app that takes up to `limit` calls at once from each of its sidecars.
async fn worker(limit: usize) -> TestApp {
    let mut jobs = subscription(TOPIC);
    jobs["metadata"]["maxConcurrency"] = limit.to_string().into();
    TestApp::start([jobs]).await
}

async fn publish_numbers(sidecar: &Sidecar, count: u64) {
    for number in 0..count {
        sidecar.publish(TOPIC, number).await;
    }
}

fn number(call: &Call) -> u64 {
    call.data().as_u64().unwrap_or_else(|| panic!("no number in {call:?}"))
}

fn succeed(call: Call) -> u64 {
    let number = number(&call);
    call.succeed();
    number
}

/// Handles calls, which must carry exactly `numbers`, each once and in any order.
async fn handle_each_once(app: &TestApp, numbers: impl IntoIterator<Item = u64>) {
    let mut missing = BTreeSet::from_iter(numbers);
    while !missing.is_empty() {
        let number = succeed(app.next_call().await);
        assert!(missing.remove(&number), "{number} came again, or was never due");
    }
    app.expect_no_call(QUIET).await;
}

pub async fn replicas_compete_for_messages(subject: Subject) {
    let apps = [worker(1).await, worker(1).await];
    let replicas = [subject.replica(WORKER, &apps[0]).await, subject.replica(WORKER, &apps[1]).await];
    publish_numbers(&replicas[0], 60).await;
    let mut handled = Vec::from([apps[0].next_call().await, apps[1].next_call().await].map(succeed));
    while handled.len() < 60 {
        handled.push(succeed(tokio::select! {
            call = apps[0].next_call() => call,
            call = apps[1].next_call() => call,
        }));
    }
    handled.sort();
    assert_eq!(handled, Vec::from_iter(0..60));
    subject.drained().await;
    join_all(apps.iter().map(|app| app.expect_no_call(QUIET))).await;
}

pub async fn a_limit_of_one_is_one_at_a_time(subject: Subject) {
    let app = worker(1).await;
    let sidecar = subject.replica(WORKER, &app).await;
    publish_numbers(&sidecar, 20).await;
    for expected in 0..20 {
        let call = app.next_call().await;
        // Quick answers first, after which the sidecar fetches ahead.
        if expected % 10 == 9 {
            app.expect_no_call(QUIET).await;
        }
        assert_eq!(succeed(call), expected);
    }
    assert_eq!(app.most_at_once(), 1);
}

pub async fn a_failed_message_is_retried(subject: Subject) {
    let app = worker(1).await;
    let sidecar = subject.replica(WORKER, &app).await;
    sidecar.publish(TOPIC, 7).await;
    let endings: [fn(Call); 4] =
        [|call| call.answer(500, "oops"), |call| call.answer_status("RETRY"), drop, Call::succeed];
    let mut first_body = None;
    for (attempt, end) in (1..).zip(endings) {
        let call = app.next_call().await;
        assert_eq!(call.header("pillion-attempt"), Some(attempt.to_string().as_str()));
        assert_eq!((number(&call), &call.body), (7, &*first_body.get_or_insert(call.body.clone())));
        end(call);
    }
    app.expect_no_call(QUIET).await;
}

pub async fn a_job_may_outlast_many_leases(subject: Subject) {
    let subject = subject.with_lease(SHORT_LEASE);
    // Both replicas have room for a second copy.
    let app = worker(5).await;
    let replicas = [subject.replica(WORKER, &app).await, subject.replica(WORKER, &app).await];
    replicas[0].publish(TOPIC, 1).await;
    let call = app.next_call().await;
    app.expect_no_call(3 * SHORT_LEASE).await;
    assert!(!call.is_abandoned());
    call.succeed();
    subject.drained().await;
    app.expect_no_call(QUIET).await;
}

pub async fn messages_wait_while_every_replica_is_down(subject: Subject) {
    let app = worker(4).await;
    let first = subject.replica(WORKER, &app).await;
    first.signal(Signal::TERM);
    first.exited().await;
    let publisher = subject.sidecar("publisher").start().await;
    publish_numbers(&publisher, 20).await;
    publisher.kill();

    let _second = subject.replica(WORKER, &app).await;
    handle_each_once(&app, 0..20).await;
}

pub async fn every_app_id_gets_a_copy(subject: Subject) {
    let (billing, shipping) = (worker(4).await, worker(4).await);
    let sidecars = [subject.replica("billing", &billing).await, subject.replica("shipping", &shipping).await];
    publish_numbers(&sidecars[0], 20).await;
    handle_each_once(&billing, 0..20).await;
    handle_each_once(&shipping, 0..20).await;
}

pub async fn a_late_replica_shares_the_backlog(subject: Subject) {
    subject.open().provision(&group(TOPIC, WORKER)).await.unwrap();
    publish_numbers(&subject.sidecar("publisher").start().await, 20).await;
    let (early, late) = (worker(1).await, worker(1).await);
    let _early = subject.replica(WORKER, &early).await;
    let slow_job = early.next_call().await;

    // The early replica is still at its first job, and has kept no other to itself.
    let _late = subject.replica(WORKER, &late).await;
    handle_each_once(&late, 1..20).await;
    assert_eq!(succeed(slow_job), 0);
}

pub async fn a_killed_sidecars_job_is_recovered_in_time(subject: Subject) {
    let declared = subject.profile().recovery.expect("a recovery time");
    assert!(declared <= Duration::from_secs(15));
    let (doomed_app, app) = (worker(1).await, worker(1).await);
    let doomed = subject.replica(WORKER, &doomed_app).await;
    doomed.publish(TOPIC, 1).await;
    let cut_short = doomed_app.next_call().await;
    let _survivor = subject.replica(WORKER, &app).await;

    doomed.kill();
    let killed = Instant::now();
    let call = app.next_call().await;
    assert!(killed.elapsed() <= declared, "took {:?}, but {declared:?} is declared", killed.elapsed());
    assert_eq!(call.body, cut_short.body);
    call.succeed();
    subject.drained().await;
}

pub async fn draining_repeats_nothing_and_handlers_can_publish(subject: Subject) {
    let subject = subject.with_lease(SHORT_LEASE);
    let (old_app, new_app) = (worker(1).await, worker(1).await);
    let old = subject.replica(WORKER, &old_app).await;
    publish_numbers(&old, 10).await;
    let running = old_app.next_call().await;
    old.signal(Signal::TERM);
    let _new = subject.replica(WORKER, &new_app).await;
    handle_each_once(&new_app, 1..10).await;

    // Longer than a lease, and than daprd's grace period.
    new_app.expect_no_call(2 * SHORT_LEASE).await;
    old.publish(TOPIC, 10).await;
    assert!(!running.is_abandoned());
    assert_eq!(succeed(running), 0);
    assert!(old.exited().await.success());
    handle_each_once(&new_app, [10]).await;
    subject.drained().await;
    tokio::join!(old_app.expect_no_call(QUIET), new_app.expect_no_call(QUIET));
}

pub async fn a_broker_restart_under_load_loses_nothing(subject: Subject) {
    const COUNT: u64 = 400;
    let mut subject = subject.with_lease(SHORT_LEASE);
    let app = worker(8).await;
    let mut replica = subject.replica(WORKER, &app).await;
    let publisher = subject.sidecar("publisher").start().await;
    let (missing, restarted) = (RefCell::new(BTreeSet::from_iter(0..COUNT)), Cell::new(false));
    let publish_lane = async |lane: u64| {
        for number in (lane..COUNT).step_by(8) {
            if number > COUNT * 3 / 4 {
                eventually("the restart", async || restarted.get()).await;
            }
            // A publish rides out a short outage, so each must succeed.
            publisher.publish(TOPIC, number).await;
        }
    };
    let restart = async {
        eventually("some progress", async || missing.borrow().len() < COUNT as usize - 40).await;
        match subject.broker.server() {
            Some(server) => {
                server.process().kill();
                sleep(QUIET).await;
                server.restart().await;
            }
            // An embedded broker's crash is that of a process that has it open.
            None => {
                replica.kill();
                replica = subject.replica(WORKER, &app).await;
            }
        }
        restarted.set(true);
    };
    let handle = async {
        loop {
            let call = app.next_call().await;
            // An answer that no sidecar hears does not count, so the message must come again.
            if !call.is_abandoned() {
                missing.borrow_mut().remove(&succeed(call));
            }
        }
    };
    let load = async {
        tokio::join!(join_all((0..8).map(publish_lane)), restart);
        eventually("every message", async || missing.borrow().is_empty()).await;
    };
    tokio::select! {
        () = load => {}
        never = handle => never,
    }
}

pub async fn a_broker_may_be_down_at_start(mut subject: Subject) {
    subject.broker.go_down();
    let app = worker(1).await;
    let sidecar = subject.sidecar(WORKER).app(&app).spawn();
    sidecar.answers("/v1.0/healthz/outbound", |reply| reply.status == 204).await;
    sleep(QUIET).await;
    assert_eq!(sidecar.get("/v1.0/healthz").await.status, 500);

    subject.broker.come_up().await;
    sidecar.healthy().await;
    sidecar.subscribed(TOPIC).await;
    sidecar.publish(TOPIC, 1).await;
    handle_each_once(&app, [1]).await;
}

pub async fn a_broken_envelope_is_parked_and_others_go_on(subject: Subject) {
    const BROKEN: &[u8] = b"{\"data\": \xff";
    let app = worker(1).await;
    let sidecar = subject.replica(WORKER, &app).await;
    sidecar.publish(TOPIC, 0).await;
    let raw = format!("/v1.0/publish/{PUBSUB}/{TOPIC}?metadata.rawPayload=true");
    assert_eq!(sidecar.post(&raw, "application/octet-stream", BROKEN).await.status, 204);
    sidecar.publish(TOPIC, 1).await;
    handle_each_once(&app, 0..2).await;

    // Dead letters in a sidecar's own memory cannot be seen from here.
    if subject.keeps(Promise::SharedFairly) {
        subject.drained().await;
        let dead = subject.open().peek(&group(TOPIC, WORKER), Queue::Dead, None, 10).await.unwrap();
        let [letter] = &dead[..] else { panic!("not one dead letter: {dead:?}") };
        assert_eq!(letter.message.body, BROKEN);
        assert_eq!(DeadLetter::read(&letter.message.metadata).unwrap().reason, "undecodable");
    }
}

pub async fn a_dead_letter_topic_is_kept_for_a_later_subscriber(subject: Subject) {
    let mut jobs = subscription(TOPIC);
    jobs["deadLetterTopic"] = Value::from("failed");
    let app = TestApp::start([jobs]).await;
    let sidecar = subject.replica(WORKER, &app).await;
    sidecar.publish(TOPIC, 7).await;
    app.next_call().await.answer(500, "oops");
    subject.drained().await;
    sidecar.kill();

    let inspector = TestApp::start([subscription("failed")]).await;
    let _later = subject.sidecar(WORKER).app(&inspector).start().await;
    let letter = inspector.next_call().await;
    assert_eq!((letter.path.as_str(), number(&letter)), ("/failed", 7));
}
