//! Exchanges, queues, bindings and properties.

use std::collections::BTreeSet;
use std::future::pending;

use futures_util::future::join_all;
use pillion_core::{DeadLetter, ErrorKind, Group, Message, Queue, Stored};
use pillion_testkit::conformance::{Member, QUIET, publish_each};
use pillion_testkit::rabbitmq::MAX_MESSAGE_SIZE;
use pillion_testkit::{TestApp, subscription};

use crate::support::{QUORUM, Site, assert_says, message, on_both_versions};

on_both_versions!(
    by_default_the_queue_lasts_and_the_exchange_is_daprds,
    routing_keys_choose_queues,
    a_dead_letter_reaches_its_topic_whatever_its_key_and_ttl,
    priority_and_ttl_are_the_brokers,
    a_consistent_hash_exchange_keeps_a_key_on_one_queue,
    passive_modes_declare_nothing,
    what_the_broker_cannot_take_is_refused_alone,
    transient_unconfirmed_publishes_arrive,
    a_long_queue_is_paged_in_order,
    a_visit_does_not_delete_a_queue,
    a_tail_sees_every_key_or_refuses,
    a_single_active_consumer_is_one_usable_replica,
    a_single_active_consumers_queue_is_not_peeked_for_its_age,
);

async fn by_default_the_queue_lasts_and_the_exchange_is_daprds(site: Site) {
    let broker = site.open();
    assert_eq!(broker.publish(&site.topic, &Message::new("early")).await.unwrap(), Stored::NoSubscription);
    broker.provision(&site.workers(&[])).await.unwrap();
    publish_each(&*broker, &site.topic, ["kept"]).await;
    let queues = site.rabbit().control("list_queues name durable auto_delete messages_persistent").await;
    assert_eq!(
        queues,
        [
            "dlq-worker-jobs\ttrue\tfalse\t0",
            "worker-jobs\ttrue\tfalse\t1",
            "worker-jobs.pillion-v1-running\ttrue\tfalse\t0"
        ]
    );
    let exchanges = site.rabbit().control("list_exchanges name type durable auto_delete").await;
    assert_eq!(exchanges, ["jobs\tfanout\ttrue\ttrue"]);
    assert_eq!(broker.findings(&site.workers(&[])).await.unwrap(), [""; 0]);
}

async fn routing_keys_choose_queues(site: Site) {
    let site = site.with(&[("exchangeKind", "topic")]);
    let name = site.broker.name("named");
    let member = site.join(&[("routingKey", "a.*,b"), ("queueName", &name)]).await;
    let broker = site.open();
    let sent = ["a.1", "c", "b", "c"].map(|key| message(key, &[("routingKey", key)]));
    let stored = join_all(sent.iter().map(|message| broker.publish(&site.topic, message))).await;
    let (yes, no) = (Stored::Confirmed, Stored::NoSubscription);
    assert_eq!(Vec::from_iter(stored.into_iter().map(Result::unwrap)), [yes, no, yes, no]);
    member.expect(["a.1", "b"]).await;
    assert_says(broker.entities(&site.workers(&[("queueName", &name)])), &name);
}

async fn a_dead_letter_reaches_its_topic_whatever_its_key_and_ttl(site: Site) {
    let site = site.with(&[("exchangeKind", "direct")]);
    let (failed, mut jobs) = (site.broker.name("failed"), subscription(&site.topic));
    jobs["deadLetterTopic"] = failed.as_str().into();
    jobs["metadata"]["routingKey"] = "key".into();
    let app = TestApp::start([jobs]).await;
    let sidecar = site.replica(&app).await;
    let broker = site.open();
    broker.publish(&site.topic, &message("{}", &[("routingKey", "key"), ("ttlInSeconds", "2")])).await.unwrap();
    app.next_call().await.answer(500, "oops");
    sidecar.logged("sent a message to").await;
    tokio::time::sleep(5 * QUIET).await;
    let letters = broker.peek(&Group { topic: failed, ..site.workers(&[]) }, Queue::Live, None, 10).await.unwrap();
    assert_eq!(DeadLetter::read(&letters[0].message.metadata).unwrap().attempts, 1);
}

async fn priority_and_ttl_are_the_brokers(site: Site) {
    let site = site.with(&[("ttlInSeconds", "200ms")]);
    let (broker, member) = (site.open(), site.join(&[("maxPriority", "5")]).await);
    for (body, priority, ttl) in [("low", "1", "2400h"), ("expired", "3", ""), ("high", "999", "1000000h")] {
        broker.publish(&site.topic, &message(body, &[("priority", priority), ("ttlInSeconds", ttl)])).await.unwrap();
    }
    tokio::time::sleep(QUIET).await;
    member.expect(["high", "low"]).await;
}

async fn a_consistent_hash_exchange_keeps_a_key_on_one_queue(site: Site) {
    let site = site.with(&[("exchangeKind", "x-consistent-hash")]);
    let broker = site.open();
    let shards = ["a", "b"].map(|shard| site.workers(&[("routingKey", "10"), ("queueName", &site.broker.name(shard))]));
    join_all(shards.iter().map(async |shard| broker.provision(shard).await.unwrap())).await;
    for key in (0..80).map(|number| (number % 40).to_string()) {
        broker.publish(&site.topic, &message(&key, &[("routingKey", &key)])).await.unwrap();
    }
    let keys = join_all(shards.iter().map(async |shard| {
        let page = broker.peek(shard, Queue::Live, None, 100).await.unwrap();
        BTreeSet::from_iter(page.into_iter().map(|peeked| peeked.message.body))
    }));
    let keys = keys.await;
    assert!(keys[0].is_disjoint(&keys[1]) && keys.iter().all(|keys| !keys.is_empty()));
    assert_eq!(keys[0].len() + keys[1].len(), 40);
    assert_says(broker.provision(&site.workers(&[("routingKey", "heavy")])).await.unwrap_err(), "weight");
}

async fn passive_modes_declare_nothing(site: Site) {
    let (owner, site) =
        (site.open(), site.with(&[("exchangeDeclareMode", "passive"), ("queueDeclareMode", "passive")]));
    let site = site.with(&[("exchangeKind", "x-delayed-message"), ("enableDeadLetter", "true"), ("maxLen", "1")]);
    let (broker, group) = (site.open(), site.workers(&[]));
    assert_says(broker.publish(&site.topic, &Message::new("")).await.unwrap_err(), "exchangeDeclareMode is passive");
    publish_each(&*owner, &site.topic, ["makes the exchange"]).await;
    assert_says(broker.provision(&group).await.unwrap_err(), "queueDeclareMode is passive");

    owner.provision(&site.workers(&[("maxPriority", "3")])).await.unwrap();
    assert_eq!(broker.recreate(&group, false).await.unwrap(), [""; 0]);
    publish_each(&*broker, &site.topic, ["1", "2"]).await;
    site.join(&[]).await.expect(["1", "2"]).await;
}

async fn what_the_broker_cannot_take_is_refused_alone(site: Site) {
    let (broker, member) = (site.open(), site.join(&[]).await);
    let (huge, small) = (Message::new(vec![0; MAX_MESSAGE_SIZE + 1]), Message::new("small"));
    let (refused, behind) = tokio::join!(broker.publish(&site.topic, &huge), broker.publish(&site.topic, &small));
    assert_eq!((refused.unwrap_err().kind, behind.unwrap_err().kind), (ErrorKind::Rejected, ErrorKind::Unavailable));

    let (long, longer) = ("é".repeat(128), "x".repeat(200_000));
    for (key, value, cause) in [("routingKey", &long, "255"), ("messageID", &long, "255"), ("note", &longer, "frames")]
    {
        let error = broker.publish(&site.topic, &message("", &[(key, value)])).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Rejected);
        assert_says(error, cause);
    }
    for topic in [&long, "two\nlines", "amq.reserved"] {
        assert!(!broker.publish(topic, &small).await.unwrap_err().is_transient(), "{topic}");
    }
    for (metadata, cause) in [(("queueType", "stream"), "queueType"), (("queueName", &long), "shorter queueName")] {
        assert_says(broker.provision(&site.workers(&[metadata])).await.unwrap_err(), cause);
    }
    assert_says(broker.recreate(&site.workers(&[QUORUM]), true).await.unwrap_err(), "deletedWhenUnused: false");
    broker.publish(&site.topic, &small).await.unwrap();
    member.expect(["small"]).await;
}

async fn transient_unconfirmed_publishes_arrive(site: Site) {
    let site = site.with(&[("durable", "false"), ("deliveryMode", "0"), ("publisherConfirm", "false")]);
    let (broker, member) = (site.open(), site.join(&[]).await);
    let large = Message::new(vec![7; 1 << 20]);
    for _ in 0..4 {
        broker.publish(&site.topic, &large).await.unwrap();
    }
    assert!(member.take(4).await.iter().all(|delivery| delivery.message == large));
}

async fn a_long_queue_is_paged_in_order(site: Site) {
    let (broker, group) = (site.open(), site.workers(&[]));
    broker.provision(&group).await.unwrap();
    let sent = Vec::from_iter((0..700).map(|number| Message::new(number.to_string())));
    broker.publish_all(&site.topic, &Vec::from_iter(&sent), pending()).await;
    let (mut seen, mut after) = (Vec::new(), None);
    while let page = broker.peek(&group, Queue::Live, after.as_deref(), 50).await.unwrap()
        && let Some(last) = page.last()
    {
        after = Some(last.id.clone());
        seen.extend(page.into_iter().map(|peeked| peeked.message));
    }
    assert!(seen == sent);
    Member::join(&*broker, &group, Queue::Live).await.expect(["0", "1"]).await;
}

async fn a_visit_does_not_delete_a_queue(site: Site) {
    let site = site.with(&[("deletedWhenUnused", "true")]);
    let broker = site.open();
    let visitor = broker.visit(&site.workers(&[]), Queue::Live).await.unwrap();
    publish_each(&*broker, &site.topic, ["taken", "left"]).await;
    let taken = visitor.fetch(pillion_core::Credit::of(1), &Default::default()).await.unwrap();
    visitor.finish(&[taken[0].loan.receipt]).await.unwrap();
    visitor.close().await;
    site.join(&[]).await.expect(["left"]).await;
}

async fn a_tail_sees_every_key_or_refuses(mut site: Site) {
    for (kind, is_watched) in [("topic", true), ("headers", true), ("direct", false), ("x-consistent-hash", false)] {
        site = site.with(&[("exchangeKind", kind), ("exchangeDeclareMode", "")]);
        let topic = site.broker.name(kind);
        site.open().publish(&topic, &message("makes the exchange", &[])).await.unwrap();
        // The options need not say what the exchange is.
        site = site.with(&[("exchangeKind", ""), ("exchangeDeclareMode", "passive")]);
        let broker = site.open();
        if is_watched {
            let tail = Member::tail(&*broker, &topic).await;
            broker.publish(&topic, &message("seen", &[("routingKey", "a.b")])).await.unwrap();
            tail.expect(["seen"]).await;
        } else {
            assert_says(broker.tail(&topic).await.err().expect(kind), &format!("of the kind {kind}"));
        }
    }
}

async fn a_single_active_consumer_is_one_usable_replica(site: Site) {
    let single = site.workers(&[("singleActiveConsumer", "true")]);
    assert_eq!(site.open().usable_replicas(&single).await.unwrap(), Some(1));
}

async fn a_single_active_consumers_queue_is_not_peeked_for_its_age(site: Site) {
    let (broker, single) = (site.open(), site.workers(&[("singleActiveConsumer", "true")]));
    let plain = Group { consumer_id: format!("{}-plain", single.consumer_id), ..site.workers(&[]) };
    for group in [&single, &plain] {
        broker.provision(group).await.unwrap();
    }
    broker.publish(&site.topic, &Message::new(r#"{"time":"2020-01-01T00:00:00Z"}"#)).await.unwrap();
    assert!(broker.oldest_seconds(&plain).await.is_some());
    assert_eq!(broker.oldest_seconds(&single).await, None);
}
