//! One replica's place in a subscription.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Loan, Message, Receipt};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::entities::Layout;
use crate::intake::Intake;
use crate::parking::Parking;
use crate::rpc::Settlement;

/// A long lease is still renewed this often, so that a stall may use nearly all of it.
const LONGEST_PERIOD: Duration = Duration::from_secs(10);
const CLEANING_UP: Duration = Duration::from_secs(5);

pub struct GcpConsumer {
    pub intake: Arc<Intake>,
    pub parking: Arc<Parking>,
    pub layout: Arc<Layout>,
    pub removes: Removes,
}

/// What goes when a consumer's group is dissolved.
#[derive(Clone, Copy)]
pub enum Removes {
    Nothing,
    /// A per-process subscription itself is left to expire.
    DeadQueue,
    Subscription,
}

#[async_trait]
impl Consumer for GcpConsumer {
    fn renew_every(&self) -> Option<Duration> {
        Some(LONGEST_PERIOD.min(self.intake.settings.lease / 3))
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        self.intake.fetch(credit.messages, stop).await
    }

    fn call_failed(&self, loan: Loan) {
        self.intake.stock.lock().failed(loan.receipt);
        self.intake.stock_changed();
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        self.intake.renew(&Vec::from_iter(loans.iter().map(|loan| loan.receipt))).await
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        let tickets = self.intake.stock.lock().tickets(receipts);
        self.intake.settle(tickets, Settlement::Acknowledge).await?;
        let (mut stock, now) = (self.intake.stock.lock(), Instant::now());
        receipts.iter().for_each(|receipt| stock.finished(*receipt, now));
        self.intake.stock_changed();
        Ok(())
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        let tickets = self.intake.stock.lock().hand_back(loans, Instant::now());
        self.intake.stock_changed();
        Ok(self.intake.settle(tickets, Settlement::Lease(Duration::ZERO)).await.map(drop)?)
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        let unparked = self.intake.stock.lock().unparked(receipt);
        if let Some(attributes) = unparked {
            self.parking.store(&self.layout.dead, letter, attributes).await?;
            self.intake.stock.lock().parked(receipt);
        }
        self.finish(&[receipt]).await
    }

    async fn close(&self) {
        self.intake.close().await;
    }

    async fn dissolve(&self) {
        let removing = async {
            match self.removes {
                Removes::Nothing => Ok(()),
                Removes::DeadQueue => self.parking.remove(&self.layout.dead).await,
                Removes::Subscription => Ok(self.intake.channel.delete_subscription(self.layout.main.name()).await?),
            }
        };
        let _or_it_expires = timeout(CLEANING_UP, removing).await;
    }
}

impl Drop for GcpConsumer {
    fn drop(&mut self) {
        self.intake.end.cancel();
    }
}
