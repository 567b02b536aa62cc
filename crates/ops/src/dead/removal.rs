//! Taking picked letters off one shelf, to replay or to purge them.
//!
//! A replayed letter leaves its shelf only after the broker has confirmed its copy. So a replay that is killed loses
//! nothing, and the next one repeats at most one batch.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_core::{BrokerError, Consumer, Credit, DeadLetter, Delivery, Loan, Receipt};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::pick::Stock;
use super::{Fate, Shelf, Store};

const BATCH: usize = 64;
/// The most loans in one call to the broker.
const MOST_LOANS: usize = 1024;
/// How long a fetch waits before the shelf is counted again.
const FETCH_WAIT: Duration = Duration::from_secs(1);
/// How long to wait for letters that are counted but do not come, beyond the time that their leases take to lapse.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Removal<'a> {
    store: &'a Store<'a>,
    stock: &'a Stock<'a>,
    fate: Fate,
    consumer: &'a dyn Consumer,
    stop: &'a CancellationToken,
    left: u64,
    /// All that is fetched and not settled. Parked letters that were not picked stay here to the end, and so keep their order.
    held: BTreeMap<Receipt, Loan>,
    renewed: Instant,
}

impl Removal<'_> {
    pub async fn run(
        store: &Store<'_>,
        stock: &Stock<'_>,
        fate: Fate,
        stop: &CancellationToken,
        count: impl FnMut(u64),
    ) -> Result<(), BrokerError> {
        if fate == Fate::Replay {
            // Without its group, a replayed message would have nowhere to wait.
            store.broker.provision(&store.target.group).await?;
        }
        let consumer = store.broker.visit(&store.group, store.queue).await?;
        let (left, held, renewed) = (stock.picked, BTreeMap::new(), Instant::now());
        let mut removal = Removal { store, stock, fate, consumer: &*consumer, stop, left, held, renewed };
        let mut result = removal.take_all(count).await;
        for loans in removal.loans().chunks(MOST_LOANS) {
            result = result.and(consumer.hand_back(loans).await);
        }
        consumer.close().await;
        result
    }

    async fn take_all(&mut self, mut count: impl FnMut(u64)) -> Result<(), BrokerError> {
        let patience = PATIENCE + self.store.broker.profile().recovery.unwrap_or_default();
        let unpicked = self.stock.left_out + self.stock.others;
        // Passed-over messages come round again, so letters that another consumer took could keep us going for ever.
        let (mut may_fetch, mut last_batch) = (3 * (self.left + unpicked), Instant::now());
        while self.left > 0 {
            if self.stop.is_cancelled() {
                return Err(BrokerError::unavailable("it was interrupted"));
            }
            if self.next_renewal().is_some_and(|due| due <= Instant::now()) {
                self.renew().await;
            }
            let batch = self.fetch((self.left + unpicked).min(BATCH as u64) as usize).await?;
            self.held.extend(batch.iter().map(|delivery| (delivery.loan.receipt, delivery.loan)));
            if batch.is_empty() && self.store.count().await? == Some(0) {
                break;
            }
            if may_fetch == 0 || batch.is_empty() && last_batch.elapsed() > patience {
                let cause = "another consumer has the rest: a second replay or purge, or the app if it subscribes to them. \
                             If not, they are dated ahead of this machine's clock";
                return Err(BrokerError::unavailable(cause));
            }
            if !batch.is_empty() {
                let (before, result) = (self.left, self.take(&batch).await);
                count(before - self.left);
                result?;
                (may_fetch, last_batch) = (may_fetch.saturating_sub(batch.len() as u64), Instant::now());
            }
        }
        Ok(())
    }

    async fn fetch(&self, messages: usize) -> Result<Vec<Delivery>, BrokerError> {
        let give_up = self.stop.child_token();
        let timer = async {
            sleep(FETCH_WAIT).await;
            give_up.cancel();
            std::future::pending().await
        };
        let kept = if self.store.shelf == Shelf::Parked { self.stock.left_out as usize } else { 0 };
        let credit = Credit { messages, window: BATCH + kept.max(self.held.len()) };
        tokio::select! { batch = self.consumer.fetch(credit, &give_up) => batch, never = timer => never }
    }

    /// On a dead-letter topic, a message that was not picked goes unchanged to the back, since on an ordered broker
    /// nothing behind it can be fetched while it is held.
    async fn take(&mut self, batch: &[Delivery]) -> Result<(), BrokerError> {
        let (&Store { broker, target, ref group, shelf, .. }, fate) = (self.store, self.fate);
        let (mut room, mut leaving) = (self.left, Vec::new());
        for delivery in batch {
            let is_picked = room > 0 && self.stock.has(self.store, &delivery.message);
            if is_picked || room > 0 && shelf == Shelf::DeadLetterTopic {
                leaving.push((delivery, is_picked));
            }
            room -= u64::from(is_picked);
        }
        let copies = leaving.iter().map(|&(Delivery { message, .. }, is_picked)| async move {
            match (is_picked, fate) {
                (true, Fate::Replay) => broker.replay(&target.group, &DeadLetter::detach_from(message.clone())).await,
                (true, Fate::Purge) => Ok(()),
                (false, _) => broker.replay(group, message).await,
            }
        });
        let results = tokio::select! { results = join_all(copies) => results, never = self.keep_leases() => never };
        let copied = leaving.iter().zip(&results).filter(|(_, result)| result.is_ok()).map(|(leaving, _)| leaving);
        let receipts: Vec<_> = copied.clone().map(|(delivery, _)| delivery.loan.receipt).collect();
        if !receipts.is_empty() {
            self.consumer.finish(&receipts).await?;
        }
        receipts.iter().for_each(|receipt| _ = self.held.remove(receipt));
        self.left -= copied.filter(|(_, is_picked)| *is_picked).count() as u64;
        results.into_iter().collect()
    }

    async fn keep_leases<T>(&mut self) -> T {
        while let Some(due) = self.next_renewal() {
            sleep_until(due).await;
            self.renew().await;
        }
        std::future::pending().await
    }

    fn next_renewal(&self) -> Option<Instant> {
        Some(self.renewed + self.consumer.renew_every()?)
    }

    async fn renew(&mut self) {
        for loans in self.loans().chunks(MOST_LOANS) {
            let _a_lost_lease_costs_a_repeat_at_worst = self.consumer.renew(loans).await;
        }
        self.renewed = Instant::now();
    }

    fn loans(&self) -> Vec<Loan> {
        self.held.values().copied().collect()
    }
}
