//! The commands on every broker.

use super::*;

/// With real sidecars: jobs fail, are listed, and come back to the app that failed them and to no other.
async fn dead_letters_make_the_round_trip(broker: TestBroker) {
    const JOBS: usize = 3;
    let mut topics = Vec::new();
    for (name, partitions) in [("parks", 2), ("first", 2), ("second", 1), ("dead", 1)] {
        topics.push(broker.create_topic(name, partitions).await);
    }
    let [parks, first, second, dead] = <[String; 4]>::try_from(topics).unwrap();
    let [worker_id, audit_id] = ["worker", "audit"].map(|app| broker.name(app));
    let (both, to_topic) =
        (format!("{worker_id}, {audit_id}"), format!(", deadLetterTopic: {dead}, metadata: {{maxAttempts: 1}}"));
    let folder = Folder::of(&[
        &broker.component(PUBSUB),
        &subscription(&parks, &both, ", metadata: {maxAttempts: 1}"),
        &subscription(&first, &both, &to_topic),
        &subscription(&second, &worker_id, &to_topic),
    ]);
    folder.run("provision").await.exits(0);
    let findings = folder.json("check --live").await["findings"].take();
    assert!(
        findings.as_array().unwrap().iter().all(|it| it["cause"].to_string().contains("an emulator's")),
        "{findings}"
    );
    let start = async |app_id: &str| {
        let app = TestApp::start([]).await;
        (folder.sidecar(app_id).app(&app).start().await, app)
    };
    let ((sidecar, worker), (_audits_sidecar, audit)) = tokio::join!(start(&worker_id), start(&audit_id));

    for job in 0..JOBS {
        for topic in [&parks, &second, &first] {
            sidecar.publish(topic, job).await;
            worker.next_call().await.answer(500, "out of tokens");
        }
        audit.next_call().await.succeed();
        audit.next_call().await.succeed();
    }
    let flags = |topic| format!("--app-id {worker_id} --topic {topic}");
    let letters = async |topic| folder.json(&format!("dead list {}", flags(topic))).await["letters"].take();
    for topic in [&parks, &first, &second] {
        eventually("the letters", async || letters(topic).await.as_array().unwrap().len() == JOBS).await;
        assert!(letters(topic).await[0]["response"].as_str().unwrap().contains("out of tokens"));

        assert_eq!(folder.json(&format!("dead replay --all {}", flags(topic))).await["replayed"], JOBS);
        let mut jobs = BTreeSet::new();
        for _ in 0..JOBS {
            let call = worker.next_call().await;
            assert_eq!((&call.path, call.header("pillion-attempt")), (&format!("/{topic}"), Some("1")));
            jobs.insert(call.data().to_string());
            call.succeed();
        }
        assert_eq!((jobs.len(), letters(topic).await), (JOBS, json!([])));
    }
    eventually("nothing to be left", async || {
        let report = folder.json(&format!("status --app-id {worker_id}")).await;
        let counts = |it: &Value| ["waiting", "running", "parked", "onDeadLetterTopic"].map(|key| it[key].as_u64());
        report["subscriptions"].as_array().unwrap().iter().flat_map(counts).flatten().all(|count| count == 0)
    })
    .await;
    tokio::join!(worker.expect_no_call(Duration::from_secs(1)), audit.expect_no_call(Duration::from_secs(1)));
    single_messages_can_be_followed(&broker).await;
}

/// What is published can be listened to and peeked at, and one letter among others can be replayed or purged.
async fn single_messages_can_be_followed(broker: &TestBroker) {
    let (topic, app_id) = (broker.create_topic("single", 1).await, broker.name("billing"));
    let subscribed = subscription(&topic, &app_id, ", metadata: {maxAttempts: 1, maxConcurrency: 1}");
    let folder = Folder::of(&[&broker.component(PUBSUB), &subscribed]);
    folder.run("provision").await.exits(0);
    let listening = format!("tail --resources-path res --topic {topic} --json --limit 3");
    let tail = Process::spawn("pillion tail", &mut folder.command(&listening));
    eventually("the tail to start", async || tail.log().contains("listen")).await;
    folder.fed(&format!("publish --resources-path res --topic {topic}"), b"1\n2\n3\n").await.exits(0);
    if tail.exited().await.success() {
        assert!((1..=3).all(|job| tail.log().contains(&format!("\"data\":{job}}}"))), "{}", tail.log());
    } else {
        assert_eq!(broker.component_type(), "pubsub.azure.eventhubs", "{}", tail.log());
    }
    assert_eq!(data(&folder.json("peek").await["messages"]), [1, 2, 3]);

    let app = TestApp::start([]).await;
    let _sidecar = folder.sidecar(&app_id).app(&app).start().await;
    for _ in 1..=3 {
        let call = app.next_call().await;
        assert_eq!(call.header("pillion-attempt"), Some("1"));
        call.answer(500, "no");
    }
    let letters = async || folder.json("dead list").await["letters"].take();
    eventually("the letters", async || data(&letters().await) == [1, 2, 3]).await;
    let listed = letters().await;
    let id = |job| listed.as_array().unwrap().iter().find(|it| it["data"] == job).unwrap()["id"].as_str().unwrap();
    assert_eq!(folder.json(&format!("dead replay {}", id(3))).await["replayed"], 1);
    let call = app.next_call().await;
    assert_eq!(call.data(), 3);
    call.succeed();
    assert_eq!(folder.json(&format!("dead purge --yes {}", id(2))).await["purged"], 1);
    eventually("one letter to be left", async || data(&letters().await) == [1]).await;
    assert_eq!(letters().await[0]["id"], id(1));
}

#[tokio::test]
async fn round_trip_on_sqlite() {
    dead_letters_make_the_round_trip(TestBroker::sqlite()).await;
}

#[tokio::test]
async fn round_trip_on_redis() {
    dead_letters_make_the_round_trip(TestBroker::redis().await).await;
}

#[cfg(feature = "servicebus")]
#[tokio::test]
async fn round_trip_on_servicebus() {
    let topics = pillion_testkit::azure::ServiceBus::topics(Default::default()).await;
    dead_letters_make_the_round_trip(TestBroker::on(topics)).await;
}

#[cfg(feature = "gcp")]
#[tokio::test]
async fn round_trip_on_gcp() {
    let Some(pubsub) = pillion_testkit::gcp::PubSub::emulated().await else { return };
    dead_letters_make_the_round_trip(TestBroker::on(pubsub)).await;
}

#[cfg(feature = "jetstream")]
#[tokio::test]
async fn round_trip_on_jetstream() {
    dead_letters_make_the_round_trip(pillion_testkit::jetstream::broker().await).await;
}

#[cfg(feature = "jetstream")]
#[tokio::test]
async fn what_is_shown_for_nats_streaming_passes_check() {
    let options = "{name: natsURL, value: 'nats://nats:4222'}, {name: ackWaitTime, value: 5m}, \
                   {name: maxInFlight, value: 1}, {name: deliverAll, value: true}";
    let report = Folder::of(&[&component(PUBSUB, "pubsub.natsstreaming", options)]).run("check --json").await.json();
    let head = "apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata: {name: pubsub}\n";
    let advised = head.to_owned() + report["findings"][0]["example"].as_str().unwrap();
    Folder::of(&[&advised]).run("check").await.exits(0).says("No problems found.").says("(pubsub.jetstream)");
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn round_trip_on_kafka() {
    dead_letters_make_the_round_trip(pillion_testkit::kafka::broker().await).await;
}

#[cfg(feature = "rabbitmq")]
async fn rabbitmq() -> TestBroker {
    use pillion_testkit::rabbitmq::{Rabbit, Version};
    TestBroker::on(Rabbit::shared(Version::Four).await)
}

#[cfg(feature = "rabbitmq")]
#[tokio::test]
async fn round_trip_on_rabbitmq() {
    dead_letters_make_the_round_trip(rabbitmq().await).await;
}

#[cfg(feature = "rabbitmq")]
#[tokio::test]
async fn a_rabbitmq_queue_is_recreated_with_its_messages_only_when_asked() {
    let mut broker = rabbitmq().await;
    let files = |broker: &TestBroker| Folder::of(&[&broker.component(PUBSUB), &subscription("jobs", "worker", "")]);
    files(&broker).run("provision").await.exits(0).never_says("warning");
    broker.open(&pillion_rabbitmq::DESCRIPTOR).publish("jobs", &event(1)).await.unwrap();

    broker = broker.with_option("maxLen", 100);
    let folder = files(&broker);
    for command in ["check --live", "provision", "status"] {
        folder.run(command).await.exits(0).says("--recreate");
    }
    folder.run("provision --recreate").await.exits(0).says("recreated queue").never_says("warning");
    folder.run("check --for daprd").await.exits(1).says("provision --recreate --for daprd");
    folder.run("check --for daprd --live").await.exits(1).says("daprd cannot use queue");
    folder.run("provision --recreate --for daprd").await.exits(0).says("recreated queue");
    folder.run("check --for daprd --live").await.exits(0).never_says("--recreate");
    assert_eq!(folder.json("status").await["subscriptions"][0]["waiting"], 1);

    broker = broker.with_option("deletedWhenUnused", false);
    for command in ["provision --recreate --for daprd", "check --for daprd --live"] {
        files(&broker).run(command).await.exits(1).says("daprd cannot use exchange");
    }
}

#[cfg(feature = "eventhubs")]
#[tokio::test]
async fn round_trip_on_eventhubs() {
    dead_letters_make_the_round_trip(TestBroker::on(pillion_testkit::azure::EventHubs::start().await)).await;
}
