//! What scaling and the operator's commands need of a driver.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::Duration;

use futures_util::future::try_join_all;
use pillion_core::{Broker, Delivery, ErrorKind, Group, Loan, Message, Queue};
use tokio::time::{Instant, sleep};

use super::{Member, QUIET, Subject, WORKER, publish_each};
use crate::{PATIENCE, eventually};

/// More than any broker gives out, or any driver handles, in one go.
const LETTERS: usize = 1200;

async fn unfinished(broker: &dyn Broker, group: &Group) -> u64 {
    let backlog = broker.backlog(group, Queue::Live).await.unwrap();
    backlog.waiting + backlog.running.unwrap_or(0)
}

async fn publish_together(broker: &dyn Broker, topic: &str, messages: &[Message]) {
    for result in broker.publish_all(topic, &Vec::from_iter(messages), pending()).await {
        result.unwrap();
    }
}

fn number(message: &Message) -> usize {
    str::from_utf8(&message.body).unwrap().parse().unwrap()
}

pub async fn work_is_counted_from_before_the_first_replica_to_its_end(subject: Subject) {
    let (scaler, workers) = (subject.open(), subject.workers());
    let count = async || unfinished(&*scaler, &workers).await;
    assert_eq!(count().await, 0);
    scaler.provision(&workers).await.unwrap();
    let broker = subject.open_beside(&scaler);
    publish_each(&*broker, &subject.topic(), ["job"]).await;
    eventually("the job to be counted", async || count().await == 1).await;

    let worker = subject.join(&broker).await;
    for body in ["job", "replayed"] {
        let [loan] = worker.expect([body]).await;
        assert!(worker.call_starts(loan.receipt, loan.receipt));
        // From its first moment until it counts as a long job.
        let started = Instant::now();
        while started.elapsed() < 3 * QUIET && !subject.quirks().sees_only_waiting {
            assert_eq!(count().await, 1, "{:?} into {body:?}", started.elapsed());
            assert_ne!(scaler.usable_replicas(&workers).await.unwrap(), Some(0));
            sleep(Duration::from_millis(50)).await;
        }
        worker.park(loan.receipt, &Message::new("letter")).await.unwrap();
        eventually("dead letters not to count", async || count().await == 0).await;
        if subject.quirks().sees_only_waiting {
            subject.outlast_stopped_fetches().await;
        }
        scaler.replay(&workers, &Message::new("replayed")).await.unwrap();
        eventually("the replay to be counted", async || count().await == 1).await;
    }
}

pub async fn partitions_bound_the_usable_replicas(subject: Subject) {
    let (broker, workers) = (subject.open(), subject.workers());
    broker.provision(&workers).await.unwrap();
    for (bodies, total, busy_partitions) in [(0..1, 1, 1), (1..80, 80, 4)] {
        publish_each(&*broker, &subject.topic(), bodies).await;
        eventually("the jobs to be counted", async || unfinished(&*broker, &workers).await == total).await;
        let usable = broker.usable_replicas(&workers).await.unwrap();
        assert_eq!(usable, subject.shares_by_partition().then_some(busy_partitions));
    }
}

pub async fn a_member_that_never_fetches_takes_nothing(subject: Subject) {
    let broker = subject.open();
    let passing = subject.join(&broker).await;
    publish_each(&*broker, &subject.topic(), ["job"]).await;
    sleep(QUIET).await;
    passing.close().await;
    assert_eq!(unfinished(&*broker, &subject.workers()).await, 1);
    assert_eq!(subject.join(&subject.open()).await.expect(["job"]).await[0].failures, 0);
}

pub async fn a_tail_sees_what_is_new_and_takes_nothing(mut subject: Subject) {
    // Each broker reads its own of these, which name the app's place or ask for its history.
    let name = subject.broker.name(WORKER);
    for option in ["consumerID", "consumerGroup", "durableName", "queueGroupName", "queueName"] {
        subject.broker = subject.broker.with_option(option, &name);
    }
    subject.broker = subject.broker.with_option("initialOffset", "oldest").with_option("deliverPolicy", "all");
    let (broker, topic) = (subject.open(), subject.topic());
    let worker = subject.join(&broker).await;
    publish_each(&*broker, &topic, ["old"]).await;
    let operator = subject.open_beside(&broker);
    if subject.quirks().one_group {
        let refusal = operator.tail(&topic).await.err().expect("a refusal");
        return assert!(refusal.kind == ErrorKind::Rejected && refusal.cause.contains("peek"), "{refusal}");
    }

    let tail = Member::tail(&*operator, &topic).await;
    tail.expect_nothing(QUIET).await;
    let sent = Vec::from_iter((0..300).map(|number| Message::new(number.to_string())));
    publish_together(&*broker, &topic, &sent).await;
    for (member, old) in [(&tail, None), (&worker, Some("old"))] {
        let expected = Vec::from_iter(old.map(Message::new).into_iter().chain(sent.clone()));
        let taken = member.take(expected.len()).await;
        member.finish_all(&Vec::from_iter(taken.iter().map(|delivery| delivery.loan))).await;
        assert_eq!(subject.messages(taken), expected);
    }
    tail.close().await;
    tail.dissolve().await;
    publish_each(&*broker, &topic, ["later"]).await;
    worker.expect(["later"]).await;
}

pub async fn a_tail_leaves_no_subscription_behind(subject: Subject) {
    if subject.quirks().one_group {
        return super::waive("a_tail_leaves_no_subscription_behind", "a queue cannot be watched");
    }
    let (broker, topic) = (subject.open(), subject.topic());
    // A publisher remembers that a topic has had a subscription, so each is new.
    let publish = async |body: &'static str| subject.open_beside(&broker).publish(&topic, &Message::new(body)).await;
    let unheard = publish("before").await.unwrap();
    let tail = Member::tail(&*broker, &topic).await;
    publish("during").await.unwrap();
    tail.finish_all(&tail.expect(["during"]).await).await;
    tail.close().await;
    tail.dissolve().await;
    eventually("the subscription's end", async || publish("after").await.is_ok_and(|stored| stored == unheard)).await;
}

pub async fn chosen_dead_letters_go_and_the_rest_stay(subject: Subject) {
    let (broker, workers) = (subject.open(), subject.workers());
    let worker = subject.join(&broker).await;
    for numbers in Vec::from_iter(0..LETTERS).chunks(200) {
        let messages = Vec::from_iter(numbers.iter().map(|number| Message::new(number.to_string())));
        publish_together(&*broker, &subject.topic(), &messages).await;
        let taken = worker.take(numbers.len()).await;
        try_join_all(taken.iter().map(|it| worker.park(it.loan.receipt, &it.message))).await.unwrap();
    }

    let operator = subject.open_beside(&broker);
    let dead = Member::visit(&*operator, &workers, Queue::Dead).await;
    let (mut held, mut renewed) = (BTreeMap::<usize, Loan>::new(), Instant::now());
    while held.len() < LETTERS {
        let taken = dead.fetch_for(PATIENCE).await;
        assert!(!taken.is_empty(), "no letter comes while {} are held", held.len());
        held.extend(taken.iter().map(|Delivery { loan, message }| (number(message), *loan)));
        if dead.renew_every().is_some_and(|period| renewed.elapsed() > period.max(6 * QUIET)) {
            dead.renew(&Vec::from_iter(held.values().copied())).await.unwrap();
            renewed = Instant::now();
        }
    }
    dead.finish_all(&[LETTERS - 1, LETTERS / 2].map(|chosen| held.remove(&chosen).unwrap())).await;
    dead.hand_back(&Vec::from_iter(held.values().copied())).await.unwrap();
    dead.close().await;

    subject.assert_backlog(&operator, &workers, Queue::Dead, held.len() as u64, 0).await;
    let (mut left, mut after) = (BTreeSet::new(), None);
    while let page = operator.peek(&workers, Queue::Dead, after.as_deref(), 500).await.unwrap()
        && let Some(last) = page.last()
    {
        after = Some(last.id.clone());
        assert!(page.iter().all(|peeked| left.insert(number(&peeked.message))), "a letter is there twice");
    }
    assert!(left.iter().eq(held.keys()), "{} letters are left of {}", left.len(), held.len());
}
