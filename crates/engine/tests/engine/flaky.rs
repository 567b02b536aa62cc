//! The in-memory broker with leases, and with the faults that a test asks for.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use pillion_core::*;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub const LEASE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Faults {
    pub publish_error: Option<BrokerError>,
    pub publish_hangs: bool,
    /// Only the publish with this number hangs, from 1.
    pub hanging_publish: Option<u32>,
    pub publishes: u32,
    pub park_fails: bool,
    pub finish_fails: bool,
    pub renew_fails: bool,
    pub leases_lost: bool,
    pub dissolved: u32,
    /// The requests to the claim store that hang, by their numbers from 0.
    pub hanging_claims: Vec<usize>,
    /// When each request to the claim store was made.
    pub claims: Vec<Instant>,
    /// So many acknowledgements go missing, and their messages come again.
    pub finishes_missed: u32,
    /// The longest that a message in hand has gone without a renewal.
    pub longest_unrenewed: Duration,
    pub renewed: Option<Instant>,
}

thread_local! {
    /// Each test has a thread of its own.
    pub static FAULTS: Arc<Mutex<Faults>> = Arc::default();
}

pub static DESCRIPTOR: Descriptor = Descriptor {
    scaling: None,
    types: &["pubsub.flaky"],
    options: &[],
    capabilities: &[],
    open: |options| {
        let inner = (pillion_memory::DESCRIPTOR.open)(options)?;
        let handler_limit = HandlerLimit { calls: HandlerLimit::UNLIMITED, shared: false, written: false };
        let profile = Profile { handler_limit, bulk_limit: None, ..inner.profile().clone() };
        Ok(Arc::new(Flaky { inner, profile, faults: FAULTS.with(Arc::clone) }))
    },
};

struct Flaky<T> {
    inner: T,
    profile: Profile,
    faults: Arc<Mutex<Faults>>,
}

#[async_trait]
impl Broker for Flaky<Arc<dyn Broker>> {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn entities(&self, group: &Group) -> String {
        self.inner.entities(group)
    }

    fn ledger(&self) -> Option<Arc<dyn Ledger>> {
        let has_one = !self.faults.lock().hanging_claims.is_empty();
        has_one.then(|| Arc::new(Flaky { inner: (), profile: self.profile.clone(), faults: self.faults.clone() }) as _)
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        self.inner.ping().await
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        let hangs = {
            let mut faults = self.faults.lock();
            faults.publishes += 1;
            faults.publish_hangs || faults.hanging_publish == Some(faults.publishes)
        };
        if hangs {
            std::future::pending::<()>().await;
        }
        self.faults.lock().publish_error.clone().map_or(Ok(()), Err)?;
        self.inner.publish(topic, message).await
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        self.inner.provision(group).await
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        let inner = self.inner.consume(group, queue).await?;
        Ok(Arc::new(Flaky { inner, profile: self.profile.clone(), faults: self.faults.clone() }))
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        self.inner.replay(group, message).await
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        self.inner.backlog(group, queue).await
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        self.inner.peek(group, queue, after, limit).await
    }
}

#[async_trait]
impl Consumer for Flaky<Arc<dyn Consumer>> {
    fn renew_every(&self) -> Option<Duration> {
        Some(LEASE / 3)
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        let deliveries = self.inner.fetch(credit, stop).await?;
        if !deliveries.is_empty() {
            self.faults.lock().renewed.get_or_insert_with(Instant::now);
        }
        Ok(deliveries)
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        let mut faults = self.faults.lock();
        if faults.renew_fails {
            return Err(BrokerError::unavailable("no route"));
        }
        let since = faults.renewed.replace(Instant::now()).expect("a fetch comes first");
        faults.longest_unrenewed = faults.longest_unrenewed.max(since.elapsed());
        Ok(loans.iter().map(|loan| loan.receipt).filter(|_| faults.leases_lost).collect())
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        if self.faults.lock().finish_fails {
            return Err(BrokerError::denied("no right to delete"));
        }
        let missed = self.faults.lock().finishes_missed.checked_sub(1);
        let Some(left) = missed else { return self.inner.finish(receipts).await };
        self.faults.lock().finishes_missed = left;
        self.inner.hand_back(&Vec::from_iter(receipts.iter().map(|&receipt| Loan { receipt, failures: 0 }))).await
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        self.inner.hand_back(loans).await
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        if self.faults.lock().park_fails {
            return Err(BrokerError::denied("no right to the side queue"));
        }
        self.inner.park(receipt, letter).await
    }

    async fn close(&self) {
        self.inner.close().await;
    }

    async fn dissolve(&self) {
        self.faults.lock().dissolved += 1;
    }
}

impl Flaky<()> {
    async fn answer<T>(&self, answer: T) -> Result<T, BrokerError> {
        let hangs = {
            let mut faults = self.faults.lock();
            faults.claims.push(Instant::now());
            faults.hanging_claims.contains(&(faults.claims.len() - 1))
        };
        if hangs { std::future::pending().await } else { Ok(answer) }
    }
}

#[async_trait]
impl ClaimStore for Flaky<()> {
    async fn acquire(&self, _: &str, _: &str, _: Duration) -> Result<Acquired, BrokerError> {
        self.answer(Acquired::Ours).await
    }

    async fn finish(&self, _: &str, _: &str, _: Duration) -> Result<(), BrokerError> {
        self.answer(()).await
    }

    async fn release(&self, _: &str, _: &str) -> Result<(), BrokerError> {
        self.answer(()).await
    }
}

#[async_trait]
impl Ledger for Flaky<()> {
    async fn book(&self, _: &str, _: &str, _: Duration, _: bool) -> Result<Duration, BrokerError> {
        self.answer(Duration::ZERO).await
    }
}
