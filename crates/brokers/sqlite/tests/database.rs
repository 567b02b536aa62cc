//! What is particular to the embedded broker. The shared contract is in the conformance suite.
//!
//! Each opened broker has its own connection, locks and FIFO, just as another process would.

use std::fs;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use pillion_core::{Acquired, Broker, Consumer, Credit, Delivery, ErrorKind, Group, Message, Queue, Stored};
use pillion_sqlite::DESCRIPTOR;
use rusqlite::Connection;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

const PATIENCE: Duration = Duration::from_secs(60);

fn new_path() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("broker.db");
    (folder, path)
}

fn open(path: &Path) -> Arc<dyn Broker> {
    (DESCRIPTOR.open)(&[("path", path.to_str().unwrap())].into_iter().collect()).unwrap()
}

fn group(topic: &str, consumer_id: &str) -> Group {
    Group { topic: topic.into(), consumer_id: consumer_id.into(), ..Group::default() }
}

async fn publish(broker: &Arc<dyn Broker>, topic: &str, body: &'static str) -> Stored {
    broker.publish(topic, &Message::new(body)).await.unwrap()
}

async fn fetch(consumer: &Arc<dyn Consumer>) -> Vec<Delivery> {
    let stop = CancellationToken::new();
    tokio::time::timeout(PATIENCE, consumer.fetch(Credit::of(1000), &stop)).await.unwrap().unwrap()
}

async fn waiting(broker: &Arc<dyn Broker>, group: &Group) -> u64 {
    broker.backlog(group, Queue::Live).await.unwrap().waiting
}

fn count(path: &Path, what: &str) -> i64 {
    Connection::open(path).unwrap().query_row(&format!("SELECT {what}"), [], |row| row.get(0)).unwrap()
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn brokers_that_race_to_create_the_file_all_use_it() {
    for _ in 0..10 {
        let (folder, _) = new_path();
        let path = folder.path().join("a-long-folder-name/".repeat(12)).join("broker.db");
        let brokers: Vec<_> = (0..8).map(|_| open(&path)).collect();
        let jobs = group("jobs", "app");
        join_all(brokers.iter().map(async |broker| {
            broker.provision(&jobs).await.unwrap();
            publish(broker, "jobs", "a").await;
        }))
        .await;
        assert_eq!(waiting(&open(&path), &jobs).await, 8);
    }
}

#[tokio::test]
async fn reading_creates_nothing() {
    let (folder, path) = new_path();
    let broker = open(&path);
    assert_eq!(waiting(&broker, &group("jobs", "app")).await, 0);
    assert!(broker.peek(&group("jobs", "app"), Queue::Dead, None, 10).await.unwrap().is_empty());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_file_that_is_not_ours_is_refused_and_left_alone() {
    let foreign_database = |path: &Path| Connection::open(path).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    let files: [fn(&Path); 3] = [
        |path| fs::write(path, "notes\n".repeat(500)).unwrap(),
        |path| fs::write(path, "x").unwrap(),
        foreign_database,
    ];
    for write in files {
        let (folder, path) = new_path();
        write(&path);
        let before = fs::read(&path).unwrap();
        let error = open(&path).publish("jobs", &Message::new("a")).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Rejected);
        assert!(error.cause.contains("broker.db\" is not a Pillion broker database"), "{error}");
        assert_eq!(fs::read(&path).unwrap(), before);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let (_folder, path) = new_path();
    open(&path).ping().await.unwrap();
    Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 2").unwrap();
    let error = open(&path).ping().await.unwrap_err();
    assert!(error.cause.contains("has format 2, from a newer Pillion"), "{error}");
}

#[tokio::test]
async fn a_job_that_fails_spoils_no_other_in_its_commit() {
    let (_folder, path) = new_path();
    let broker = open(&path);
    broker.provision(&group("jobs", "app")).await.unwrap();
    let refuse_large = "CREATE TRIGGER refuse AFTER INSERT ON entries
        WHEN (SELECT length(body) FROM messages WHERE id = new.message) > 1 BEGIN SELECT raise(FAIL, 'no room'); END";
    Connection::open(&path).unwrap().execute_batch(refuse_large).unwrap();

    let messages: Vec<_> = (0..90).map(|number| Message::new(if number % 3 == 1 { "large" } else { "a" })).collect();
    let results = broker.publish_all("jobs", &messages.iter().collect::<Vec<_>>(), pending()).await;
    assert!(results.iter().enumerate().all(|(number, result)| result.is_err() == (number % 3 == 1)));
    assert_eq!(waiting(&broker, &group("jobs", "app")).await, 60);
    assert_eq!(count(&path, "count(*) FROM messages"), 60);
}

#[tokio::test]
async fn a_message_is_stored_once_and_the_file_shrinks_when_the_last_group_finishes() {
    let (_folder, path) = new_path();
    let broker = open(&path);
    let first = broker.consume(&group("jobs", "first"), Queue::Live).await.unwrap();
    let second = broker.consume(&group("jobs", "second"), Queue::Live).await.unwrap();
    let large = Message::new(vec![7; 1 << 20]);
    for _ in 0..24 {
        broker.publish("jobs", &large).await.unwrap();
    }
    let megabytes = || count(&path, "page_count * page_size >> 20 FROM pragma_page_count, pragma_page_size");
    assert_eq!(megabytes(), 24);
    for consumer in [first, second] {
        let mut left = 24;
        while left > 0 {
            for delivery in fetch(&consumer).await {
                assert!(delivery.message == large);
                consumer.finish(&[delivery.loan.receipt]).await.unwrap();
                left -= 1;
            }
        }
    }
    until("the file shrinks", || megabytes() <= 8).await;
}

#[tokio::test]
async fn a_publish_rings_the_consumer_in_the_other_process() {
    let (folder, path) = new_path();
    let broker = open(&path);
    broker.provision(&group("jobs", "app")).await.unwrap();
    let fifo = folder.path().join("broker.db-live/42");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    let mut fifo = fs::File::options().read(true).write(true).open(fifo).unwrap();
    let join_as_consumer_7 = "INSERT INTO consumers SELECT 7, id, 42 FROM queues WHERE kind = 'live'";
    Connection::open(&path).unwrap().execute_batch(join_as_consumer_7).unwrap();

    publish(&broker, "jobs", "a").await;
    // The ring came before the answer, so it is ahead of this filler.
    std::io::Write::write_all(&mut fifo, &[0; 8]).unwrap();
    let mut rung = [0; 8];
    std::io::Read::read_exact(&mut fifo, &mut rung).unwrap();
    assert_eq!(i64::from_le_bytes(rung), 7);

    drop(fifo);
    let is_forgotten = || count(&path, "count(*) FROM consumers") == 0;
    until("the dead process is forgotten", is_forgotten).await;
    until("its FIFO is removed", || !folder.path().join("broker.db-live/42").exists()).await;
}

#[tokio::test]
async fn what_a_reservation_kept_outlasts_its_process_and_the_rest_goes_at_its_end() {
    let (_folder, path) = new_path();
    let (publisher, first_start) = (open(&path), open(&path));
    first_start.reserve("app").await.unwrap();
    assert_eq!(publish(&publisher, "jobs", "kept").await, Stored::Confirmed);
    publish(&publisher, "other", "unwanted").await;
    drop(first_start);
    until("the reservation ends", || count(&path, "count(*) FROM reservations") == 0).await;
    assert_eq!(publish(&publisher, "jobs", "for nobody").await, Stored::NoSubscription);

    let second_start = open(&path);
    second_start.reserve("app").await.unwrap();
    let consumer = second_start.consume(&group("jobs", "app"), Queue::Live).await.unwrap();
    publish(&publisher, "jobs", "once").await;
    second_start.end_reservation("app").await.unwrap();
    let bodies: Vec<_> = fetch(&consumer).await.into_iter().map(|delivery| delivery.message.body).collect();
    assert_eq!(bodies, ["kept", "once"]);
    assert_eq!(waiting(&publisher, &group("other", "app")).await, 0);
    until("the unwanted message is deleted", || count(&path, "count(*) FROM messages") == 2).await;
}

#[tokio::test]
async fn a_per_process_group_goes_with_its_consumer_or_its_process() {
    let (_folder, path) = new_path();
    let (survivor, doomed) = (open(&path), open(&path));
    let per_process = |consumer_id| Group { per_process: true, ..group("jobs", consumer_id) };
    doomed.provision(&per_process("doomed")).await.unwrap();
    let consumer = survivor.consume(&per_process("closing"), Queue::Live).await.unwrap();
    publish(&survivor, "jobs", "a").await;
    consumer.park(fetch(&consumer).await[0].loan.receipt, &Message::new("letter")).await.unwrap();

    consumer.close().await;
    drop(doomed);
    let rows = "(SELECT count(*) FROM queues) + (SELECT count(*) FROM entries) + (SELECT count(*) FROM messages)";
    until("nothing is left", || count(&path, rows) == 0).await;
    assert_eq!(publish(&survivor, "jobs", "b").await, Stored::NoSubscription);
}

#[tokio::test]
async fn a_tail_takes_nothing_and_is_gone_when_it_has_closed() {
    let (_folder, path) = new_path();
    let (broker, jobs) = (open(&path), group("jobs", "app"));
    broker.provision(&jobs).await.unwrap();
    publish(&broker, "jobs", "before").await;
    let tail = open(&path).tail("jobs").await.unwrap();
    publish(&broker, "jobs", "seen").await;
    let seen = fetch(&tail).await;
    assert_eq!(Vec::from_iter(seen.iter().map(|delivery| &delivery.message.body)), ["seen"]);
    tail.finish(&[seen[0].loan.receipt]).await.unwrap();
    publish(&broker, "jobs", "unread").await;

    tail.close().await;
    assert_eq!(waiting(&broker, &jobs).await, 3);
    assert_eq!(count(&path, "count(*) FROM queues WHERE consumer_id != 'app'"), 0);
    assert_eq!(count(&path, "sum(copies) + (SELECT count(*) FROM consumers) FROM messages"), 3);
}

#[tokio::test]
async fn a_deleted_database_is_made_anew_and_old_receipts_end_nothing_in_it() {
    let (folder, _) = new_path();
    let path = folder.path().join("state/broker.db");
    let (broker, jobs) = (open(&path), group("jobs", "app"));
    let consumer = broker.consume(&jobs, Queue::Live).await.unwrap();
    publish(&broker, "jobs", "old").await;
    let old = fetch(&consumer).await[0].loan.receipt;

    fs::remove_dir_all(folder.path().join("state")).unwrap();
    let publisher = open(&path);
    let publish_anew = async {
        publisher.provision(&jobs).await.unwrap();
        publish(&publisher, "jobs", "new").await;
    };
    assert_eq!(join(fetch(&consumer), publish_anew).await.0[0].message.body, "new");
    consumer.finish(&[old]).await.unwrap();
    assert_eq!(broker.backlog(&jobs, Queue::Live).await.unwrap().running, Some(1));
}

#[test]
fn bad_options_are_all_named() {
    let options = [("path", ":memory:"), ("leaseDuration", "0")].into_iter().collect();
    let errors = (DESCRIPTOR.open)(&options).err().unwrap();
    assert_eq!(errors.iter().map(|error| error.option).collect::<Vec<_>>(), ["path", "leaseDuration"]);
}

#[tokio::test]
async fn claims_are_still_shared_after_their_file_is_deleted() {
    let (folder, path) = new_path();
    let options = [("connectionString", path.to_str().unwrap())].into_iter().collect();
    let [old, new] = [(); 2].map(|()| (pillion_sqlite::LEDGER.open)(&options).unwrap());
    assert_eq!(old.acquire("earlier", "old", PATIENCE).await.unwrap(), Acquired::Ours);
    fs::remove_dir_all(folder.path()).unwrap();
    assert_eq!(new.acquire("job", "new", PATIENCE).await.unwrap(), Acquired::Ours);
    assert_eq!(old.acquire("job", "old", PATIENCE).await.unwrap(), Acquired::Taken);
}
