//! The consumers that are made, and those that are found.

use std::time::Duration;

use pillion_core::{Credit, ErrorKind, Group, Loan, Message, Queue};
use pillion_testkit::conformance::{Member, QUIET, group, publish_each};
use pillion_testkit::eventually;
use pillion_testkit::jetstream::NatsServer;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{add_consumer, consumer_info, join, open, start, unfinished, workers};

const SECOND: u64 = 1_000_000_000;

#[tokio::test]
async fn by_default_a_group_is_a_lasting_pull_consumer_with_no_limit_that_could_drop_a_message() {
    let server = start().await;
    open(&server, &[("maxDeliver", "2"), ("queueGroupName", "all")]).provision(&workers()).await.unwrap();
    let config = &consumer_info(&server, "worker_jobs").await["config"];
    let fields = ["deliver_subject", "inactive_threshold", "ack_wait", "max_deliver", "max_ack_pending"];
    assert_eq!(json!(fields.map(|field| &config[field])), json!([null, null, 10 * SECOND, -1, -1]));
}

#[tokio::test]
async fn a_durable_name_with_a_queue_group_is_made_as_daprd_makes_it() {
    let server = start().await;
    let options = [
        ("durableName", "app"),
        ("queueGroupName", "all"),
        ("deliverPolicy", "time"),
        ("startTime", "1700000000"),
        ("maxDeliver", "5"),
        ("backOff", "2,1m"),
        ("maxAckPending", "7"),
        ("flowControl", "yes"),
        ("heartbeat", "5s"),
        ("rateLimit", "800000"),
        ("memoryStorage", "true"),
        ("replicas", "1"),
    ];
    let broker = open(&server, &options);
    broker.provision(&workers()).await.unwrap();
    let mut config = consumer_info(&server, "app").await["config"].take();
    assert!(config["deliver_subject"].take().as_str().unwrap().starts_with("_INBOX."));
    let expected = json!({
        "durable_name": "app", "deliver_group": "all", "filter_subject": "jobs", "ack_policy": "explicit",
        "deliver_policy": "by_start_time", "opt_start_time": "2023-11-14T22:13:20Z", "max_deliver": 5,
        "ack_wait": 2 * SECOND, "backoff": [2 * SECOND, 60 * SECOND], "max_ack_pending": 7, "flow_control": true,
        "idle_heartbeat": 5 * SECOND, "rate_limit_bps": 800_000, "mem_storage": true, "num_replicas": 1,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&config[field], value, "{field}");
    }
    assert_eq!(broker.findings(&workers()).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn topics_that_share_a_durable_name_get_a_consumer_each() {
    let server = start().await;
    let groups = [workers(), group("failed", "worker")];
    for _and_after_a_restart in 0..2 {
        let broker = open(&server, &[("durableName", "app")]);
        let [jobs, failed] = groups.each_ref().map(|group| Member::join(&*broker, group, Queue::Live));
        let (jobs, failed) = tokio::join!(jobs, failed);
        for (member, topic) in [(jobs, "jobs"), (failed, "failed")] {
            publish_each(&*broker, topic, [topic]).await;
            member.finish_all(&member.expect([topic]).await).await;
            member.close().await;
        }
    }
    assert_eq!(server.api("CONSUMER.NAMES.WORK", Value::Null).await["consumers"], json!(["app", "app_failed"]));
}

#[tokio::test]
async fn an_existing_consumer_is_used_as_it_is_and_its_differences_are_told() {
    let server = start().await;
    add_consumer(&server, json!({ "ack_wait": 3 * SECOND, "max_batch": 2, "max_expires": SECOND / 2 })).await;
    let before = consumer_info(&server, "app").await["config"].take();
    let broker = open(&server, &[("durableName", "app"), ("ackWait", "1m")]);
    let member = join(&broker).await;
    publish_each(&*broker, "jobs", 0..5).await;
    member.take(5).await;
    assert_eq!(member.renew_every(), Some(Duration::from_secs(1)));
    assert_eq!(consumer_info(&server, "app").await["config"], before);
    let findings = broker.findings(&workers()).await.unwrap();
    assert!(matches!(&findings[..], [finding] if finding.contains("ack_wait is 3s, not 1m")), "{findings:?}");
}

#[tokio::test]
async fn a_consumer_that_would_count_failures_as_handled_is_refused() {
    let server = start().await;
    add_consumer(&server, json!({ "deliver_subject": "_INBOX.a", "ack_policy": "all" })).await;
    let broker = open(&server, &[("durableName", "app")]);
    for error in [broker.provision(&workers()).await.err(), broker.findings(&workers()).await.err()].map(Option::unwrap)
    {
        assert!(error.kind == ErrorKind::Rejected && error.cause.contains("ack policy \"all\""), "{error}");
    }
}

#[tokio::test]
async fn a_stream_in_memory_is_a_finding() {
    let server = NatsServer::start().await;
    server.api("STREAM.CREATE.WORK", json!({ "name": "WORK", "subjects": ["jobs"], "storage": "memory" })).await;
    let findings = open(&server, &[]).findings(&workers()).await.unwrap();
    assert!(matches!(&findings[..], [finding] if finding.contains("memory")), "{findings:?}");
}

#[tokio::test]
async fn a_written_stream_does_not_hide_a_dead_letter_topic_in_another() {
    let server = start().await;
    server.add_stream("POISON", &["poison"]).await;
    server.api("STREAM.CREATE.COPY", json!({ "name": "COPY", "mirror": { "name": "WORK" } })).await;
    open(&server, &[("streamName", "WORK")]).provision(&group("poison", "worker")).await.unwrap();
    open(&server, &[("streamName", "COPY")]).provision(&workers()).await.unwrap();
    for (stream, consumers) in
        [("POISON", json!(["worker_poison"])), ("COPY", json!(["worker_jobs"])), ("WORK", json!([]))]
    {
        assert_eq!(server.api(&format!("CONSUMER.NAMES.{stream}"), Value::Null).await["consumers"], consumers);
    }
}

#[tokio::test]
async fn without_room_for_side_queues_messages_flow_and_one_to_park_stays() {
    let server = start().await;
    server.add_stream("GREEDY", &["pillion.>"]).await;
    let broker = open(&server, &[]);
    let member = join(&broker).await;
    publish_each(&*broker, "jobs", ["job"]).await;
    let [job] = member.expect(["job"]).await;
    let error = member.park(job.receipt, &Message::new("letter")).await.unwrap_err();
    assert!(error.cause.contains("overlap"), "{error}");
    assert_eq!(unfinished(&broker).await, 1);
}

#[tokio::test]
async fn a_deleted_consumer_is_made_anew() {
    for options in [&[("durableName", "app")][..], &[("durableName", "app"), ("queueGroupName", "all")]] {
        let server = start().await;
        let broker = open(&server, options);
        let member = join(&broker).await;
        member.expect_nothing(QUIET).await;
        server.api("CONSUMER.DELETE.WORK.app", Value::Null).await;
        publish_each(&*broker, "jobs", ["job"]).await;
        let never = CancellationToken::new();
        eventually("the job", async || member.fetch(Credit::of(1), &never).await.is_ok_and(|taken| taken.len() == 1))
            .await;
    }
}

#[tokio::test]
async fn a_replica_remembers_the_failures_of_what_it_handed_back() {
    let server = start().await;
    let broker = open(&server, &[]);
    let member = join(&broker).await;
    publish_each(&*broker, "jobs", ["job"]).await;
    let loan = Loan { failures: 4, ..member.expect(["job"]).await[0] };
    member.hand_back(&[loan]).await.unwrap();
    assert_eq!(member.expect(["job"]).await, [loan]);
}

#[tokio::test]
async fn a_per_process_group_outlasts_a_job_during_which_nothing_is_fetched() {
    let server = start().await;
    let broker = open(&server, &[("ackWait", "300ms")]);
    let pod = Group { per_process: true, ..workers() };
    let member = Member::join(&*broker, &pod, Queue::Live).await;
    let made = consumer_info(&server, "worker_jobs").await;
    tokio::time::sleep(Duration::from_nanos(made["config"]["inactive_threshold"].as_u64().unwrap() + 2 * SECOND)).await;
    assert_eq!(consumer_info(&server, "worker_jobs").await["created"], made["created"]);
    member.close().await;
}
