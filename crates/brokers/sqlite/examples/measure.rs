//! Measures the driver alone: `cargo run --release -p pillion-sqlite --example measure`.
//!
//! The publisher and the consumer are two opened brokers, which share only what two processes would.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{try_join, try_join_all};
use pillion_core::{Broker, BrokerError, Consumer, Credit, Group, Message, Queue};
use tokio_util::sync::CancellationToken;

const PUBLISHERS: usize = 64;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir_in(".")?;
    let path = folder.path().join("broker.db");
    let (publisher, subscriber) = (open(&path), open(&path));
    let group = Group { topic: "jobs".into(), consumer_id: "worker".into(), ..Group::default() };
    let consumer = subscriber.consume(&group, Queue::Live).await?;

    let (start, count) = (Instant::now(), 200_000);
    try_join(publish(&*publisher, count), drain(&*consumer, count)).await?;
    println!("published, fetched and finished: {:.0} a second", count as f64 / start.elapsed().as_secs_f64());

    let mut delays = Vec::new();
    for _ in 0..200 {
        let woken = async { consumer.fetch(Credit::of(1), &CancellationToken::new()).await };
        let published = async {
            tokio::time::sleep(Duration::from_millis(5)).await;
            let start = Instant::now();
            publisher.publish("jobs", &Message::new("one")).await.map(|_| start)
        };
        let (deliveries, start) = try_join(woken, published).await?;
        delays.push(start.elapsed());
        consumer.finish(&[deliveries[0].loan.receipt]).await?;
    }
    delays.sort();
    println!("from publish to a waiting consumer: p50 {:.2?}, p99 {:.2?}", delays[100], delays[198]);

    publish(&*publisher, 1_100_032).await?;
    let letter = Message::new(vec![b'x'; 1024]);
    for _ in 0..100 {
        let deliveries = consumer.fetch(Credit::of(1000), &CancellationToken::new()).await?;
        try_join_all(deliveries.iter().map(|delivery| consumer.park(delivery.loan.receipt, &letter))).await?;
    }
    println!("with a million waiting and 100,000 dead:");
    time("backlog", subscriber.backlog(&group, Queue::Live)).await?;
    time("backlog of the dead", subscriber.backlog(&group, Queue::Dead)).await?;
    time("peek at 100 waiting", subscriber.peek(&group, Queue::Live, Some("1000000"), 100)).await?;
    time("peek at 100 dead", subscriber.peek(&group, Queue::Dead, None, 100)).await?;
    time("fetch 100", consumer.fetch(Credit::of(100), &CancellationToken::new())).await?;
    Ok(())
}

fn open(path: &Path) -> Arc<dyn Broker> {
    let options = [("path", path.to_string_lossy())].into_iter().collect();
    (pillion_sqlite::DESCRIPTOR.open)(&options).expect("a path is a valid option")
}

async fn publish(broker: &dyn Broker, count: usize) -> Result<(), BrokerError> {
    let message = Message::new(vec![b'x'; 1024]);
    let publishers = (0..PUBLISHERS).map(async |_| {
        for _ in 0..count / PUBLISHERS {
            broker.publish("jobs", &message).await?;
        }
        Ok(())
    });
    try_join_all(publishers).await.map(drop)
}

async fn drain(consumer: &dyn Consumer, mut left: usize) -> Result<(), BrokerError> {
    while left > 0 {
        let deliveries = consumer.fetch(Credit::of(256), &CancellationToken::new()).await?;
        consumer.finish(&deliveries.iter().map(|delivery| delivery.loan.receipt).collect::<Vec<_>>()).await?;
        left -= deliveries.len();
    }
    Ok(())
}

async fn time<T>(what: &str, call: impl Future<Output = Result<T, BrokerError>>) -> Result<(), BrokerError> {
    let start = Instant::now();
    call.await?;
    println!("  {what}: {:.2?}", start.elapsed());
    Ok(())
}
