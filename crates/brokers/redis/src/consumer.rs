//! One replica's place in a group.
//!
//! A fetch is usually one blocking read. Every other case has one remedy, [`Streams::take`], which hands back what was
//! read but not accepted and then takes the oldest free entries. It follows a read that was cut short, lost its
//! answer, brought more than the credit or heard the bell, and a sweep that found a lapsed lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::{BrokerError, Consumer, Credit, Delivery, Loan, Message, Receipt};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::entry::{Entry, EntryId, Source};
use crate::publisher::Publisher;
use crate::reader::Reader;
use crate::streams::Streams;

/// How long stopping waits for the server. What is left behind comes back when its lease lapses.
const STOP_GRACE: Duration = Duration::from_secs(1);

pub struct RedisConsumer {
    streams: Streams,
    publisher: Arc<Publisher>,
    trims_finished: bool,
    fetching: Mutex<Fetching>,
    /// Marked as changed when there may be entries to take ahead of new ones.
    freed: watch::Sender<()>,
    closed: AtomicBool,
}

struct Fetching {
    reader: Reader,
    freed: watch::Receiver<()>,
    /// The newest id that was passed to the caller, for each source.
    accepted: [EntryId; 2],
    take_first: bool,
}

impl RedisConsumer {
    pub fn new(streams: Streams, publisher: Arc<Publisher>, trims_finished: bool) -> Arc<Self> {
        let (sender, freed) = watch::channel(());
        let fetching = Fetching { reader: Reader::default(), freed, accepted: Default::default(), take_first: true };
        Arc::new(Self {
            streams,
            publisher,
            trims_finished,
            fetching: Mutex::new(fetching),
            freed: sender,
            closed: AtomicBool::new(false),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    pub async fn sweep(&self, tidy: bool) -> Result<(), BrokerError> {
        if self.streams.sweep(tidy).await? {
            self.freed.send_replace(());
        }
        if self.trims_finished { self.streams.trim_finished().await } else { Ok(()) }
    }
}

impl Fetching {
    async fn take(
        &mut self,
        streams: &Streams,
        count: usize,
        stop: &CancellationToken,
    ) -> Result<Vec<Delivery>, BrokerError> {
        self.take_first = true;
        self.freed.mark_unchanged();
        let taken = tokio::select! {
            biased;
            taken = streams.take(count, self.accepted) => taken?,
            () = async { stop.cancelled().await; sleep(STOP_GRACE).await } => return Ok(Vec::new()),
        };
        self.take_first = taken.more;
        Ok(taken.entries.into_iter().map(|(source, failures, entry)| self.accept(source, failures, entry)).collect())
    }

    async fn read(
        &mut self,
        streams: &Streams,
        count: usize,
        stop: &CancellationToken,
    ) -> Result<Vec<Delivery>, BrokerError> {
        self.take_first = true;
        let asked = Instant::now();
        let answer = tokio::select! {
            biased;
            answer = self.reader.read(streams, count) => answer.map(Some),
            () = stop.cancelled() => Ok(None),
            _ = self.freed.changed() => Ok(None),
        };
        match answer {
            Ok(Some(read)) if read.bell_rang || read.entries.len() > count => {}
            // The answer may have waited out a freeze. The next take finds what is still ours.
            Ok(Some(read)) if !read.entries.is_empty() && asked.elapsed() > streams.leases.own * 2 / 3 => {}
            Ok(Some(read)) => {
                self.take_first = false;
                return Ok(read.entries.into_iter().map(|(source, entry)| self.accept(source, 0, entry)).collect());
            }
            unanswered => {
                self.reader.hang_up().await;
                unanswered?;
            }
        }
        if !stop.is_cancelled() {
            return Ok(Vec::new());
        }
        // No fetch may follow, so hand back now. Should that fail, stopping has still worked.
        Ok(Box::pin(self.take(streams, 0, stop)).await.unwrap_or_default())
    }

    fn accept(&mut self, source: Source, failures: u32, entry: Entry) -> Delivery {
        let newest = &mut self.accepted[source as usize];
        *newest = entry.id.max(*newest);
        Delivery { loan: Loan { receipt: source.receipt(entry.id), failures }, message: entry.message }
    }
}

#[async_trait]
impl Consumer for RedisConsumer {
    fn renew_every(&self) -> Option<Duration> {
        Some(self.streams.leases.own / 3)
    }

    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError> {
        let mut fetching = self.fetching.lock().await;
        let mut deliveries = Vec::new();
        while deliveries.is_empty() && !stop.is_cancelled() {
            deliveries = if fetching.take_first || fetching.freed.has_changed().unwrap_or(false) {
                Box::pin(fetching.take(&self.streams, credit.messages, stop)).await?
            } else {
                fetching.read(&self.streams, credit.messages, stop).await?
            };
        }
        Ok(deliveries)
    }

    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        self.streams.renew(loans).await
    }

    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError> {
        self.streams.finish(receipts, &self.publisher).await
    }

    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        self.streams.hand_back(loans).await?;
        if !self.streams.has_bell() {
            self.freed.send_replace(());
        }
        Ok(())
    }

    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        self.streams.park(receipt, letter).await
    }

    async fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        let leaving = async {
            self.fetching.lock().await.reader.hang_up().await;
            self.streams.leave().await
        };
        if !matches!(timeout(STOP_GRACE, leaving).await, Ok(Ok(()))) {
            tracing::debug!(group = self.streams.group, "could not leave the group; its leases will lapse");
        }
    }
}
