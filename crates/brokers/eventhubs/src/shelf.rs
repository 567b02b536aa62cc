//! A side queue in Blob storage, one blob a message: a subscription's dead letters, or those sent back to it.
//!
//! A blob's name is its receipt, which sorts by time. Its body is an AMQP message with the metadata as application
//! properties. Whoever holds it has written a lease into its metadata.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use pillion_azure::amqp::{self, Body, Value, text_of};
use pillion_azure_blob::{Blob, Container, LEASE, Only};
use pillion_core::{BrokerError, Delivery, Loan, Message, Queue, Receipt, random_id};
use tokio::time::Instant;

use crate::site::Site;

const FAILURES: &str = "failures";
const HOLDER: &str = "holder";
/// Set in every receipt of a shelf, and in none of a partition.
const MARK: u128 = 1 << 127;
/// The most requests at once, each of which takes a connection.
const AT_ONCE: usize = 16;

pub struct Shelf {
    folder: Container,
    lease: Duration,
    holder: String,
    /// Those that were free at the last look.
    free: Mutex<BTreeMap<Receipt, Hold>>,
    held: Mutex<HashMap<Receipt, Hold>>,
    /// Taken while a lease is written, so that none is written with an ETag that another write has outdated.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Hold {
    etag: String,
    failures: u32,
    since: Instant,
}

pub fn is_shelved(receipt: Receipt) -> bool {
    receipt.0 & MARK != 0
}

/// Later than every earlier one of this process.
pub fn new_receipt() -> Receipt {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    LAST.fetch_max(now, Ordering::Relaxed);
    Receipt(MARK | u128::from(LAST.fetch_add(1, Ordering::Relaxed)) << 64 | u128::from(fastrand::u64(..)))
}

pub fn name_of(receipt: Receipt) -> String {
    format!("{:032x}", receipt.0)
}

pub fn receipt_of(name: &str) -> Option<Receipt> {
    u128::from_str_radix(name, 16).ok().map(Receipt).filter(|receipt| is_shelved(*receipt))
}

impl Shelf {
    pub fn new(site: &Site, queue: Queue) -> Self {
        Self {
            folder: site.own.folder(if queue == Queue::Dead { "dead" } else { "replay" }),
            lease: site.settings.lease,
            holder: random_id().simple().to_string(),
            free: Mutex::default(),
            held: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
        }
    }

    /// Adding under the same receipt again replaces the message.
    pub async fn add(&self, receipt: Receipt, message: &Message) -> Result<(), BrokerError> {
        let application = message.metadata.iter().map(|(key, value)| (key.clone(), Value::String(value.clone())));
        let (application, body) = (application.collect(), Body::Data(message.body.clone()));
        let bytes = amqp::Message { application, body, ..Default::default() }.encode();
        self.folder.put(&name_of(receipt), &[], bytes.into(), Only::Always).await.map(drop)
    }

    /// All of them, held or not, oldest first.
    pub async fn list(&self) -> Result<Vec<(Receipt, Blob)>, BrokerError> {
        Ok(self.folder.list().await?.into_iter().filter_map(|blob| Some((receipt_of(&blob.name)?, blob))).collect())
    }

    /// `None` if it is gone.
    pub async fn read(&self, receipt: Receipt) -> Result<Option<Message>, BrokerError> {
        Ok(self.folder.get(&name_of(receipt)).await?.map(|(_, bytes)| decode(bytes)))
    }

    /// Finds out which are free to take.
    pub async fn look(&self) -> Result<(), BrokerError> {
        let (blobs, since, held) = (self.list().await?, Instant::now(), self.held.lock());
        let free = blobs.into_iter().filter(|(receipt, blob)| !blob.is_leased() && !held.contains_key(receipt));
        let hold = |blob: Blob| Hold { failures: blob.number(FAILURES).unwrap_or(0), etag: blob.etag, since };
        *self.free.lock() = free.map(|(receipt, blob)| (receipt, hold(blob))).collect();
        Ok(())
    }

    pub fn has_free(&self) -> bool {
        !self.free.lock().is_empty()
    }

    /// Takes up to `most` of those that were free. Others may have been quicker.
    pub async fn take(&self, most: usize) -> Result<Vec<Delivery>, BrokerError> {
        let chosen = Vec::from_iter(std::iter::from_fn(|| self.free.lock().pop_first()).take(most.min(AT_ONCE)));
        let take = |(receipt, free): (Receipt, Hold)| async move {
            let Some(message) = self.read(receipt).await? else { return Ok(None) };
            let loan = Loan { receipt, failures: free.failures };
            let Some(hold) = self.write(loan, &free.etag, self.lease).await? else { return Ok(None) };
            self.held.lock().insert(receipt, hold);
            Ok(Some(Delivery { loan, message }))
        };
        let (mut taken, mut failure) = (Vec::new(), None);
        for result in join_all(chosen.into_iter().map(take)).await {
            match result {
                Ok(delivery) => taken.extend(delivery),
                Err(error) => failure = Some(error),
            }
        }
        let Some(error) = failure else { return Ok(taken) };
        self.free.lock().clear();
        if taken.is_empty() { Err(error) } else { Ok(taken) }
    }

    pub fn holds(&self, receipt: Receipt) -> bool {
        self.held.lock().contains_key(&receipt)
    }

    /// Renews the leases that are due, and returns the receipts that are another's by now.
    pub async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        let is_due = |hold: &Hold, loan: &Loan| hold.since.elapsed() > self.lease / 4 || hold.failures != loan.failures;
        self.rewrite(loans, is_due, self.lease).await
    }

    pub async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        self.rewrite(loans, |_, _| true, Duration::ZERO).await.map(drop)
    }

    pub async fn hand_back_all(&self) -> Result<(), BrokerError> {
        let loan = |(&receipt, hold): (&Receipt, &Hold)| Loan { receipt, failures: hold.failures };
        let loans = Vec::from_iter(self.held.lock().iter().map(loan));
        self.hand_back(&loans).await
    }

    pub async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        let finish = |receipt: Receipt| async move {
            self.folder.delete(&name_of(receipt), Only::Always).await?;
            self.held.lock().remove(&receipt);
            Ok(())
        };
        let shelved = Vec::from_iter(receipts.iter().copied().filter(|receipt| is_shelved(*receipt)));
        stream::iter(shelved).map(finish).buffer_unordered(AT_ONCE).try_collect().await
    }

    /// Gives the chosen ones that we hold a new lease; one of zero frees them. Returns those that were lost.
    async fn rewrite(
        &self,
        loans: &[Loan],
        chosen: impl Fn(&Hold, &Loan) -> bool,
        lease: Duration,
    ) -> Result<Vec<Receipt>, BrokerError> {
        let _alone = self.writing.lock().await;
        let etag =
            |loan: &Loan| self.held.lock().get(&loan.receipt).filter(|it| chosen(it, loan)).map(|it| it.etag.clone());
        let due = Vec::from_iter(loans.iter().filter_map(|loan| Some((*loan, etag(loan)?))));
        let rewrite = |(loan, etag): (Loan, String)| async move {
            let mut written = self.write(loan, &etag, lease).await?;
            // An earlier write of ours may have been applied although its answer was lost.
            if written.is_none()
                && let Some((blob, _)) = self.folder.get(&name_of(loan.receipt)).await?
                && blob.text(HOLDER) == self.holder
            {
                written = self.write(loan, &blob.etag, lease).await?;
            }
            let (was_held, receipt) = (self.held.lock().remove(&loan.receipt).is_some(), loan.receipt);
            match written {
                Some(hold) if lease.is_zero() => drop(self.free.lock().insert(receipt, hold)),
                Some(hold) if was_held => drop(self.held.lock().insert(receipt, hold)),
                _ => return Ok(was_held.then_some(receipt)),
            }
            Ok(None)
        };
        let results: Vec<_> = stream::iter(due).map(rewrite).buffered(AT_ONCE).collect().await;
        results.into_iter().filter_map(Result::transpose).collect()
    }

    async fn write(&self, loan: Loan, etag: &str, lease: Duration) -> Result<Option<Hold>, BrokerError> {
        let (since, lease, failures) = (Instant::now(), lease.as_millis().to_string(), loan.failures.to_string());
        let (name, metadata) =
            (name_of(loan.receipt), [(LEASE, &*lease), (FAILURES, &failures), (HOLDER, &self.holder)]);
        let etag = self.folder.mark(&name, &metadata, Only::IfUnchanged(etag)).await?;
        Ok(etag.map(|etag| Hold { etag, failures: loan.failures, since }))
    }
}

/// A blob that something else has written is all body.
fn decode(bytes: Bytes) -> Message {
    let Ok(stored) = amqp::Message::decode(bytes.clone()) else { return Message::new(bytes) };
    let metadata = stored.application.iter().filter_map(|(key, value)| Some((key.clone(), text_of(value)?)));
    Message { metadata: metadata.collect(), body: stored.bytes() }
}
