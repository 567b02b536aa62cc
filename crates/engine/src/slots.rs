//! Handler slots: the limits on calls at once. Those who wait for one are served in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// One limit. It outlives a reload, so that calls begun before still count against it.
pub struct Limit {
    permits: Arc<Semaphore>,
    size: AtomicUsize,
}

impl Limit {
    /// More calls than a process could have connections for.
    const LARGEST: usize = 1 << 20;

    pub fn new(size: usize) -> Arc<Self> {
        let limit = Self { permits: Arc::new(Semaphore::new(0)), size: AtomicUsize::new(0) };
        limit.resize(size);
        Arc::new(limit)
    }

    pub fn resize(&self, size: usize) {
        let size = size.clamp(1, Self::LARGEST);
        let before = self.size.swap(size, Ordering::Relaxed);
        self.permits.add_permits(size.saturating_sub(before));
        let surplus = before.saturating_sub(size);
        let in_use = surplus - self.permits.forget_permits(surplus);
        if in_use > 0 {
            let returned = self.permits.clone().acquire_many_owned(in_use as u32);
            tokio::spawn(async { returned.await.map(OwnedSemaphorePermit::forget) });
        }
    }
}

/// The limits that a subscription's calls must all fit: its own, its component's and the app's.
/// They are always taken in that order, so no two subscriptions wait for each other.
#[derive(Clone)]
pub struct Slots(pub [Option<Arc<Limit>>; 3]);

/// Room for one call, until dropped.
#[derive(Default)]
pub struct Slot([Option<OwnedSemaphorePermit>; 3]);

impl Slots {
    pub fn free(&self) -> usize {
        self.0.iter().flatten().map(|limit| limit.permits.available_permits()).min().unwrap_or(Limit::LARGEST)
    }

    pub fn try_take(&self) -> Option<Slot> {
        let mut slot = Slot::default();
        for (permit, limit) in slot.0.iter_mut().zip(self.0.iter().flatten()) {
            *permit = Some(limit.permits.clone().try_acquire_owned().ok()?);
        }
        Some(slot)
    }

    pub async fn take(self) -> Slot {
        let mut slot = Slot::default();
        for (index, limit) in self.0.iter().enumerate() {
            if let Some(limit) = limit {
                slot.0[index] = limit.permits.clone().acquire_owned().await.ok();
            }
        }
        slot
    }
}
