//! What a consumer does with its partitions: lend messages, and note how each ended.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use pillion_core::{BrokerError, Delivery, Lanes, Loan, Receipt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::ledger::Ledger;
use crate::partition::{Partition, Tenure};
use crate::{Checkpoint, Place, Record};

/// Records that the driver has read ahead. It calls [`Holdings::wake`] when more arrive.
pub trait Source {
    /// The partition's next record, without waiting.
    fn next(&self, partition: u32) -> Option<Record>;
}

pub struct Holdings {
    ledger: Mutex<Ledger>,
    /// A fetch may find something.
    lendable: Notify,
    /// A fetch has begun since [`Self::is_in_use`] was last asked.
    fetched: AtomicBool,
    /// Held by the fetch that is running.
    fetching: tokio::sync::Mutex<()>,
    /// There is something to store.
    pub(crate) changed: Notify,
    /// Something was stored.
    pub(crate) saved: Notify,
    /// Why the latest try at storing failed.
    pub(crate) trouble: Mutex<Option<BrokerError>>,
}

impl Holdings {
    pub fn new(lanes: Lanes) -> Self {
        let [lendable, changed, saved] = [(); 3].map(|()| Notify::new());
        Self {
            ledger: Mutex::new(Ledger::new(lanes)),
            lendable,
            fetched: AtomicBool::new(true),
            fetching: Default::default(),
            changed,
            saved,
            trouble: Mutex::default(),
        }
    }

    /// Reads no partition further than `window` offsets past its position.
    pub fn with_window(self, window: u64) -> Self {
        self.ledger().window = window;
        self
    }

    /// The partitions are sure to be ours until then. Past it, as after a freeze, nothing is lent or started: what was
    /// read ahead may have been done by another replica.
    pub fn sure_until(&self, time: Instant) {
        self.ledger().sure_until = Some(time);
        self.wake();
    }

    pub fn is_in_doubt(&self) -> bool {
        self.ledger().is_in_doubt(Instant::now())
    }

    pub fn wake(&self) {
        self.lendable.notify_one();
    }

    pub async fn fetch(&self, most: usize, source: &impl Source, stop: &CancellationToken) -> Vec<Delivery> {
        let _fetching = self.fetching.try_lock();
        self.fetched.store(true, Ordering::Relaxed);
        loop {
            let lent = self.ledger().lend(most, source);
            if !lent.is_empty() || stop.run_until_cancelled(self.lendable.notified()).await.is_none() {
                return lent;
            }
        }
    }

    /// Whether the engine holds messages or has asked for any since the last call. If it does neither for
    /// long, as when its app is down, other replicas should have the partitions.
    pub fn is_in_use(&self) -> bool {
        self.fetched.swap(false, Ordering::Relaxed)
            || self.fetching.try_lock().is_err()
            || self.ledger().partitions.values().flat_map(Partition::places).any(|(_, state)| state.is_with_engine())
    }

    pub fn call_starts(&self, receipt: Receipt, call: Receipt) -> bool {
        let starts = self.ledger().start(receipt.into(), call.into());
        if !starts {
            self.wake();
        }
        starts
    }

    pub fn call_failed(&self, loan: Loan) {
        self.with(loan.receipt, |partition, place| partition.rest(place, loan.failures));
        self.changed.notify_one();
    }

    pub fn call_succeeded(&self, receipt: Receipt) {
        self.ledger().finish(receipt.into());
        self.wake();
    }

    pub fn hand_back(&self, loans: &[Loan]) {
        for loan in loans {
            self.with(loan.receipt, |partition, place| partition.take_back(place, loan.failures));
        }
        self.changed.notify_one();
        self.wake();
    }

    /// Returns once the partitions' next owners would know.
    pub async fn finish(&self, receipts: &[Receipt], patience: Duration) -> Result<(), BrokerError> {
        let ticket = {
            let mut ledger = self.ledger();
            receipts.iter().for_each(|&receipt| ledger.finish(receipt.into()));
            ledger.tickets
        };
        self.changed.notify_one();
        self.wake();
        let saving = async {
            loop {
                let saved = self.saved.notified();
                if self.ledger().is_saved(ticket) {
                    return;
                }
                saved.await;
            }
        };
        let late = || BrokerError::unavailable("the broker has not stored the group's position yet");
        timeout(patience, saving).await.map_err(|_| self.trouble.lock().clone().unwrap_or_else(late))
    }

    pub fn is_finished(&self, receipt: Receipt) -> bool {
        self.ledger().is_finished(receipt.into())
    }

    /// The running messages that another replica has been given since the last call.
    pub fn take_lost(&self) -> Vec<Receipt> {
        std::mem::take(&mut self.ledger().lost).into_iter().map(Receipt::from).collect()
    }

    /// Passes over offsets that hold no record. `positions` says how far the source has come, and runs
    /// while nothing is read.
    pub fn skip_holes(&self, positions: impl FnOnce() -> Vec<(u32, u64)>) {
        let mut ledger = self.ledger();
        for (id, position) in positions() {
            if let Some(partition) = ledger.partitions.get_mut(&id).filter(|it| it.tenure == Tenure::Ours) {
                partition.skip_to(position);
            }
        }
    }

    /// Checkpoints that could not be stored, as their partitions were no longer ours.
    pub fn unstored(&self) -> Vec<(u32, Checkpoint)> {
        self.ledger().changes(|tenure| tenure == Tenure::Gone)
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock()
    }

    fn with<T>(&self, receipt: Receipt, act: impl FnOnce(&mut Partition, Place) -> T) -> Option<T> {
        let place = Place::from(receipt);
        self.ledger().partitions.get_mut(&place.partition).map(|partition| act(partition, place))
    }
}
