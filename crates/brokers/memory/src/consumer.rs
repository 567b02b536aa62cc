//! A consumer on the bus. It holds its messages until it closes or is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Group, Loan, Message, Queue, Receipt};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::broker::Bus;
use crate::mailbox::{Mailbox, Serial};

pub struct MemoryConsumer {
    bus: Arc<Bus>,
    group: Group,
    queue: Queue,
    id: Serial,
    arrived: Arc<Notify>,
    closed: AtomicBool,
}

impl MemoryConsumer {
    pub fn join(bus: Arc<Bus>, group: &Group, queue: Queue) -> Self {
        let mut state = bus.state.lock();
        let id = state.next_serial();
        let joined = state.groups.get_or_create(group);
        joined.join(id, queue);
        let arrived = joined.arrived.clone();
        drop(state);
        Self { bus, group: group.clone(), queue, id, arrived, closed: AtomicBool::new(false) }
    }

    /// `None` once this consumer has closed.
    fn with_mailbox<T>(&self, act: impl FnOnce(&mut Mailbox) -> T) -> Option<T> {
        let mut state = self.bus.state.lock();
        if self.closed.load(Ordering::Relaxed) {
            return None;
        }
        let mailbox = state.groups.get(&self.group)?.mailbox_of(self.id, self.queue)?;
        let was_full = mailbox.is_full();
        let result = act(mailbox);
        if was_full && !mailbox.is_full() {
            self.bus.room.notify_waiters();
        }
        Some(result)
    }

    fn leave(&self) {
        let mut state = self.bus.state.lock();
        if self.closed.swap(true, Ordering::Relaxed) {
            return;
        }
        if let Some(group) = state.groups.get(&self.group) {
            group.leave(self.id, self.queue);
        }
        state.groups.forget_if_unused(&self.group);
        self.bus.room.notify_waiters();
    }
}

impl Drop for MemoryConsumer {
    fn drop(&mut self) {
        self.leave();
    }
}

fn closed() -> BrokerError {
    BrokerError::rejected("the consumer is closed")
}

#[async_trait]
impl Consumer for MemoryConsumer {
    fn renew_every(&self) -> Option<Duration> {
        None
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        // A caller that always finds a message must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        loop {
            let arrived = self.arrived.notified();
            let deliveries = self.with_mailbox(|mailbox| mailbox.lend(self.id, credit.messages)).ok_or_else(closed)?;
            if !deliveries.is_empty() || stop.run_until_cancelled(arrived).await.is_none() {
                return Ok(deliveries);
            }
        }
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        let lost = |loan: &&Loan| self.with_mailbox(|mailbox| mailbox.renew(self.id, loan)) != Some(true);
        Ok(loans.iter().filter(lost).map(|loan| loan.receipt).collect())
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        let finish = |mailbox: &mut Mailbox| {
            for receipt in receipts {
                mailbox.finish(*receipt);
            }
        };
        self.with_mailbox(finish).ok_or_else(closed)
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        self.with_mailbox(|mailbox| loans.iter().for_each(|loan| mailbox.hand_back(self.id, loan)));
        self.arrived.notify_waiters();
        Ok(())
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        if self.with_mailbox(|mailbox| mailbox.finish(receipt)).ok_or_else(closed)? {
            let mut state = self.bus.state.lock();
            let id = state.next_serial();
            state.groups.get_or_create(&self.group).park(id, letter);
        }
        Ok(())
    }

    async fn close(&self) {
        self.leave();
    }
}
