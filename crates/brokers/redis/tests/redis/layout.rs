//! Sharing streams and groups with daprd, and what Pillion leaves on the server.

use std::collections::HashMap;
use std::time::Duration;

use pillion_core::{Group, Message, Promise, Queue, Stored};
use pillion_testkit::conformance::{Member, QUIET, group, publish_each};
use pillion_testkit::{RedisServer, eventually};
use redis::Value;

use crate::{counts, join, open, run, workers};

/// Long enough for a sweep.
const SWEPT: Duration = Duration::from_millis(2500);

/// The names in the answer to an XINFO command.
async fn names(server: &RedisServer, command: &str) -> Vec<String> {
    let listed: Vec<HashMap<String, Value>> = run(server, command).await;
    listed.iter().map(|fields| redis::from_redis_value_ref(&fields["name"]).unwrap()).collect()
}

#[tokio::test]
async fn writes_entries_as_daprd_does_in_the_chosen_database() {
    let server = RedisServer::start().await;
    let message = Message { body: "body".into(), metadata: [("a".into(), "\"b\"".into())].into() };
    open(&server, &[("redisDB", "3")]).publish("jobs", &message).await.unwrap();
    assert_eq!(run::<u32>(&server, "DBSIZE").await, 0);
    run::<()>(&server, "SWAPDB 0 3").await;
    let entries: Vec<(String, Vec<String>)> = run(&server, "XRANGE jobs - +").await;
    assert_eq!(entries[0].1, ["data", "body", "metadata", r#"{"a":"\"b\""}"#]);
    assert_eq!(run::<Vec<String>>(&server, "KEYS *").await, ["jobs"]);
}

#[tokio::test]
async fn a_new_group_gets_the_history_however_it_was_written() {
    let server = RedisServer::start().await;
    for entry in [
        r#"1-0 metadata {"a":"b"} other x data first"#,
        "2-0 data second metadata {broken",
        "3-0 metadata null",
        "18446744073709551615-18446744073709551615 data last",
    ] {
        run::<()>(&server, &format!("XADD jobs {entry}")).await;
    }
    let broker = open(&server, &[]);
    let member = join(&broker).await;
    let (loans, messages): (Vec<_>, Vec<_>) = member.take(4).await.into_iter().map(|d| (d.loan, d.message)).unzip();
    let first = Message { body: "first".into(), metadata: [("a".into(), "b".into())].into() };
    assert_eq!(messages, [first, Message::new("second"), Message::new(""), Message::new("last")]);
    member.hand_back(&loans).await.unwrap();
    member.finish_all(&member.expect(["first", "second", "", "last"]).await).await;
    assert_eq!(counts(&broker).await, (0, 0));
    assert_eq!(run::<u32>(&server, "XLEN jobs").await, 4, "other groups may need them");
}

#[tokio::test]
async fn tells_when_a_topic_has_no_group() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    assert_eq!(broker.publish("jobs", &Message::new("early")).await.unwrap(), Stored::NoSubscription);
    let member = join(&broker).await;
    assert_eq!(broker.publish("jobs", &Message::new("late")).await.unwrap(), Stored::Confirmed);
    member.expect(["early", "late"]).await;
}

#[tokio::test]
async fn takes_over_from_daprd_only_after_the_processing_timeout() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    broker.provision(&workers()).await.unwrap();
    run::<()>(&server, "XADD jobs 1-0 data job").await;
    run::<()>(&server, "XREADGROUP GROUP worker worker STREAMS jobs >").await;
    run::<()>(&server, "XCLAIM jobs worker worker 0 1-0 IDLE 20000").await;
    let member = join(&broker).await;
    member.expect_nothing(SWEPT).await;
    assert_eq!(counts(&broker).await, (0, 1));

    run::<()>(&server, "XCLAIM jobs worker worker 0 1-0 IDLE 61000").await;
    for never in ["processingTimeout", "redeliverInterval"] {
        join(&open(&server, &[(never, "0")])).await.expect_nothing(QUIET).await;
    }
    assert_eq!(counts(&broker).await, (1, 0));
    assert_eq!(member.expect(["job"]).await[0].failures, 0);
}

#[tokio::test]
async fn respects_the_longer_lease_of_another_replica() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    publish_each(&*broker, "jobs", ["job"]).await;
    let holder = join(&broker).await;
    let loans = holder.expect(["job"]).await;
    join(&open(&server, &[("processingTimeout", "300ms")])).await.expect_nothing(SWEPT).await;
    assert_eq!(holder.renew(&loans).await.unwrap(), []);
}

#[tokio::test]
async fn daprd_can_take_what_was_handed_back() {
    let server = RedisServer::start().await;
    run::<()>(&server, "XADD jobs 1-0 data job").await;
    let member = join(&open(&server, &[])).await;
    member.hand_back(&member.expect(["job"]).await).await.unwrap();
    assert_eq!(run::<Vec<String>>(&server, "XCLAIM jobs worker worker 60000 1-0 JUSTID").await, ["1-0"]);
    member.expect_nothing(QUIET).await;
}

#[tokio::test]
async fn side_streams_have_their_documented_names_and_keep_nothing_finished() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    let lengths = async || {
        let replay = run::<u32>(&server, "XLEN pillion:v1:{jobs}:worker:replay").await;
        (replay, run::<u32>(&server, "XLEN pillion:v1:{jobs}:worker:dead").await)
    };
    for body in ["a", "b"] {
        broker.replay(&workers(), &Message::new(body)).await.unwrap();
    }
    assert_eq!(lengths().await, (2, 0));
    let member = join(&broker).await;
    let [a, b] = member.expect(["a", "b"]).await;
    member.finish_all(&[a]).await;
    member.park(b.receipt, &Message::new("letter")).await.unwrap();
    assert_eq!(lengths().await, (0, 1));
    let dead = Member::join(&*broker, &workers(), Queue::Dead).await;
    dead.finish_all(&dead.expect(["letter"]).await).await;
    assert_eq!(lengths().await, (0, 0));
}

#[tokio::test]
async fn looking_creates_nothing() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    let group = Group { per_process: true, ..workers() };
    for queue in [Queue::Live, Queue::Dead] {
        broker.backlog(&group, queue).await.unwrap();
        broker.peek(&group, queue, None, 10).await.unwrap();
    }
    assert_eq!(run::<u32>(&server, "DBSIZE").await, 0);
    assert!(!broker.peek(&group, Queue::Live, Some("nonsense"), 1).await.unwrap_err().is_transient());
}

#[tokio::test]
async fn tidies_up_after_killed_replicas_and_loses_nothing() {
    let server = RedisServer::start().await;
    let short = [("processingTimeout", "300ms")];
    let killed = open(&server, &short);
    publish_each(&*killed, "jobs", ["done", "held"]).await;
    let (idle, busy) = (join(&killed).await, join(&killed).await);
    idle.finish_all(&idle.expect(["done"]).await).await;
    busy.expect(["held"]).await;
    run::<()>(&server, "XGROUP CREATECONSUMER jobs worker worker").await;
    let pod = Member::join(&*killed, &Group { per_process: true, ..group("jobs", "pod") }, Queue::Live).await;
    drop((idle, busy, pod, killed));

    let survivor = join(&open(&server, &short)).await;
    eventually("the group's end", async || names(&server, "XINFO GROUPS jobs").await == ["worker"]).await;
    assert!(run::<Vec<String>>(&server, "KEYS *pod*").await.is_empty());
    assert_eq!(names(&server, "XINFO CONSUMERS jobs worker").await.len(), 2, "daprd's, and the one with an entry");
    survivor.finish_all(&survivor.expect(["held"]).await).await;
    survivor.close().await;
    let _tidier = join(&open(&server, &short)).await;
    eventually("only daprd's", async || names(&server, "XINFO CONSUMERS jobs worker").await == ["worker"]).await;
}

#[tokio::test]
async fn a_per_process_group_that_rejoins_repeats_nothing() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    let pod = Group { per_process: true, ..workers() };
    for body in ["before a reload", "after it"] {
        publish_each(&*broker, "jobs", [body]).await;
        let member = Member::join(&*broker, &pod, Queue::Live).await;
        member.finish_all(&member.expect([body]).await).await;
        member.close().await;
    }
}

#[tokio::test]
async fn trims_when_asked_and_declares_it() {
    for (option, value) in [("maxLenApprox", "10"), ("streamTTL", "1h")] {
        let server = RedisServer::start().await;
        server.command::<()>(&["EVAL", "for i = 1, 500 do redis.call('XADD', 'jobs', i, 'data', i) end", "0"]).await;
        let broker = open(&server, &[(option, value)]);
        publish_each(&*broker, "jobs", ["a", "b"]).await;
        assert!((2..=110).contains(&run::<u32>(&server, "XLEN jobs").await), "{option}");
        let caveats = broker.profile().caveats.iter().map(|caveat| (caveat.promise, caveat.option));
        assert!(caveats.eq([(Promise::Stored, Some(option)), (Promise::NeverDropped, Some(option))]));
    }
}

#[tokio::test]
async fn entries_trimmed_while_held_block_nothing_and_can_be_parked() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    publish_each(&*broker, "jobs", ["returned", "failing", "kept"]).await;
    let member = join(&broker).await;
    let [returned, failing, kept] = member.expect(["returned", "failing", "kept"]).await;
    member.hand_back(&[returned, kept]).await.unwrap();
    run::<()>(&server, "XTRIM jobs MAXLEN 1").await;
    member.renew(&[failing]).await.unwrap();
    member.park(failing.receipt, &Message::new("letter")).await.unwrap();
    member.finish_all(&member.expect(["kept"]).await).await;
    assert_eq!(counts(&broker).await, (0, 0));
    assert_eq!(broker.backlog(&workers(), Queue::Dead).await.unwrap().waiting, 1);
}

#[tokio::test]
async fn trim_finished_removes_only_what_every_group_has_finished() {
    let server = RedisServer::start_with(&["--stream-node-max-entries", "1"]).await;
    let broker = open(&server, &[("trimFinished", "true")]);
    assert_eq!(broker.profile().caveats, []);
    let auditors = group("jobs", "auditor");
    broker.provision(&auditors).await.unwrap();
    publish_each(&*broker, "jobs", 1..=5).await;
    let length = async || run::<u64>(&server, "XLEN jobs").await;
    let worker = join(&broker).await;
    worker.finish_all(&worker.expect(["1", "2", "3", "4", "5"]).await).await;
    worker.expect_nothing(Duration::from_millis(1500)).await;
    assert_eq!(length().await, 5);

    let auditor = Member::join(&*broker, &auditors, Queue::Live).await;
    let [one, two, three, four] = auditor.expect(["1", "2", "3", "4"]).await;
    auditor.finish_all(&[one, two, four]).await;
    auditor.hand_back(&[three]).await.unwrap();
    eventually("trimming", async || length().await == 3).await;
    assert_eq!(broker.backlog(&auditors, Queue::Live).await.unwrap().waiting, 2);
    auditor.finish_all(&auditor.expect(["3", "5"]).await).await;
    eventually("trimming", async || length().await == 1).await;
}

#[tokio::test]
async fn server_settings_that_lose_messages_are_findings() {
    let server = RedisServer::start().await;
    let broker = open(&server, &[]);
    assert_eq!(broker.findings(&workers()).await.unwrap(), [""; 0]);
    run::<()>(&server, "CONFIG SET appendonly no maxmemory 1gb maxmemory-policy allkeys-lru").await;
    let findings = broker.findings(&workers()).await.unwrap();
    assert!(matches!(&findings[..], [a, b] if a.contains("appendonly") && b.contains("noeviction")), "{findings:?}");
}
