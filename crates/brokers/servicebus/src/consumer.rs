//! One replica's place at a queue or subscription: the locks that it holds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Loan, Message, Receipt};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::entity::Entity;
use crate::feeder::Feeder;
use crate::layout::{Layout, Sessions};
use crate::lock::{self, Ending, Lock, Taken};
use crate::message::dead_letter_properties;
use crate::sessions;
use crate::tray::Tray;

const MOST_IN_A_RENEWAL: usize = 100;
const MOST_MEMOS: usize = 10_000;
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

pub struct ServiceBusConsumer {
    entities: Vec<Arc<Entity>>,
    tray: Arc<Tray>,
    renewal: Option<Duration>,
    most_held: usize,
    book: Mutex<Book>,
    freed: Notify,
    /// These end once the tray is retired and they have given all back.
    feeders: Mutex<JoinSet<()>>,
    /// These end when dropped.
    others: Mutex<JoinSet<()>>,
    /// A per-process subscription, which goes when it is dissolved.
    pub to_delete: Option<(Arc<Admin>, Layout)>,
}

#[derive(Default)]
struct Book {
    held: HashMap<Receipt, Arc<Lock>>,
    /// What Azure cannot tell us of a message that comes back.
    memos: BTreeMap<Receipt, Memo>,
}

#[derive(Clone, Copy, PartialEq)]
enum Memo {
    /// So many attempts have failed.
    Failed(u32),
    /// The same, and its lock is lost.
    Lost(u32),
    /// Its work is done, but its lock was lost first.
    Done,
}

impl ServiceBusConsumer {
    /// Fails if the first of the feeders cannot attach. With `sessions`, that one takes sessions.
    pub async fn join(
        tray: Arc<Tray>,
        feeders: Vec<Feeder>,
        sessions: Option<Sessions>,
        renewal: Option<Duration>,
        most_held: usize,
    ) -> Result<Self, BrokerError> {
        let entities = feeders.iter().map(|feeder| feeder.entity.clone()).collect();
        let (mut running, mut others) = (JoinSet::new(), JoinSet::new());
        for feeder in feeders {
            if let Some(sessions) = sessions.filter(|_| feeder.index == 0) {
                others.spawn(sessions::accept(feeder, sessions, renewal));
                continue;
            }
            let origin = match feeder.attach(feeder.entity.source()).await {
                Ok(origin) => Some(origin),
                Err(fault) if feeder.index == 0 => return Err(fault.error),
                Err(fault) => {
                    tracing::warn!("dead letters of {} cannot be replayed: {}", feeder.layout, fault.error);
                    None
                }
            };
            running.spawn(feeder.run(origin));
        }
        others.spawn(tray.clone().recall_leftovers());
        Ok(Self {
            entities,
            tray,
            renewal,
            most_held,
            book: Mutex::default(),
            freed: Notify::new(),
            feeders: Mutex::new(running),
            others: Mutex::new(others),
            to_delete: None,
        })
    }

    async fn room(&self) -> usize {
        loop {
            let held = self.book.lock().held.len();
            match self.most_held.saturating_sub(held) {
                0 => self.freed.notified().await,
                room => return room,
            }
        }
    }

    fn held(&self, receipt: Receipt) -> Option<Arc<Lock>> {
        self.book.lock().held.get(&receipt).cloned()
    }

    /// False if the message has come again meanwhile, under a new lock.
    fn let_go(&self, lock: &Arc<Lock>, memo: Option<Memo>) -> bool {
        let mut book = self.book.lock();
        if book.held.get(&lock.receipt).is_some_and(|held| !Arc::ptr_eq(held, lock)) {
            return false;
        }
        book.held.remove(&lock.receipt);
        if let Some(memo) = memo {
            book.note(lock.receipt, memo);
        }
        self.freed.notify_one();
        true
    }

    /// False if its lock was lost, in which case `if_lost` is noted.
    async fn end(&self, receipt: Receipt, ending: &Ending, if_lost: Option<Memo>) -> Result<bool, BrokerError> {
        while let Some(lock) = self.held(receipt) {
            let applied = lock.settle(ending).await?;
            if self.let_go(&lock, if_lost.filter(|_| !applied)) {
                return Ok(applied);
            }
        }
        let mut book = self.book.lock();
        let Some(memo @ Memo::Lost(_)) = book.memos.get_mut(&receipt) else { return Ok(true) };
        *memo = if_lost.unwrap_or(*memo);
        Ok(false)
    }

    async fn release(&self, loan: Loan) -> Result<(), BrokerError> {
        if let Some(lock) = self.held(loan.receipt) {
            lock.settle(&Ending::Release).await?;
            self.let_go(&lock, (loan.failures > 0).then_some(Memo::Failed(loan.failures)));
        }
        Ok(())
    }
}

impl Book {
    /// Past the limit the oldest message's memo goes, which costs a repeat at worst.
    fn note(&mut self, receipt: Receipt, memo: Memo) {
        if self.memos.len() >= MOST_MEMOS {
            self.memos.pop_first();
        }
        self.memos.insert(receipt, memo);
    }

    fn lend(&mut self, Taken { lock, message, .. }: Taken) -> Option<Delivery> {
        let receipt = lock.receipt;
        let failures = match self.memos.get(&receipt) {
            Some(Memo::Done) => {
                lock.settle_later(Ending::Complete);
                return None;
            }
            Some(&(Memo::Failed(failures) | Memo::Lost(failures))) => failures,
            None => 0,
        };
        self.memos.remove(&receipt);
        if failures > 0 {
            self.note(receipt, Memo::Failed(failures));
        }
        self.held.insert(receipt, lock);
        Some(Delivery { loan: Loan { receipt, failures }, message })
    }
}

#[async_trait]
impl Consumer for ServiceBusConsumer {
    fn renew_every(&self) -> Option<Duration> {
        let longest = self.renewal?;
        self.entities.iter().map(|entity| entity.renewal_period(longest)).min()
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        let Some(room) = stop.run_until_cancelled(self.room()).await else { return Ok(Vec::new()) };
        let taken = lock::still_locked(self.tray.fetch(credit.messages.min(room), stop).await?).await;
        let mut book = self.book.lock();
        Ok(taken.into_iter().filter_map(|taken| book.lend(taken)).collect())
    }

    fn call_starts(&self, receipt: Receipt, call: Receipt) -> bool {
        let Some(lock) = self.held(receipt) else { return false };
        let starts = lock.may_start(call);
        if !starts {
            self.let_go(&lock, None);
        }
        starts
    }

    fn call_failed(&self, loan: Loan) {
        if let Some(lock) = self.held(loan.receipt) {
            lock.lane.iter().for_each(|lane| lane.pause(loan.receipt));
            self.book.lock().note(loan.receipt, Memo::Failed(loan.failures));
        }
    }

    fn retire(&self) {
        self.tray.retire();
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        let failures: HashMap<_, _> = loans.iter().map(|loan| (loan.receipt, loan.failures)).collect();
        let locks: Vec<_> = loans.iter().filter_map(|loan| self.held(loan.receipt)).collect();
        let of = |entity| Vec::from_iter(locks.iter().filter(|lock| Arc::ptr_eq(&lock.entity, entity)).cloned());
        let by_entity: Vec<_> = self.entities.iter().map(of).collect();
        let requests = by_entity.iter().flat_map(|locks| locks.chunks(MOST_IN_A_RENEWAL)).map(lock::renew);
        let results = join_all(Vec::from_iter(requests)).await.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
        let lost = by_entity.iter().flatten().zip(results).filter(|(_, held)| !held).map(|(lock, _)| lock);
        Ok(lost
            .filter(|lock| self.let_go(lock, Some(Memo::Lost(failures[&lock.receipt]))))
            .map(|lock| lock.receipt)
            .collect())
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        let results =
            join_all(receipts.iter().map(|&receipt| self.end(receipt, &Ending::Complete, Some(Memo::Done)))).await;
        let lost = results.iter().filter(|result| matches!(result, Ok(false))).count();
        if lost > 0 {
            let address = &self.entities[0].address;
            tracing::warn!(messages = lost, "work on {address:?} ended after its lock; another replica may repeat it");
        }
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        // What is on its way would otherwise come before these.
        self.tray.recall();
        join_all(loans.iter().map(|&loan| self.release(loan))).await.into_iter().collect()
    }

    /// Azure moves the message itself, so of the letter only its record is stored.
    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        if !self.end(receipt, &Ending::DeadLetter(dead_letter_properties(letter)), None).await? {
            tracing::warn!(
                "a message of {:?} lost its lock before it was parked, so it comes again",
                self.entities[0].address
            );
        }
        Ok(())
    }

    async fn close(&self) {
        self.tray.retire();
        let mut feeders = std::mem::take(&mut *self.feeders.lock());
        let held = std::mem::take(&mut self.book.lock().held);
        let closing = async {
            while feeders.join_next().await.is_some() {}
            join_all(held.values().map(|lock| lock.settle(&Ending::Release))).await;
        };
        timeout(CLOSING_PATIENCE, closing).await.ok();
        self.others.lock().abort_all();
    }

    async fn dissolve(&self) {
        if let Some((admin, layout)) = &self.to_delete
            && let Ok(Err(error)) = timeout(CLOSING_PATIENCE, admin.delete(layout.kind(), &layout.path)).await
        {
            tracing::warn!("{error}; Azure deletes it once it has been idle");
        }
    }
}
