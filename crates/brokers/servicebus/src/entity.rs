//! One address that messages are received from: its links, its management node, and how long its locks last.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use pillion_azure::amqp::{Client, Fault, Message, Receiver, Source, Value};

/// A lock that looks shorter than this says more about our clock than about the lock.
const SHORTEST_CREDIBLE_LOCK: Duration = Duration::from_secs(3);

pub struct Entity {
    pub client: Client,
    pub address: String,
    /// By the admin API, which is free of our clock's error but may be out of date or out of reach.
    described_lock: Duration,
    /// By the last lock that we were given.
    observed_lock: Mutex<Duration>,
}

impl Entity {
    pub fn new(client: &Client, address: String, lock: Option<Duration>) -> Arc<Self> {
        let (described_lock, observed_lock) = (lock.unwrap_or(Duration::MAX), Mutex::new(Duration::MAX));
        Arc::new(Self { client: client.clone(), address, described_lock, observed_lock })
    }

    pub fn note_lock(&self, until: SystemTime) {
        let left = until.duration_since(SystemTime::now()).unwrap_or_default();
        *self.observed_lock.lock() = left.max(SHORTEST_CREDIBLE_LOCK);
    }

    /// Two renewals in a row may fail before a lock is lost.
    pub fn renewal_period(&self, longest: Duration) -> Duration {
        (self.described_lock.min(*self.observed_lock.lock()) / 3).min(longest)
    }

    pub fn source(&self) -> Source {
        Source { address: self.address.clone(), locks: true, ..Source::default() }
    }

    /// Naming the link keeps Azure from closing it as idle during a long call.
    pub async fn ask(
        &self,
        operation: &str,
        link: Option<&Receiver>,
        fields: impl IntoIterator<Item = (&'static str, Value)>,
    ) -> Result<Message, Fault> {
        let mut properties = vec![("operation", format!("com.microsoft:{operation}").into())];
        properties
            .extend(link.filter(|link| link.is_open()).map(|link| ("associated-link-name", link.name.as_str().into())));
        let body = Value::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect());
        let node = format!("{}/$management", self.address);
        self.client.request(&node, &node, Message::request(properties, body)).await
    }
}
