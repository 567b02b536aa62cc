//! A consumer's calls, each a job for the worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Group, Loan, Message, Queue, Receipt};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::database::Access;
use crate::error;
use crate::store::{Member, Store};
use crate::worker::Worker;

/// Delays follow the wall clock, which runs on while the machine sleeps and timers do not.
const RECHECK_CLOCK: Duration = Duration::from_secs(10);

pub struct SqliteConsumer {
    worker: Arc<Worker>,
    member: Arc<Member>,
    bell: Arc<Notify>,
    closed: AtomicBool,
}

impl SqliteConsumer {
    pub async fn join(worker: Arc<Worker>, group: Group, queue: Queue) -> Result<Self, BrokerError> {
        let member = Arc::new(Member { id: crate::unique_id(), group, queue });
        let consumer = Self { bell: worker.bells.add(member.id), worker, member, closed: AtomicBool::new(false) };
        consumer.call(Access::Durable, |store, member| store.join(member)).await?;
        Ok(consumer)
    }

    async fn call<T: Default + Send + 'static>(
        &self,
        access: Access,
        work: impl Fn(&mut Store, &Member) -> error::Result<T> + Send + 'static,
    ) -> Result<T, BrokerError> {
        let member = self.member.clone();
        self.worker.call(access, move |store| work(store, &member)).await
    }
}

impl Drop for SqliteConsumer {
    fn drop(&mut self) {
        self.worker.bells.remove(self.member.id);
        if !*self.closed.get_mut() {
            let member = self.member.clone();
            self.worker.tidy(move |store| store.leave(&member));
        }
    }
}

#[async_trait]
impl Consumer for SqliteConsumer {
    fn renew_every(&self) -> Option<Duration> {
        Some(self.worker.config.renew_every())
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        let lease = self.worker.config.lease;
        loop {
            let rung = self.bell.notified();
            if self.closed.load(Ordering::Relaxed) {
                return Err(BrokerError::rejected("the consumer is closed"));
            }
            let (lent, next_due) =
                self.call(Access::Write, move |store, member| store.lend(member, credit.messages, lease)).await?;
            if !lent.is_empty()
                || stop
                    .run_until_cancelled(timeout(next_due.map_or(Duration::MAX, |due| due.min(RECHECK_CLOCK)), rung))
                    .await
                    .is_none()
            {
                return Ok(lent);
            }
        }
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        let (loans, lease) = (loans.to_vec(), self.worker.config.lease);
        self.call(Access::Write, move |store, member| store.renew(member, &loans, lease)).await
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        let receipts = receipts.to_vec();
        // Durable, or a power cut would have finished work paid for again.
        self.call(Access::Durable, move |store, _| receipts.iter().try_for_each(|done| store.finish(*done).map(drop)))
            .await
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        let loans = loans.to_vec();
        self.call(Access::Write, move |store, member| store.hand_back(member, &loans)).await
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        let letter = letter.clone();
        self.call(Access::Durable, move |store, member| store.park(member, receipt, &letter)).await
    }

    async fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.bell.notify_waiters();
        let left = self.call(Access::Write, |store, member| {
            store.hand_back_all(member)?;
            store.leave(member)?;
            // This may be the file's last process, with no upkeep to follow.
            if member.group.per_process { store.clear_some_waste() } else { Ok(()) }
        });
        if let Err(error) = left.await {
            tracing::warn!("unsettled messages will come back only when their leases lapse: {error}");
        }
    }
}
