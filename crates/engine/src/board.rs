//! The running calls and the counts that an operator sees, and the operator's hand on them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{AbortHandle, Abortable};
use parking_lot::Mutex;
use pillion_activity::{Pauses, Published, RunningCall, Totals};
use pillion_config::Subscription;
use pillion_core::Metadata;
use pillion_core::envelope::Event;
use slab::Slab;
use tokio::sync::watch;
use tokio::time::Instant;
use uuid::Uuid;

use crate::handler::Call;

const EXCERPT: usize = 160;
const MOST_CALLS_LISTED: usize = 256;
const MOST_TOPICS_LISTED: usize = 1000;

#[derive(Default)]
pub struct Board {
    pub holds: watch::Sender<Holds>,
    /// Each is here for as long as its task runs, which may be long after it was removed.
    desks: Mutex<Vec<Weak<Desk>>>,
    published: Mutex<foldhash::HashMap<String, HashMap<String, u64, foldhash::fast::RandomState>>>,
}

#[derive(Default)]
pub struct Holds {
    pub pauses: Pauses,
    /// Everything waits for the supervisor's word.
    pub all: bool,
}

/// One subscription's part of the board.
pub struct Desk {
    pub subscription: Mutex<Arc<Subscription>>,
    pub retrying: AtomicU64,
    pub retries: AtomicU64,
    pub ended: AtomicU64,
    pub dead_letters: AtomicU64,
    calls: Mutex<Slab<Entry>>,
}

struct Entry {
    id: Uuid,
    envelope: Bytes,
    /// The event's id and the payload's start, read when they are first asked for.
    summary: OnceCell<(Option<String>, String)>,
    attempt: u32,
    messages: usize,
    start: Instant,
    expected: Duration,
    cancel: AbortHandle,
}

/// Takes a call off the board, however it ends.
struct Listed<'a>(&'a Desk, usize);

impl Board {
    pub fn open_desk(&self, subscription: Arc<Subscription>) -> Arc<Desk> {
        let desk = Arc::new(Desk {
            subscription: Mutex::new(subscription),
            retrying: AtomicU64::new(0),
            retries: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            dead_letters: AtomicU64::new(0),
            calls: Mutex::default(),
        });
        let mut desks = self.desks.lock();
        if desks.len() == desks.capacity() {
            desks.retain(|desk| desk.strong_count() > 0);
        }
        desks.push(Arc::downgrade(&desk));
        desk
    }

    pub fn desks(&self) -> Vec<Arc<Desk>> {
        self.desks.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn count_published(&self, pubsub: &str, topic: &str, messages: usize) {
        let mut published = self.published.lock();
        if let Some(count) = published.get_mut(pubsub).and_then(|topics| topics.get_mut(topic)) {
            *count += messages as u64;
        } else if published.get(pubsub).is_none_or(|topics| topics.len() < MOST_TOPICS_LISTED) {
            published.entry(pubsub.into()).or_default().insert(topic.into(), messages as u64);
        }
    }

    pub fn published(&self) -> Vec<Published> {
        let published = self.published.lock();
        let all =
            published.iter().flat_map(|(pubsub, topics)| topics.iter().map(move |(topic, n)| ((pubsub, topic), *n)));
        let listed = |((pubsub, topic), count): ((&String, &String), u64)| Published {
            pubsub: pubsub.clone(),
            topic: topic.clone(),
            count,
        };
        all.collect::<BTreeMap<_, _>>().into_iter().map(listed).collect()
    }
}

impl Desk {
    /// Lists a call while it runs. `None` if an operator cancels it.
    pub async fn show<T>(&self, calls: &[Call<'_>], expected: Duration, call: impl Future<Output = T>) -> Option<T> {
        let (cancel, cancelled) = AbortHandle::new_pair();
        let Call { id, attempt, ref event, .. } = calls[0];
        let (envelope, messages, start) = (event.json().clone(), calls.len(), Instant::now());
        let key = self.calls.lock().insert(Entry {
            id,
            envelope,
            summary: OnceCell::new(),
            attempt,
            messages,
            start,
            expected,
            cancel,
        });
        let _listed = Listed(self, key);
        Abortable::new(call, cancelled).await.ok()
    }

    /// How many calls run, and the oldest of them.
    pub fn calls(&self) -> (u64, Vec<RunningCall>) {
        let calls = self.calls.lock();
        let mut entries: Vec<_> = calls.iter().map(|(_, entry)| entry).collect();
        entries.sort_by_key(|entry| entry.start);
        (calls.len() as u64, entries.into_iter().take(MOST_CALLS_LISTED).map(Entry::describe).collect())
    }

    pub fn overdue(&self) -> usize {
        self.calls.lock().iter().filter(|(_, entry)| entry.start.elapsed() >= entry.expected).count()
    }

    /// `id` is a call's, or its event's.
    pub fn cancel(&self, id: &str) -> Vec<RunningCall> {
        let calls = self.calls.lock();
        let described = calls.iter().map(|(_, entry)| (entry, entry.describe()));
        let named = described.filter(|(_, call)| call.id == id || call.event_id.as_deref() == Some(id));
        named.inspect(|(entry, _)| entry.cancel.abort()).map(|(_, call)| call).collect()
    }

    pub fn totals(&self) -> Totals {
        let read = |count: &AtomicU64| count.load(Ordering::Relaxed);
        Totals { ended: read(&self.ended), retries: read(&self.retries), dead_letters: read(&self.dead_letters) }
    }
}

impl Entry {
    fn describe(&self) -> RunningCall {
        let age = self.start.elapsed();
        let (event_id, excerpt) = self.summary.get_or_init(|| summarise(&self.envelope).unwrap_or_default()).clone();
        RunningCall {
            // Short enough to type, and still unique among the calls of a fleet.
            id: self.id.simple().to_string()[..12].into(),
            event_id,
            excerpt,
            attempt: self.attempt,
            messages: self.messages,
            age_seconds: age.as_millis() as f64 / 1000.0,
            overdue: age >= self.expected,
        }
    }
}

fn summarise(envelope: &Bytes) -> Option<(Option<String>, String)> {
    let event = Event::parse(envelope).ok()?;
    let payload = event.payload(&Metadata::new()).unwrap_or_default();
    let start = payload[..payload.len().min(EXCERPT)].utf8_chunks().next().map_or("", |text| text.valid());
    Some((event.text("id").map(Into::into), start.into()))
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().remove(self.1);
    }
}
