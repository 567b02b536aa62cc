//! Whether the app can take calls, and why not.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

pub struct Presence {
    /// Its port has accepted the latest connection.
    pub reachable: watch::Sender<bool>,
    pub healthy: watch::Sender<bool>,
    /// It has been asked for its own subscriptions, which replace those in files.
    asked: AtomicBool,
    present: watch::Sender<bool>,
}

impl Presence {
    pub fn new(healthy: bool) -> Self {
        Self {
            reachable: watch::Sender::new(false),
            healthy: watch::Sender::new(healthy),
            asked: AtomicBool::new(false),
            present: watch::Sender::new(false),
        }
    }

    pub fn watch(&self) -> watch::Receiver<bool> {
        self.present.subscribe()
    }

    pub fn set_reachable(&self, reachable: bool) {
        set(&self.reachable, reachable);
        self.update();
    }

    /// Says whether that is news.
    pub fn set_healthy(&self, healthy: bool) -> bool {
        let changed = set(&self.healthy, healthy);
        self.update();
        changed
    }

    pub fn set_asked(&self) {
        self.asked.store(true, Ordering::Relaxed);
        self.update();
    }

    fn update(&self) {
        set(&self.present, *self.reachable.borrow() && *self.healthy.borrow() && self.asked.load(Ordering::Relaxed));
    }
}

fn set(flag: &watch::Sender<bool>, value: bool) -> bool {
    flag.send_if_modified(|flag| std::mem::replace(flag, value) != value)
}

pub async fn until(flag: &watch::Sender<bool>, wanted: bool) {
    drop(flag.subscribe().wait_for(|flag| *flag == wanted).await);
}
