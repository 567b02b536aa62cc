//! Sending dead letters back to the subscription that failed them.
//!
//! A letter leaves its shelf only after the broker has confirmed its copy. So a replay that is killed loses nothing,
//! and the next one repeats at most one batch.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use jiff::Timestamp;
use pillion_core::{BrokerError, Consumer, Credit, DeadLetter, Delivery, Message, Peeked};
use serde::Serialize;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Shelf, Store};
use crate::status::unfinished;
use crate::{Name, Target};

const STALE: Duration = Duration::from_secs(5);
const BATCH: u64 = 64;
/// How long a fetch waits before the shelf is counted again.
const FETCH_WAIT: Duration = Duration::from_secs(1);
/// How long to wait for letters that are counted but do not come, beyond the time that their leases take to lapse.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize)]
pub struct Replayed {
    #[serde(flatten)]
    pub name: Name,
    /// The letters that there were at the start.
    pub found: u64,
    pub replayed: u64,
    /// Messages on the dead-letter topic that are not marked as this subscription's. They stay there.
    pub others: u64,
    /// Why it ended early. The letters that were not replayed are still there.
    pub error: Option<String>,
}

/// Replays the letters that there are now, each with a new count of attempts. One that fails again meanwhile stays a
/// dead letter. Once `stop` fires, it ends after the batch in hand.
pub async fn replay_all(target: &Target, stop: &CancellationToken, mut progress: impl FnMut(&Replayed)) -> Replayed {
    let mut report = Replayed { name: target.name.clone(), found: 0, replayed: 0, others: 0, error: None };
    let replayed = async {
        let mut shelves = Vec::new();
        for store in Store::all_of(target)? {
            let stock = stop.run_until_cancelled(store.take_stock()).await.ok_or_else(interrupted)??;
            report.found += stock.own;
            report.others += stock.others;
            shelves.push((store, stock));
        }
        for (store, stock) in shelves.iter().filter(|(_, stock)| stock.own > 0) {
            // Without its group, a replayed message would have nowhere to wait.
            store.broker.provision(&target.group).await?;
            let consumer = store.broker.visit(&store.group, store.queue).await?;
            let mut count = |sent| {
                report.replayed += sent;
                progress(&report);
            };
            let result = Replay { store, stock, consumer: &*consumer, stop }.run(&mut count).await;
            consumer.close().await;
            result?;
        }
        Ok::<_, BrokerError>(())
    };
    report.error = replayed.await.err().map(|error| error.cause);
    report
}

fn interrupted() -> BrokerError {
    BrokerError::unavailable("it was interrupted")
}

/// What a shelf held at the start.
#[derive(Default)]
struct Stock {
    own: u64,
    others: u64,
    /// On a dead-letter topic, when the last of our own died, by the sidecars' clocks.
    newest: Option<Timestamp>,
}

impl Store<'_> {
    /// `None` where the broker's count is too old to go by.
    async fn count(&self) -> Result<Option<u64>, BrokerError> {
        let asked = SystemTime::now();
        let backlog = self.broker.backlog(&self.group, self.queue).await?;
        Ok((backlog.as_of + STALE > asked).then(|| unfinished(backlog)))
    }

    async fn take_stock(&self) -> Result<Stock, BrokerError> {
        let mut stock = Stock::default();
        if self.shelf == Shelf::Parked
            && let Some(own) = self.count().await?
        {
            return Ok(Stock { own, ..stock });
        }
        let tally = |Peeked { message, .. }| {
            if self.owns(&message) {
                stock.own += 1;
                stock.newest = stock.newest.max(died_at(&message));
            } else {
                stock.others += 1;
            }
            true
        };
        self.scan(tally).await?;
        Ok(stock)
    }
}

fn died_at(letter: &Message) -> Option<Timestamp> {
    DeadLetter::read(&letter.metadata).map(|record| record.time)
}

struct Replay<'a> {
    store: &'a Store<'a>,
    stock: &'a Stock,
    consumer: &'a dyn Consumer,
    stop: &'a CancellationToken,
}

impl Replay<'_> {
    async fn run(&self, count: &mut impl FnMut(u64)) -> Result<(), BrokerError> {
        let patience = PATIENCE + self.store.broker.profile().recovery.unwrap_or_default();
        // Passed-over messages come round again, so letters that another consumer took could keep us going for ever.
        let mut may_pass = 2 * (self.stock.own + self.stock.others);
        let (mut left, mut last_batch) = (self.stock.own, Instant::now());
        while left > 0 {
            if self.stop.is_cancelled() {
                return Err(interrupted());
            }
            let batch = self.fetch((left + self.stock.others).min(BATCH)).await?;
            if batch.is_empty() && self.store.count().await? == Some(0) {
                break;
            }
            if may_pass == 0 || batch.is_empty() && last_batch.elapsed() > patience {
                self.consumer.hand_back(&batch.iter().map(|delivery| delivery.loan).collect::<Vec<_>>()).await?;
                let cause = "another consumer has the rest: a second replay, or the app if it subscribes to them";
                return Err(BrokerError::unavailable(cause));
            }
            if !batch.is_empty() {
                let (sent, result) = self.forward(&batch).await;
                count(sent);
                result?;
                may_pass = may_pass.saturating_sub(batch.len() as u64 - sent);
                (left, last_batch) = (left.saturating_sub(sent), Instant::now());
            }
        }
        Ok(())
    }

    async fn fetch(&self, most: u64) -> Result<Vec<Delivery>, BrokerError> {
        let give_up = self.stop.child_token();
        let timer = async {
            sleep(FETCH_WAIT).await;
            give_up.cancel();
            std::future::pending().await
        };
        let credit = Credit { messages: most as usize, window: BATCH as usize };
        tokio::select! { batch = self.consumer.fetch(credit, &give_up) => batch, never = timer => never }
    }

    fn is_due(&self, letter: &Message) -> bool {
        self.store.owns(letter) && self.stock.newest.is_none_or(|newest| died_at(letter) <= Some(newest))
    }

    /// Returns how many were replayed. Any other message goes unchanged to the back of the shelf, since on an ordered
    /// broker nothing behind it can be fetched while it is held.
    async fn forward(&self, batch: &[Delivery]) -> (u64, Result<(), BrokerError>) {
        let Store { broker, target, group, .. } = self.store;
        let copy = async |Delivery { message, .. }: &Delivery| match self.is_due(message) {
            true => broker.replay(&target.group, &DeadLetter::detach_from(message.clone())).await.map(|()| 1),
            false => broker.replay(group, message).await.map(|()| 0),
        };
        let results = tokio::select! {
            results = join_all(batch.iter().map(copy)) => results,
            never = self.keep_leases(batch) => never,
        };
        let (mut copied, mut failed) = (Vec::new(), Vec::new());
        for (Delivery { loan, .. }, result) in batch.iter().zip(&results) {
            if result.is_ok() { copied.push(loan.receipt) } else { failed.push(*loan) }
        }
        let sent = results.iter().flatten().sum();
        let settled = async {
            self.consumer.finish(&copied).await?;
            if !failed.is_empty() {
                self.consumer.hand_back(&failed).await?;
            }
            results.into_iter().try_for_each(|result| result.map(drop))
        };
        (sent, settled.await)
    }

    async fn keep_leases<T>(&self, batch: &[Delivery]) -> T {
        let Some(period) = self.consumer.renew_every() else { return std::future::pending().await };
        let loans: Vec<_> = batch.iter().map(|delivery| delivery.loan).collect();
        loop {
            sleep(period).await;
            // A lease that is lost costs a repeat at worst.
            let _ = self.consumer.renew(&loans).await;
        }
    }
}
