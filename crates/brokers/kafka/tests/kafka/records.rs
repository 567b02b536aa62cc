//! What is on the wire.

use std::future::pending;

use pillion_core::{DeadLetter, ErrorKind, Lanes, Queue};
use pillion_testkit::conformance::QUIET;
use pillion_testkit::{PATIENCE, eventually};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use crate::{Scene, message};

fn first_record(scene: &Scene, topic: &str, partition: i32) -> OwnedMessage {
    let consumer: BaseConsumer = scene.foreign().set("group.id", "foreign").create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
    consumer.assign(&list).unwrap();
    consumer.poll(PATIENCE).expect("a record").unwrap().detach()
}

fn headers(record: &OwnedMessage) -> Vec<(&str, &str)> {
    record.headers().unwrap().iter().map(|it| (it.key, str::from_utf8(it.value.unwrap()).unwrap())).collect()
}

#[tokio::test]
async fn keys_go_to_daprds_partitions_and_the_rest_are_spread() {
    let scene = Scene::new(12).await;
    let broker = scene.open(&[]);
    for (name, key, partition) in
        [("partitionKey", "", 3), ("partitionKey", "a", 0), ("__key", "order-1", 1), ("partitionKey", "tenant-42", 10)]
    {
        broker.publish(&scene.topic, &message("body", &[(name, key)])).await.unwrap();
        let record = first_record(&scene, &scene.topic, partition);
        assert_eq!((record.key(), headers(&record)), (Some(key.as_bytes()), vec![(name, key)]));
    }

    // A burst of slow jobs must not land in one partition.
    let member = scene.join(&broker).await;
    assert!(broker.publish_all(&scene.topic, &[&message("job", &[]); 400], pending()).await.iter().all(Result::is_ok));
    assert_eq!(member.take(12).await.len(), 12, "one from each partition");
}

#[tokio::test]
async fn null_is_a_tombstone_and_parks_like_any_message() {
    let scene = Scene::new(1).await;
    let broker = scene.open(&[]);
    let member = scene.join(&broker).await;
    broker.publish(&scene.topic, &message("null", &[("partitionKey", "k")])).await.unwrap();
    assert_eq!(first_record(&scene, &scene.topic, 0).payload(), None);
    let [loan] = member.expect(["null"]).await;
    member.park(loan.receipt, &message("null", &[])).await.unwrap();
    assert_eq!(broker.peek(&scene.group, Queue::Dead, None, 9).await.unwrap()[0].message.body, "null");
}

#[tokio::test]
async fn headers_are_left_out_and_escaped_once() {
    let scene = Scene::new(2).await;
    let broker = scene.open(&[("escapeHeaders", "true"), ("excludeHeaderMetaRegex", "^secret")]);
    let member = scene.join(&broker).await;
    let sent = [("note", "a b+c/~é"), ("partitionNumber", "1"), ("secret-1", "x")];
    broker.publish(&scene.topic, &message("job", &sent)).await.unwrap();
    assert_eq!(headers(&first_record(&scene, &scene.topic, 1)), sent[..2]);
    let delivered = member.take(1).await.remove(0).message;
    assert_eq!(delivered.metadata["note"], "a+b%2Bc%2F~%C3%A9");

    broker.replay(&scene.group, &delivered).await.unwrap();
    let replayed = member.take(1).await.remove(0).message.metadata;
    assert_eq!((&*replayed["note"], &*replayed["__partition"]), ("a+b%2Bc%2F~%C3%A9", "0"));

    // The dead-letter topic has no partition 1.
    let failed = scene.test.create_topic("failed", 1).await;
    let (topic, consumer_id, time) = (scene.topic.clone(), "worker".into(), Default::default());
    let record = DeadLetter { topic, consumer_id, reason: "failed".into(), response: "1+1".into(), attempts: 1, time };
    broker.publish(&failed, &record.attach_to(&delivered)).await.unwrap();
    let letter = first_record(&scene, &failed, 0);
    assert!([sent[0], ("pillion-dead-response", "1+1")].iter().all(|header| headers(&letter).contains(header)));
}

#[tokio::test]
#[allow(unsafe_code, reason = "the safe API writes only UTF-8")]
async fn a_header_name_that_is_not_utf8_is_delivered() {
    let scene = Scene::new(1).await;
    let member = scene.join(&scene.open(&[])).await;
    let headers = OwnedHeaders::new();
    let list = std::ptr::from_ref(headers.as_borrowed()).cast_mut().cast();
    // SAFETY: borrowed headers are librdkafka's list, which copies the two bytes of the name.
    unsafe { rdkafka::bindings::rd_kafka_header_add(list, c"a\xff".as_ptr(), 2, std::ptr::null(), 0) };
    let producer: BaseProducer = scene.foreign().create().unwrap();
    producer.send(BaseRecord::to(&scene.topic).key(b"\xfe").payload("job").headers(headers)).unwrap();
    producer.flush(PATIENCE).unwrap();
    let metadata = member.take(1).await.remove(0).message.metadata;
    assert_eq!((&*metadata["a\u{fffd}"], &*metadata["__key"]), ("", "\u{fffd}"));
}

#[tokio::test]
async fn every_compression_is_written_and_read() {
    let scene = Scene::new(1).await;
    let (member, body) = (scene.join(&scene.open(&[])).await, "again ".repeat(1000));
    for (codec, acks) in [("gzip", "all"), ("snappy", "local"), ("lz4", "none"), ("zstd", "all")] {
        let broker = scene.open(&[("compression", codec), ("producerRequiredAcks", acks)]);
        broker.publish(&scene.topic, &message(&body, &[])).await.unwrap();
        member.finish_all(&member.expect([&body]).await).await;
    }
}

#[tokio::test]
async fn what_cannot_be_published_is_refused_with_its_cause() {
    let scene = Scene::new(2).await;
    let broker = scene.open(&[("maxMessageBytes", "100")]);
    for (topic, body, metadata, cause) in [
        (&*scene.topic, &*"x".repeat(101), ("a", "b"), "maxMessageBytes is 100"),
        (&scene.topic, "", ("partitionNumber", "-1"), "partitionNumber must be a whole number"),
        (&scene.topic, "", ("partitionNumber", "2"), "below the topic's number of partitions"),
        (&scene.topic, "", ("valueSchemaType", "Avro"), "Avro"),
        ("no spaces", "", ("a", "b"), "cannot be a topic"),
    ] {
        let error = broker.publish(topic, &message(body, &[metadata])).await.unwrap_err();
        assert!(error.kind == ErrorKind::Rejected && error.cause.contains(cause), "{error:?}");
    }
    broker.publish(&scene.topic, &message("fine", &[("valueSchemaType", "none")])).await.unwrap();
}

#[tokio::test]
async fn read_committed_hides_aborted_work_and_markers_leave_no_lag() {
    let mut scene = Scene::new(1).await;
    scene.group = scene.group.with_lanes(Lanes { by_key: true, per_call: 1 });
    let careful = scene.open(&[("consumerIsolationLevel", "read_committed")]);
    let eager = scene.open(&[("consumerGroup", &scene.test.name("eager"))]);
    let members = [scene.join(&careful).await, scene.join(&eager).await];

    let producer: BaseProducer = scene.foreign().set("transactional.id", &scene.topic).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for body in ["aborted", "committed"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to(&scene.topic).payload(body)).unwrap();
        producer.flush(PATIENCE).unwrap();
        let ended = if body == "aborted" {
            producer.abort_transaction(PATIENCE)
        } else {
            producer.commit_transaction(PATIENCE)
        };
        ended.unwrap();
    }
    members[0].finish_all(&members[0].expect(["committed"]).await).await;
    members[1].expect(["aborted", "committed"]).await;
    eventually("no lag", async || {
        members[0].expect_nothing(QUIET).await;
        scene.backlog(&careful).await == 0
    })
    .await;
}
