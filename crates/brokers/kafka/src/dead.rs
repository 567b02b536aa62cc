//! Parked messages, as the rows of a compacted topic. Unlike offsets, rows can go in any order and never expire.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use pillion_core::{
    Acquired, BrokerError, ClaimStore, Consumer, Credit, Delivery, Loan, Message, Peeked, Receipt, random_id,
};
use pillion_partitions::Place;
use rdkafka::Message as _;
use tokio_util::sync::CancellationToken;

use crate::claims::TopicClaims;
use crate::inspector::Inspector;
use crate::names::Names;
use crate::publisher::Publisher;
use crate::record::{Outgoing, read_letter};
use crate::table::Table;
use crate::topics::{self, Side};

const POLL: Duration = Duration::from_millis(250);

pub struct DeadLetters {
    pub names: Names,
    pub inspector: Arc<Inspector>,
    publisher: Arc<Publisher>,
    table: Table<()>,
}

struct Letter {
    offset: u64,
    key: Bytes,
    message: Message,
}

impl DeadLetters {
    pub fn new(names: Names, inspector: Arc<Inspector>, publisher: Arc<Publisher>) -> Self {
        Self { names, inspector, publisher, table: Table::new(|record| record.payload().map(drop)) }
    }

    /// Parking a message again replaces its letter.
    pub async fn add(&self, origin: Place, letter: &Message) -> Result<(), BrokerError> {
        topics::ensure_side(&self.inspector, &self.names, Side::Dead, false).await?;
        self.publisher.send(&self.names.dead, Outgoing::letter(origin.to_string(), letter)).await.map(drop)
    }

    pub async fn count(&self) -> Result<u64, BrokerError> {
        Ok(self.table.rows(&self.inspector, &self.names.dead).await?.by_offset.len() as u64)
    }

    pub async fn peek(&self, after: Option<&str>, limit: usize) -> Result<Vec<Peeked>, BrokerError> {
        let invalid = |_| BrokerError::rejected("the id of a dead letter on Kafka is a whole number");
        let from = after.map(str::parse::<u64>).transpose().map_err(invalid)?.map_or(0, |id| id.saturating_add(1));
        let letters = self.read(from, limit, |_| true).await?;
        Ok(letters.into_iter().map(|it| Peeked { id: it.offset.to_string(), message: it.message }).collect())
    }

    async fn read(&self, from: u64, most: usize, chosen: impl Fn(u64) -> bool) -> Result<Vec<Letter>, BrokerError> {
        let rows = self.table.rows(&self.inspector, &self.names.dead).await?;
        let rows_chosen = rows.by_offset.range(from..).filter(|(offset, _)| chosen(**offset)).take(most);
        let keys: BTreeMap<u64, Bytes> = rows_chosen.map(|(&offset, (key, ()))| (offset, key.clone())).collect();
        drop(rows);
        let Some((&first, &last)) = keys.keys().next().zip(keys.keys().next_back()) else { return Ok(Vec::new()) };
        let reading = self.inspector.read((&self.names.dead, 0), first..last + 1, most, move |record| {
            let offset = record.offset() as u64;
            Some(Letter { offset, key: keys.get(&offset)?.clone(), message: read_letter(record) })
        });
        reading.await
    }
}

/// Takes letters. One consumer does so at a time, by a claim on the whole queue.
pub struct DeadConsumer {
    letters: Arc<DeadLetters>,
    claims: Option<Arc<TopicClaims>>,
    owner: String,
    held: Mutex<BTreeMap<u64, Bytes>>,
}

impl DeadConsumer {
    pub fn new(letters: Arc<DeadLetters>, claims: Option<Arc<TopicClaims>>) -> Self {
        Self { letters, claims, owner: random_id().simple().to_string(), held: Mutex::default() }
    }

    fn lease(&self) -> Duration {
        3 * self.letters.inspector.client.settings.session
    }

    async fn hold_the_queue(&self) -> Result<(), BrokerError> {
        let Some(claims) = &self.claims else { return Ok(()) };
        match claims.acquire(&self.letters.names.dead, &self.owner, self.lease()).await? {
            Acquired::Ours => Ok(()),
            _ => Err(BrokerError::unavailable("another command is at work on these dead letters; try again after it")),
        }
    }
}

#[async_trait]
impl Consumer for DeadConsumer {
    fn renew_every(&self) -> Option<Duration> {
        Some(self.lease() / 3)
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        self.hold_the_queue().await?;
        let letters = self.letters.read(0, credit.messages, |offset| !self.held.lock().contains_key(&offset)).await?;
        if letters.is_empty() {
            stop.run_until_cancelled(tokio::time::sleep(POLL)).await;
        }
        let lend = |Letter { offset, key, message }| {
            self.held.lock().insert(offset, key);
            Delivery { loan: Loan { receipt: Receipt(offset.into()), failures: 0 }, message }
        };
        Ok(letters.into_iter().map(lend).collect())
    }

    async fn renew(&self, _loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        self.hold_the_queue().await.map(|()| Vec::new())
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        let delete = async |receipt: &Receipt| {
            let offset = receipt.0 as u64;
            let Some(key) = self.held.lock().get(&offset).cloned() else { return Ok(()) };
            self.letters.publisher.send(&self.letters.names.dead, Outgoing::row(key, None)).await?;
            self.held.lock().remove(&offset);
            Ok(())
        };
        try_join_all(receipts.iter().map(delete).collect::<Vec<_>>()).await.map(drop)
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        let mut held = self.held.lock();
        loans.iter().for_each(|loan| drop(held.remove(&(loan.receipt.0 as u64))));
        Ok(())
    }

    /// The new letter takes the old one's row, at the back.
    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        let Some(key) = self.held.lock().get(&(receipt.0 as u64)).cloned() else { return Ok(()) };
        self.letters.publisher.send(&self.letters.names.dead, Outgoing::letter(key, letter)).await?;
        self.hand_back(&[Loan { receipt, failures: 0 }]).await
    }

    async fn close(&self) {
        if let Some(claims) = &self.claims {
            let _or_it_lapses = claims.release(&self.letters.names.dead, &self.owner).await;
        }
    }
}
