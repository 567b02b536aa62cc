//! Shorthand for tests that talk to a driver.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Broker, Consumer, Credit, Delivery, Group, Loan, Message, Queue};
use tokio_util::sync::CancellationToken;

use crate::within;

pub fn group(topic: &str, consumer_id: &str) -> Group {
    Group { topic: topic.to_owned(), consumer_id: consumer_id.to_owned(), ..Group::default() }
}

/// Publishes one message for each body, in order.
pub async fn publish_each(broker: &dyn Broker, topic: &str, bodies: impl IntoIterator<Item = impl ToString>) {
    for body in bodies {
        within("a publish", broker.publish(topic, &Message::new(body.to_string()))).await.expect("a publish");
    }
}

/// A consumer whose fetches are checked against their credit.
#[derive(Clone)]
pub struct Member(Arc<dyn Consumer>);

impl Member {
    pub async fn join(broker: &dyn Broker, group: &Group, queue: Queue) -> Self {
        Self(within("joining a group", broker.consume(group, queue)).await.expect("joining a group"))
    }

    pub async fn visit(broker: &dyn Broker, group: &Group, queue: Queue) -> Self {
        Self(within("visiting a group", broker.visit(group, queue)).await.expect("visiting a group"))
    }

    pub async fn tail(broker: &dyn Broker, topic: &str) -> Self {
        Self(within("a tail", broker.tail(topic)).await.expect("a tail"))
    }

    /// Fetches until it has exactly `count` messages.
    pub async fn take(&self, count: usize) -> Vec<Delivery> {
        let (mut taken, never) = (Vec::new(), CancellationToken::new());
        within(&format!("{count} messages"), async {
            while taken.len() < count {
                taken.extend(self.fetch_checked(count - taken.len(), &never).await);
            }
        })
        .await;
        taken
    }

    /// Takes as many messages as there are `bodies`, which must be theirs, in order.
    pub async fn expect<const N: usize>(&self, bodies: [&str; N]) -> [Loan; N] {
        let taken = self.take(N).await;
        let found: Vec<_> = taken.iter().map(|delivery| String::from_utf8_lossy(&delivery.message.body)).collect();
        assert_eq!(found, bodies);
        std::array::from_fn(|at| taken[at].loan)
    }

    /// Whatever comes first within `period`, after which the fetch is stopped.
    pub async fn fetch_for(&self, period: Duration) -> Vec<Delivery> {
        let stop = CancellationToken::new();
        let fetching = async {
            loop {
                let taken = self.fetch_checked(100, &stop).await;
                if !taken.is_empty() || stop.is_cancelled() {
                    return taken;
                }
            }
        };
        let stopping = async {
            tokio::time::sleep(period).await;
            stop.cancel();
            // Well under the time for which drivers block.
            tokio::time::sleep(Duration::from_secs(3)).await;
        };
        tokio::select! {
            biased;
            taken = fetching => taken,
            () = stopping => panic!("a fetch went on after it was stopped"),
        }
    }

    pub async fn expect_nothing(&self, period: Duration) {
        let taken = self.fetch_for(period).await;
        assert!(taken.is_empty(), "unexpected messages: {taken:?}");
    }

    pub async fn finish_all(&self, loans: &[Loan]) {
        self.finish(&loans.iter().map(|loan| loan.receipt).collect::<Vec<_>>()).await.expect("finishing");
    }

    async fn fetch_checked(&self, credit: usize, stop: &CancellationToken) -> Vec<Delivery> {
        let taken = self.fetch(Credit::of(credit), stop).await.expect("a fetch");
        assert!(taken.len() <= credit, "{} messages for a credit of {credit}", taken.len());
        taken
    }
}

impl Deref for Member {
    type Target = dyn Consumer;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}
