//! What is wrong now, for `status` and the metadata API. Raising a problem also logs it, so the two cannot disagree.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pillion_activity::Problem;
use tokio::time::Instant;

/// Past this many, a problem is only logged.
const MOST: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    AppAbsent,
    AppUnhealthy,
    Discovery,
    UnusableSubscription,
    BrokerAbsent,
    Consuming,
    NoHandler,
    PublishFailed,
    Unreceived,
}

impl Trouble {
    /// How long it is shown if it is neither raised again nor seen to be over.
    fn lasts(self) -> Option<Duration> {
        match self {
            Self::AppAbsent | Self::AppUnhealthy | Self::Discovery | Self::UnusableSubscription => None,
            // These are tried again within seconds. A fetch that works says nothing until a message comes.
            Self::BrokerAbsent | Self::Consuming => Some(Duration::from_secs(20)),
            Self::PublishFailed => Some(Duration::from_mins(1)),
            Self::NoHandler | Self::Unreceived => Some(Duration::from_hours(1)),
        }
    }

    fn with(self, cause: &str) -> Problem {
        let mut kind = format!("{self:?}");
        kind[..1].make_ascii_lowercase();
        Problem { kind, severity: if self.is_error() { "error" } else { "warning" }.into(), cause: cause.into() }
    }

    fn is_error(self) -> bool {
        !matches!(self, Self::AppAbsent | Self::AppUnhealthy | Self::Unreceived)
    }
}

/// A problem is named by its kind and its subject, such as a component and a topic.
#[derive(Default)]
pub struct Problems {
    /// Spares each message the lock.
    any: AtomicBool,
    current: Mutex<BTreeMap<Key, (String, Instant)>>,
}

type Key = (Trouble, Vec<String>);

impl Problems {
    pub fn raise(&self, trouble: Trouble, subject: &[&str], cause: impl Display) {
        if trouble.is_error() {
            tracing::error!("{cause}")
        } else {
            tracing::warn!("{cause}")
        }
        let key = (trouble, subject.iter().map(|&name| name.to_owned()).collect());
        let mut current = self.current.lock();
        if current.len() < MOST || current.contains_key(&key) {
            current.insert(key, (cause.to_string(), Instant::now()));
        }
        self.any.store(true, Ordering::Relaxed);
    }

    pub fn clear(&self, trouble: Trouble, subject: &[&str]) {
        if self.any.load(Ordering::Relaxed) {
            self.retain(|kind, names, _| kind != trouble || names != subject);
        }
    }

    /// Forgets what was wrong with a subscription that has changed or gone.
    pub(crate) fn clear_subscription(&self, subject: &[String; 2]) {
        self.retain(|kind, names, _| {
            !matches!(kind, Trouble::Consuming | Trouble::NoHandler) || !names.starts_with(subject)
        });
    }

    pub fn list(&self) -> Vec<Problem> {
        self.retain(|trouble, _, raised| trouble.lasts().is_none_or(|period| raised.elapsed() < period));
        self.current.lock().iter().map(|((trouble, _), (cause, _))| trouble.with(cause)).collect()
    }

    fn retain(&self, keep: impl Fn(Trouble, &[String], Instant) -> bool) {
        let mut current = self.current.lock();
        current.retain(|(trouble, names), (_, raised)| keep(*trouble, names, *raised));
        self.any.store(!current.is_empty(), Ordering::Relaxed);
    }
}
