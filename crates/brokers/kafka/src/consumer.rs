//! The consumer contract for a group's live messages.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Loan, Message, Receipt};
use pillion_partitions::Holdings;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::client::TURN;
use crate::dead::DeadLetters;
use crate::feeds::Feeds;
use crate::member::{Member, Signals};
use crate::topics;

pub struct KafkaConsumer {
    holdings: Arc<Holdings>,
    feeds: Arc<Feeds>,
    signals: Signals,
    dead: Arc<DeadLetters>,
    patience: Duration,
}

impl KafkaConsumer {
    /// Waits until the member has joined. `may_go_on` says that messages wait for the group even if that is slow.
    pub async fn join(member: Member, dead: Arc<DeadLetters>, may_go_on: bool) -> Result<Self, BrokerError> {
        let Member { names, client, holdings, feeds, signals, .. } = member;
        let (patience, start) = (client.settings.patience, Instant::now());
        let consumer = Self { holdings, feeds, signals, dead, patience };
        // A daprd in mid-job holds up a rebalance for a minute.
        let longest = if may_go_on { patience } else { patience + Duration::from_secs(60) };
        while timeout(TURN, consumer.signals.joined.cancelled()).await.is_err() {
            let is_refused = client.context().trouble().is_some_and(|error| !error.is_transient());
            if is_refused || start.elapsed() > longest && !may_go_on {
                return Err(client.explain(&format!("join group {:?}", names.group), Code::OperationTimedOut));
            } else if start.elapsed() > longest {
                break;
            }
        }
        Ok(consumer)
    }

    /// Leaves the group, and keeps its side topics.
    pub async fn leave(&self) {
        self.signals.close.cancel();
        self.signals.ended.cancelled().await;
    }
}

impl Drop for KafkaConsumer {
    fn drop(&mut self) {
        self.signals.close.cancel();
    }
}

#[async_trait]
impl Consumer for KafkaConsumer {
    /// The member keeps its partitions and claims by itself. Renewing only tells the engine what was lost.
    fn renew_every(&self) -> Option<Duration> {
        Some(Duration::from_millis(500))
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        Ok(self.holdings.fetch(credit.messages, &*self.feeds, stop).await)
    }

    fn call_starts(&self, receipt: Receipt, call: Receipt) -> bool {
        self.holdings.call_starts(receipt, call)
    }

    fn call_failed(&self, loan: Loan) {
        self.holdings.call_failed(loan);
    }

    fn call_succeeded(&self, receipt: Receipt) {
        self.holdings.call_succeeded(receipt);
    }

    fn retire(&self) {
        self.signals.retire.cancel();
    }

    async fn renew(&self, _loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        Ok(self.holdings.take_lost())
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        self.holdings.finish(receipts, self.patience).await
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        self.holdings.hand_back(loans);
        Ok(())
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        if !self.holdings.is_finished(receipt) {
            self.dead.add(receipt.into(), letter).await?;
        }
        self.finish(&[receipt]).await
    }

    async fn close(&self) {
        self.leave().await;
    }

    async fn dissolve(&self) {
        let DeadLetters { names, inspector, .. } = &*self.dead;
        if names.per_process
            && let Ok(Some(_)) = inspector.shape(&names.dead).await
            && let Err(error) = topics::delete(&inspector.client.settings, &names.dead).await
        {
            tracing::warn!("this process's dead letters stay until they are a day old: {error}");
        }
    }
}
