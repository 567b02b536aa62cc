//! Where a group starts, and what it commits.

use pillion_core::{Credit, Lanes, Queue};
use pillion_testkit::conformance::{Member, QUIET, group, publish_each};
use pillion_testkit::{PATIENCE, eventually};
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::{Scene, message};

fn foreign_consumer(scene: &Scene) -> BaseConsumer {
    scene.foreign().set("group.id", &scene.group.consumer_id).create().unwrap()
}

/// As daprd and KEDA see them.
fn committed(scene: &Scene, partitions: i32) -> Vec<Offset> {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(&scene.topic, 0, partitions - 1);
    let list = foreign_consumer(scene).committed_offsets(list, PATIENCE).unwrap();
    list.elements().iter().map(|element| element.offset()).collect()
}

#[tokio::test]
async fn a_new_group_commits_its_start_on_every_partition() {
    let scene = Scene::new(2).await;
    let broker = scene.open(&[]);
    broker.publish(&scene.topic, &message("history", &[("partitionNumber", "0")])).await.unwrap();
    let member = scene.join(&broker).await;
    assert_eq!(committed(&scene, 2), [Offset::Offset(1), Offset::Offset(0)]);
    member.expect_nothing(QUIET).await;

    let from_oldest = scene.open(&[("initialOffset", "oldest"), ("consumerGroup", &scene.test.name("other"))]);
    assert_eq!(scene.backlog(&from_oldest).await, 1);
    scene.join(&from_oldest).await.expect(["history"]).await;
}

/// As Kafka does after `offsets.retention.minutes`.
async fn forget_the_group(scene: &Scene) {
    let admin: AdminClient<_> = scene.foreign().create().unwrap();
    let delete = async || admin.delete_groups(&[&scene.group.consumer_id], &AdminOptions::new()).await.unwrap();
    eventually("the group to be empty", async || delete().await[0].is_ok()).await;
    assert_eq!(committed(scene, 1), [Offset::Invalid]);
}

#[tokio::test]
async fn a_group_that_kafka_has_forgotten_skips_and_repeats_nothing() {
    let scene = Scene::new(1).await;
    publish_each(&*scene.open(&[]), &scene.topic, ["history"]).await;
    scene.open(&[]).provision(&scene.group).await.unwrap();
    for job in ["before the first replica", "at zero replicas"] {
        let broker = scene.open(&[]);
        publish_each(&*broker, &scene.topic, [job]).await;
        forget_the_group(&scene).await;
        assert_eq!(scene.backlog(&broker).await, 1);
        let member = scene.join(&broker).await;
        member.finish_all(&member.expect([job]).await).await;
        member.close().await;
    }
}

#[tokio::test]
async fn provisioning_makes_the_topic_and_its_start_while_the_group_is_at_work() {
    let scene = Scene::new(1).await;
    let broker = scene.open(&[]);
    let busy = scene.join(&broker).await;
    publish_each(&*broker, &scene.topic, ["running"]).await;
    let running = busy.expect(["running"]).await;

    let later = group(&scene.test.name("later"), &scene.group.consumer_id);
    scene.open(&[]).provision(&later).await.unwrap();
    publish_each(&*broker, &later.topic, ["waiting"]).await;
    Member::join(&*broker, &later, Queue::Live).await.expect(["waiting"]).await;
    busy.finish_all(&running).await;
    busy.expect_nothing(QUIET).await;
}

#[tokio::test]
async fn subscribing_makes_a_topic_where_the_broker_makes_them_on_first_use() {
    let scene = Scene::new(1).await;
    let (broker, new) = (scene.open(&[]), group(&scene.test.name("new"), &scene.group.consumer_id));
    let member = Member::join(&*broker, &new, Queue::Live).await;
    publish_each(&*broker, &new.topic, ["job"]).await;
    member.expect(["job"]).await;
}

#[tokio::test]
async fn a_partition_that_is_added_later_is_read_from_its_start() {
    let scene = Scene::new(1).await;
    scene.open(&[]).provision(&scene.group).await.unwrap();
    scene.server.grow_topic(&scene.topic, 2).await;
    let (broker, early) = (scene.open(&[]), message("early", &[("partitionNumber", "1")]));
    eventually("the new partition", async || broker.publish(&scene.topic, &early).await.is_ok()).await;
    scene.join(&broker).await.expect(["early"]).await;
}

#[tokio::test]
async fn the_committed_offset_never_passes_an_unfinished_message() {
    let mut scene = Scene::new(1).await;
    scene.group = scene.group.with_lanes(Lanes { by_key: true, per_call: 1 });
    let broker = scene.open(&[]);
    let member = scene.join(&broker).await;
    publish_each(&*broker, &scene.topic, 0..4).await;
    let [zero, one, two, three] = member.expect(["0", "1", "2", "3"]).await;
    for (finished, offset) in [(two, 0), (zero, 1), (three, 1), (one, 4)] {
        member.finish_all(&[finished]).await;
        assert_eq!(committed(&scene, 1), [Offset::Offset(offset)]);
    }
}

#[tokio::test]
async fn another_programs_offset_is_followed_even_past_the_end_of_the_log() {
    for (offset, first) in [(1, "1"), (99, "0")] {
        let scene = Scene::new(1).await;
        let broker = scene.open(&[]);
        publish_each(&*broker, &scene.topic, 0..2).await;
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&scene.topic, 0, Offset::Offset(offset)).unwrap();
        foreign_consumer(&scene).commit(&list, CommitMode::Sync).unwrap();
        assert_eq!(scene.backlog(&broker).await, 2 - first.parse::<u64>().unwrap());
        let member = scene.join(&broker).await;
        member.finish_all(&member.expect([first]).await).await;
        assert_eq!(committed(&scene, 1), [Offset::Offset(first.parse::<i64>().unwrap() + 1)]);
    }
}

#[tokio::test]
async fn one_command_at_a_time_takes_dead_letters() {
    let scene = Scene::new(1).await;
    let (one, other) = (scene.open(&[]), scene.open(&[]));
    let member = scene.join(&one).await;
    publish_each(&*one, &scene.topic, ["job"]).await;
    member.park(member.expect(["job"]).await[0].receipt, &message("letter", &[])).await.unwrap();

    let first = Member::join(&*one, &scene.group, Queue::Dead).await;
    let second = Member::join(&*other, &scene.group, Queue::Dead).await;
    first.expect(["letter"]).await;
    let refusal = second.fetch(Credit::of(1), &Default::default()).await.unwrap_err();
    assert!(refusal.cause.contains("another command"), "{refusal}");
    first.close().await;
    second.expect(["letter"]).await;
}
