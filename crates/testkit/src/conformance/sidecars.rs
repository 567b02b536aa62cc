//! The promises, through the real binary and an HTTP app.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use pillion_core::{DeadLetter, Group, Promise, Queue};
use serde_json::Value;
use tokio::time::sleep;

use super::{QUIET, SHORT_LEASE, Subject, WORKER};
use crate::{Call, PATIENCE, PUBSUB, Sidecar, SidecarBuilder, Signal, TestApp, eventually, subscription};

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);

impl Subject {
    fn sidecar(&self, app_id: &str) -> SidecarBuilder {
        Sidecar::builder(self.binary, &self.broker.name(app_id)).broker(&self.broker)
    }

    /// A sidecar of `app` that is subscribed to the topic.
    async fn replica(&self, app_id: &str, app: &TestApp) -> Sidecar {
        let sidecar = self.sidecar(app_id).app(app).start().await;
        sidecar.subscribed(&self.topic()).await;
        sidecar
    }

    /// Waits until the workers have nothing left to do, as the broker sees it.
    async fn drained(&self) {
        let broker = self.open();
        if self.broker.backend().quirks().holds_by_connection {
            sleep(QUIET).await;
        }
        eventually("an empty backlog", async || {
            let backlog = broker.backlog(&self.workers(), Queue::Live).await.unwrap();
            backlog.waiting + backlog.running.unwrap_or(0) == 0
        })
        .await;
    }

    /// Where [`Self::drained`] cannot see a message in hand, waits until its dead letter is there.
    async fn stored(&self, group: &Group, queue: Queue) {
        if self.broker.backend().quirks().sees_only_waiting {
            let broker = self.open();
            eventually("a dead letter", async || broker.backlog(group, queue).await.unwrap().waiting > 0).await;
        }
    }

    /// An app that takes up to `limit` calls at once from each of its sidecars.
    async fn worker(&self, limit: usize) -> TestApp {
        let mut jobs = subscription(&self.topic());
        jobs["metadata"]["maxConcurrency"] = limit.to_string().into();
        TestApp::start([jobs]).await
    }

    async fn publish_numbers(&self, sidecar: &Sidecar, count: u64) {
        for number in 0..count {
            sidecar.publish(&self.topic(), number).await;
        }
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

async fn next_of([one, other]: [&TestApp; 2]) -> Call {
    tokio::select! {
        call = one.next_call() => call,
        call = other.next_call() => call,
    }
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
    let apps = [subject.worker(1).await, subject.worker(1).await];
    let replicas = [subject.replica(WORKER, &apps[0]).await, subject.replica(WORKER, &apps[1]).await];
    subject.publish_numbers(&replicas[0], 60).await;
    let mut handled = Vec::from([apps[0].next_call().await, apps[1].next_call().await].map(succeed));
    while handled.len() < 60 {
        handled.push(succeed(next_of(apps.each_ref()).await));
    }
    handled.sort();
    assert_eq!(handled, Vec::from_iter(0..60));
    subject.drained().await;
    join_all(apps.iter().map(|app| app.expect_no_call(QUIET))).await;
}

pub async fn a_limit_of_one_is_one_at_a_time(subject: Subject) {
    let app = subject.worker(1).await;
    let sidecar = subject.replica(WORKER, &app).await;
    subject.publish_numbers(&sidecar, 20).await;
    let mut handled = Vec::new();
    for expected in 0..20 {
        let call = app.next_call().await;
        // Quick answers first, after which the sidecar fetches ahead.
        if expected % 10 == 9 {
            app.expect_no_call(QUIET).await;
        }
        handled.push(succeed(call));
    }
    // What was fetched ahead went back during the slow calls.
    if subject.broker.backend().quirks().requeues_last {
        handled.sort();
    }
    assert_eq!(handled, Vec::from_iter(0..20));
    assert_eq!(app.most_at_once(), 1);
}

pub async fn a_failed_message_is_retried(subject: Subject) {
    let app = subject.worker(1).await;
    let sidecar = subject.replica(WORKER, &app).await;
    sidecar.publish(&subject.topic(), 7).await;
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
    let app = subject.worker(5).await;
    let replicas = [subject.replica(WORKER, &app).await, subject.replica(WORKER, &app).await];
    replicas[0].publish(&subject.topic(), 1).await;
    let call = app.next_call().await;
    app.expect_no_call(3 * SHORT_LEASE).await;
    assert!(!call.is_abandoned());
    call.succeed();
    subject.drained().await;
    app.expect_no_call(QUIET).await;
}

pub async fn messages_wait_while_every_replica_is_down(subject: Subject) {
    let app = subject.worker(4).await;
    let first = subject.replica(WORKER, &app).await;
    first.signal(Signal::TERM);
    first.exited().await;
    let publisher = subject.sidecar("publisher").start().await;
    subject.publish_numbers(&publisher, 20).await;
    publisher.kill();

    let _second = subject.replica(WORKER, &app).await;
    handle_each_once(&app, 0..20).await;
}

pub async fn every_app_id_gets_a_copy(subject: Subject) {
    if subject.quirks().one_group {
        return super::waive("every_app_id_gets_a_copy", "every consumer id shares a queue");
    }
    let (billing, shipping) = (subject.worker(4).await, subject.worker(4).await);
    let sidecars = [subject.replica("billing", &billing).await, subject.replica("shipping", &shipping).await];
    subject.publish_numbers(&sidecars[0], 20).await;
    handle_each_once(&billing, 0..20).await;
    handle_each_once(&shipping, 0..20).await;
}

pub async fn a_late_replica_shares_the_backlog(subject: Subject) {
    subject.open().provision(&subject.workers()).await.unwrap();
    subject.publish_numbers(&subject.sidecar("publisher").start().await, 20).await;
    let (early, late) = (subject.worker(1).await, subject.worker(1).await);
    let early_sidecar = subject.replica(WORKER, &early).await;
    let slow_job = early.next_call().await;

    // The early replica is still at its first job, and has kept no other to itself.
    let _late = subject.replica(WORKER, &late).await;
    if subject.profile().ordered {
        // They are all behind it in its partition, whichever replica has that now.
        late.expect_no_call(2 * SHORT_LEASE).await;
        assert_eq!(succeed(slow_job), 0);
        for expected in 1..20 {
            assert_eq!(succeed(next_of([&early, &late]).await), expected);
        }
        return;
    }
    if subject.shares_by_partition() {
        // The one partition stays with the early replica until that leaves.
        late.expect_no_call(2 * SHORT_LEASE).await;
        early_sidecar.signal(Signal::TERM);
    }
    handle_each_once(&late, 1..20).await;
    assert_eq!(succeed(slow_job), 0);
}

pub async fn a_killed_sidecars_job_is_recovered_in_time(subject: Subject) {
    let subject = if subject.quirks().peek_locks { subject.with_lease(2 * SHORT_LEASE) } else { subject };
    let declared = subject.profile().recovery.expect("a recovery time");
    assert!(declared <= Duration::from_secs(15));
    let (doomed_app, app) = (subject.worker(1).await, subject.worker(1).await);
    let doomed = subject.replica(WORKER, &doomed_app).await;
    doomed.publish(&subject.topic(), 1).await;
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

pub async fn a_thawed_sidecar_repeats_nothing_that_reached_it_meanwhile(subject: Subject) {
    if !subject.broker.backend().has_server() {
        return super::waive("a_thawed_sidecar_repeats_nothing_that_reached_it_meanwhile", "nothing is sent to it");
    }
    let subject = subject.with_lease(SHORT_LEASE);
    let (frozen_app, app) = (subject.worker(1).await, subject.worker(1).await);
    let (frozen, publisher) = (subject.replica(WORKER, &frozen_app).await, subject.sidecar("publisher").start().await);
    publisher.publish(&subject.topic(), 0).await;
    frozen_app.next_call().await.succeed();
    subject.drained().await;

    frozen.signal(Signal::STOP);
    publisher.publish(&subject.topic(), 1).await;
    let other = subject.replica(WORKER, &app).await;
    assert_eq!(succeed(app.next_call().await), 1);
    other.signal(Signal::TERM);
    other.exited().await;
    frozen.signal(Signal::CONT);
    publisher.publish(&subject.topic(), 2).await;
    assert_eq!(succeed(frozen_app.next_call().await), 2);
}

pub async fn draining_repeats_nothing_and_handlers_can_publish(subject: Subject) {
    let subject = subject.with_lease(SHORT_LEASE);
    let (old_app, new_app) = (subject.worker(1).await, subject.worker(1).await);
    let old = subject.replica(WORKER, &old_app).await;
    subject.publish_numbers(&old, 10).await;
    let running = old_app.next_call().await;
    old.signal(Signal::TERM);
    let _new = subject.replica(WORKER, &new_app).await;
    // In an ordered partition the others wait for the running one.
    let held_from = if subject.profile().ordered { 1 } else { 10 };
    handle_each_once(&new_app, 1..held_from).await;

    // Longer than a lease, and than daprd's grace period.
    new_app.expect_no_call(2 * SHORT_LEASE).await;
    old.publish(&subject.topic(), 10).await;
    assert!(!running.is_abandoned());
    assert_eq!(succeed(running), 0);
    assert!(old.exited().await.success());
    handle_each_once(&new_app, held_from..=10).await;
    subject.drained().await;
    tokio::join!(old_app.expect_no_call(QUIET), new_app.expect_no_call(QUIET));
}

/// Publishes and handles many messages, none of which may be lost, while `fault` strikes.
async fn under_load(topic: &str, publisher: &Sidecar, app: &TestApp, fault: impl Future<Output = ()>) {
    const COUNT: u64 = 400;
    let (missing, struck) = (RefCell::new(BTreeSet::from_iter(0..COUNT)), Cell::new(false));
    let publish_lane = async |lane: u64| {
        for number in (lane..COUNT).step_by(8) {
            if number > COUNT * 3 / 4 {
                eventually("the fault's end", async || struck.get()).await;
            }
            let began = Instant::now();
            // A publish rides out a short outage. A slow server's restart is a long one.
            while let Err(why) = publisher.try_publish(topic, number).await {
                // It gives up when there is no time left for another pause and try.
                assert!(PUBLISH_TIMEOUT * 3 / 4 <= began.elapsed() && began.elapsed() < 2 * PATIENCE, "{why}");
            }
        }
    };
    let strike = async {
        eventually("some progress", async || missing.borrow().len() < COUNT as usize - 40).await;
        fault.await;
        struck.set(true);
    };
    let handle = async {
        loop {
            let call = app.call().await;
            // An answer that no sidecar hears does not count, so the message must come again.
            if !call.is_abandoned() {
                missing.borrow_mut().remove(&succeed(call));
            }
        }
    };
    let load = async {
        tokio::join!(join_all((0..8).map(publish_lane)), strike);
        eventually("every message", async || missing.borrow().is_empty()).await;
    };
    tokio::select! {
        () = load => {}
        never = handle => never,
    }
}

pub async fn a_broker_restart_under_load_loses_nothing(subject: Subject) {
    let mut subject = subject.with_lease(SHORT_LEASE);
    let app = subject.worker(8).await;
    let mut replica = subject.replica(WORKER, &app).await;
    let publisher = subject.sidecar("publisher").start().await;
    under_load(&subject.topic(), &publisher, &app, async {
        if subject.broker.backend().has_server() {
            subject.broker.go_down();
            sleep(QUIET).await;
            subject.broker.come_up().await;
        } else {
            // An embedded broker's crash is that of a process that has it open.
            replica.kill();
            replica = subject.replica(WORKER, &app).await;
        }
    })
    .await;
}

pub async fn dropped_connections_under_load_lose_nothing(subject: Subject) {
    let subject = subject.with_lease(SHORT_LEASE);
    let app = subject.worker(8).await;
    let _replica = subject.replica(WORKER, &app).await;
    let publisher = subject.sidecar("publisher").start().await;
    under_load(&subject.topic(), &publisher, &app, async {
        // The later ones catch the sidecars as they reconnect.
        for pause in [0, 20, 100, 500] {
            sleep(Duration::from_millis(pause)).await;
            subject.broker.backend().drop_connections().await;
        }
    })
    .await;
}

pub async fn a_broker_may_be_down_at_start(mut subject: Subject) {
    subject.broker.go_down();
    let app = subject.worker(1).await;
    let sidecar = subject.sidecar(WORKER).app(&app).spawn();
    sidecar.answers("/v1.0/healthz/outbound", |reply| reply.status == 204).await;
    sleep(QUIET).await;
    assert_eq!(sidecar.get("/v1.0/healthz").await.status, 500);

    subject.broker.come_up().await;
    sidecar.healthy().await;
    sidecar.subscribed(&subject.topic()).await;
    sidecar.publish(&subject.topic(), 1).await;
    handle_each_once(&app, [1]).await;
}

pub async fn a_broken_envelope_is_parked_and_others_go_on(subject: Subject) {
    const BROKEN: &[u8] = b"{\"data\": \xff";
    let app = subject.worker(1).await;
    let sidecar = subject.replica(WORKER, &app).await;
    sidecar.publish(&subject.topic(), 0).await;
    let raw = format!("/v1.0/publish/{PUBSUB}/{}?metadata.rawPayload=true", subject.topic());
    assert_eq!(sidecar.post(&raw, "application/octet-stream", BROKEN).await.status, 204);
    sidecar.publish(&subject.topic(), 1).await;
    handle_each_once(&app, 0..2).await;

    // Dead letters in a sidecar's own memory cannot be seen from here.
    if subject.keeps(Promise::SharedFairly) {
        subject.drained().await;
        subject.stored(&subject.workers(), Queue::Dead).await;
        let dead = subject.open().peek(&subject.workers(), Queue::Dead, None, 10).await.unwrap();
        let [letter] = &dead[..] else { panic!("not one dead letter: {dead:?}") };
        assert_eq!(letter.message.body, BROKEN);
        assert_eq!(DeadLetter::read(&letter.message.metadata).unwrap().reason, "undecodable");
    }
}

pub async fn a_dead_letter_topic_is_kept_for_a_later_subscriber(subject: Subject) {
    let mut jobs = subscription(&subject.topic());
    let failed = subject.broker.create_topic("failed", 1).await;
    jobs["deadLetterTopic"] = Value::from(failed.as_str());
    let app = TestApp::start([jobs]).await;
    let sidecar = subject.replica(WORKER, &app).await;
    sidecar.publish(&subject.topic(), 7).await;
    app.next_call().await.answer(500, "oops");
    subject.drained().await;
    subject.stored(&super::group(&failed, &subject.broker.name(WORKER)), Queue::Live).await;
    sidecar.kill();

    let inspector = TestApp::start([subscription(&failed)]).await;
    let _later = subject.sidecar(WORKER).app(&inspector).start().await;
    let letter = inspector.next_call().await;
    assert_eq!((letter.path.as_str(), number(&letter)), (format!("/{failed}").as_str(), 7));
}
