//! `provision --recreate`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use pillion_core::{Broker, Message, Queue};
use pillion_testkit::conformance::{QUIET, publish_each};
use pillion_testkit::rabbitmq::Version;
use pillion_testkit::{Sidecar, TestApp, eventually, free_port, scratch_folder, subscription};
use tokio::time::sleep;

use crate::support::{Pairs, QUORUM, Site, assert_says, message, on_both_versions};

on_both_versions!(
    a_queue_changes_its_type_with_its_messages_in_order,
    an_interruption_at_any_point_loses_nothing,
    a_queue_in_use_or_too_full_is_left_alone,
    an_auto_delete_queue_becomes_a_lasting_one,
    long_names_hide_no_difference,
);

async fn publish_numbers(broker: &dyn Broker, topic: &str, count: usize) -> Vec<Message> {
    let sent = Vec::from_iter((0..count).map(|number| message(&number.to_string(), &[("tenant", "a")])));
    assert!(broker.publish_all(topic, &Vec::from_iter(&sent), pending()).await.iter().all(Result::is_ok));
    sent
}

async fn a_queue_changes_its_type_with_its_messages_in_order(site: Site) {
    let (broker, classic, quorum) = (site.open(), site.workers(&[("maxPriority", "3")]), site.workers(&[QUORUM]));
    broker.provision(&classic).await.unwrap();
    let sent = publish_numbers(&*broker, &site.topic, 150).await;
    for (group, difference) in [(&quorum, "(queueType) is classic"), (&classic, "(queueType) is quorum")] {
        assert_says(&broker.findings(group).await.unwrap()[0], difference);
        assert_says(&broker.recreate(group, false).await.unwrap()[0], "carried over: 150");
        assert_eq!(broker.findings(group).await.unwrap(), [""; 0]);
        assert_eq!(broker.recreate(group, false).await.unwrap(), [""; 0]);
    }
    let kept = broker.peek(&classic, Queue::Live, None, 200).await.unwrap();
    assert!(kept.iter().map(|peeked| &peeked.message).eq(&sent));
}

/// Each round is cut off a little later than the last, under a steady publisher, until one gets through.
async fn an_interruption_at_any_point_loses_nothing(site: Site) {
    let direct = format!("amqp://127.0.0.1:{}", site.rabbit().port());
    let (operator, site) = (site.open(), site.with(&[("connectionString", &direct)]));
    let broker = site.open();
    broker.provision(&site.workers(&[])).await.unwrap();
    let (published, done) = (Cell::new(publish_numbers(&*broker, &site.topic, 200).await.len()), Cell::new(false));
    let publishing = async {
        while !done.get() {
            publish_each(&*broker, &site.topic, [published.replace(published.get() + 1)]).await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    let converting = async {
        let mut resumed = 0;
        for round in 0.. {
            let group = site.workers(&[("maxLen", &(1_000_000 + round).to_string())]);
            let delay = Duration::from_millis(10).mul_f64(1.25_f64.powi(round));
            if let Ok(Ok(_)) = tokio::time::timeout(delay, operator.recreate(&group, false)).await {
                break;
            }
            site.rabbit().proxy().drop_connections();
            sleep(Duration::from_millis(100)).await;
            resumed += broker.findings(&group).await.unwrap().iter().filter(|it| it.contains("interrupted")).count();
            // Either a starting sidecar or the next run completes it.
            if round % 2 == 0 {
                eventually("the conversion's lock", async || broker.provision(&group).await.is_ok()).await;
            }
        }
        done.set(true);
        assert!(resumed > 0, "no round was cut off in mid-conversion");
    };
    tokio::join!(publishing, converting);

    let kept = broker.peek(&site.workers(&[]), Queue::Live, None, 100_000).await.unwrap();
    let numbers = kept.iter().map(|peeked| str::from_utf8(&peeked.message.body).unwrap().parse().unwrap());
    assert_eq!(BTreeSet::from_iter(numbers), BTreeSet::from_iter(0..published.get()));
}

async fn a_queue_in_use_or_too_full_is_left_alone(site: Site) {
    let (broker, member) = (site.open(), site.join(&[]).await);
    let refusal = async |metadata: Pairs| broker.recreate(&site.workers(metadata), false).await.unwrap_err();
    publish_each(&*broker, &site.topic, ["1", "2", "3"]).await;
    member.expect(["1"]).await;
    assert_says(refusal(&[QUORUM]).await, "consumers: 1");

    // A draining replica is no consumer any more, but still holds its job.
    member.retire();
    site.backlog_becomes(Queue::Live, 2, 1).await;
    assert_says(refusal(&[QUORUM]).await, "running jobs: 1");
    member.close().await;
    site.backlog_becomes(Queue::Live, 3, 0).await;
    for limit in ["maxLen", "maxLenBytes"] {
        assert_says(refusal(&[(limit, "2")]).await, "do not fit");
    }
    site.join(&[]).await.expect(["1", "2", "3"]).await;
}

async fn an_auto_delete_queue_becomes_a_lasting_one(site: Site) {
    assert_says(site.command("provision --recreate --for daprd").await, "Provisioned");
    let broker = site.open();
    publish_each(&*broker, &site.topic, ["1", "2"]).await;
    assert_says(&broker.findings(&site.workers(&[])).await.unwrap()[0], "It is deleted, with its messages");

    // A replica is at work on the first, and gives it back as it stops.
    let replica = site.join(&[]).await;
    let held = replica.expect(["1"]).await;
    let stopping = async {
        let moving = async || broker.findings(&site.workers(&[])).await.unwrap().join("").contains("being recreated");
        eventually("the conversion to begin", moving).await;
        sleep(4 * QUIET).await;
        replica.hand_back(&held).await.unwrap();
        replica.close().await;
    };
    let (printed, ()) = tokio::join!(site.command("provision --recreate"), stopping);
    assert_says(&printed, "now stop its replicas");
    assert_says(&printed, "carried over: 2");
    for _still_there in 0..2 {
        let member = site.join(&[]).await;
        member.expect(["2", "1"]).await;
        member.close().await;
        sleep(QUIET).await;
    }
}

/// The broker cuts its refusals short: RabbitMQ 3 perhaps in mid-character, and RabbitMQ 4 not enough for those.
async fn long_names_hide_no_difference(site: Site) {
    let (before, site) = (site.open(), site.with(&[("enableDeadLetter", "true"), ("deletedWhenUnused", "true")]));
    for name in ["e".repeat(220), "é".repeat(70)] {
        let group = site.workers(&[("queueName", &site.broker.name(&name))]);
        before.provision(&group).await.unwrap();
        publish_each(&*before, &site.topic, ["1"]).await;
        for broker in [&site.open(), &before] {
            broker.provision(&group).await.unwrap();
            assert_says(broker.findings(&group).await.unwrap().join("\n"), "--recreate");
            assert_says(&broker.recreate(&group, false).await.unwrap()[0], "carried over: 1");
            assert!(!broker.findings(&group).await.unwrap().join("\n").contains("--recreate"));
        }
    }
}

#[tokio::test]
#[ignore = "needs the path of a daprd in PILLION_PEER"]
async fn mixed_fleet_daprd_takes_over_a_default_queue_once_it_is_recreated_for_it() {
    let folder = scratch_folder();
    let configuration = folder.path().join("configuration.yaml");
    let without_mdns = "nameResolution: {component: nameformat, configuration: {format: '{appid}.localhost'}}";
    std::fs::write(&configuration, format!("kind: Configuration\nspec: {{{without_mdns}}}\n")).unwrap();
    for (version, dead_letters) in
        [Version::Three, Version::Four].into_iter().flat_map(|it| [(it, "false"), (it, "true")])
    {
        let site = Site::shared(version).await.with(&[("enableDeadLetter", dead_letters)]);
        site.command("provision").await;
        site.sidecar("publisher").start().await.publish(&site.topic, 7).await;
        assert_says(site.command("provision --recreate --for daprd").await, "carried over: 1");
        let app = TestApp::start([subscription(&site.topic)]).await;
        let daprd = std::env::var("PILLION_PEER").expect("PILLION_PEER to hold the path of a daprd");
        let daprd = Sidecar::builder(daprd, &site.broker.name("worker")).broker(&site.broker).app(&app);
        let daprd = daprd.args(["--config".as_ref(), configuration.as_os_str()]).env("DAPR_HOST_IP", "127.0.0.1");
        let _running = daprd.args(["--dapr-internal-grpc-port", &free_port().to_string()]).start().await;
        assert_eq!(app.next_call().await.data(), 7);
    }
}
