//! One signal for each question. It follows the files, and asks its brokers no more often than they allow.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pillion_config::printable;
use pillion_ops::{Followed, Known, Selection, Signal};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::question::Question;
use crate::apps::{Apps, EXPORT};

const MOST_GAUGES: usize = 1024;
/// A gauge holds connections, and is dropped once nobody has asked for this long.
const IDLE: Duration = Duration::from_secs(600);
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_AT_FILES: Duration = Duration::from_secs(1);
/// While counting fails the files are read again this often, as a vault may have a new secret.
const START_OVER: Duration = Duration::from_secs(30);
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Gauges {
    apps: Arc<Apps>,
    open: parking_lot::Mutex<HashMap<Question, Slot>>,
}

struct Slot {
    asked_at: Instant,
    gauge: Arc<Mutex<Gauge>>,
}

#[derive(Clone)]
pub(super) struct Reading {
    pub value: Result<u64, String>,
    /// Until then, asking again gives this reading.
    pub good_until: Instant,
}

#[derive(Default)]
struct Gauge {
    files: Option<Files>,
    signal: Option<Signal>,
    /// What is wrong with the files. It may hide work, so there is no zero while it lasts.
    flaw: Option<String>,
    last: Option<Reading>,
}

struct Files {
    subscriptions: Followed,
    read_at: Instant,
    looked_at: Instant,
}

impl Gauges {
    pub fn new(apps: Apps) -> Self {
        Self { apps: Arc::new(apps), open: Default::default() }
    }

    pub async fn read(&self, question: &Question) -> Reading {
        let failure = |cause: String| Reading { value: Err(cause), good_until: Instant::now() + LOOK_AT_FILES };
        let Some(gauge) = self.gauge(question) else {
            return failure(format!("the scaler has its limit of {MOST_GAUGES} different triggers"));
        };
        let (mut gauge, apps, question) = (gauge.lock_owned().await, self.apps.clone(), question.clone());
        // A task of its own, or a first count that outlasts the caller's timeout would never end.
        let reading = tokio::spawn(async move { gauge.read(&apps, &question).await });
        reading.await.unwrap_or_else(|error| failure(error.to_string()))
    }

    fn gauge(&self, question: &Question) -> Option<Arc<Mutex<Gauge>>> {
        let (mut open, now) = (self.open.lock(), Instant::now());
        // A question about nothing must not keep a real one out.
        let is_crowded = open.len() >= MOST_GAUGES;
        let is_void = |slot: &Slot| slot.gauge.try_lock().is_ok_and(|gauge| gauge.signal.is_none());
        open.retain(|_, slot| now - slot.asked_at < IDLE && !(is_crowded && is_void(slot)));
        if open.len() >= MOST_GAUGES && !open.contains_key(question) {
            return None;
        }
        let slot = open.entry(question.clone()).or_insert_with(|| Slot { asked_at: now, gauge: Arc::default() });
        slot.asked_at = now;
        Some(slot.gauge.clone())
    }
}

impl Gauge {
    async fn read(&mut self, apps: &Apps, question: &Question) -> Reading {
        self.follow_files(apps, question).await;
        if let Some(last) = self.last.as_ref().filter(|last| Instant::now() < last.good_until) {
            return last.clone();
        }
        let value = match (&self.signal, &self.flaw) {
            (None, flaw) => Err(flaw.clone().unwrap_or_default()),
            (Some(signal), flaw) => match timeout(PATIENCE, signal.read(question.per_replica.into())).await {
                Ok(Ok(0)) => flaw.clone().map_or(Ok(0), Err),
                Ok(counted) => counted.map_err(|error| error.cause),
                Err(_) => Err(format!("the broker gave no count within {} s", PATIENCE.as_secs())),
            },
        };
        let (app, earlier) = (&question.app_id, self.last.as_ref().and_then(|last| last.value.as_ref().err()));
        match value.as_ref().err() {
            Some(cause) if earlier != Some(cause) => tracing::error!("no signal for app {app:?}: {}", printable(cause)),
            None if earlier.is_some() => tracing::info!("app {app:?} has a signal again"),
            _ => {}
        }
        let period = self.signal.as_ref().map_or(LOOK_AT_FILES, Signal::period).max(SHORTEST_PERIOD);
        self.last.insert(Reading { value, good_until: Instant::now() + period }).clone()
    }

    /// Only what the files state is counted, since a first count creates the subscription and any caller may ask.
    async fn follow_files(&mut self, apps: &Apps, question: &Question) {
        let now = Instant::now();
        let files = match &mut self.files {
            Some(files) if now - files.looked_at < LOOK_AT_FILES => return,
            Some(files) => files,
            None => match Files::of(apps, question) {
                Ok(files) => self.files.insert(files),
                Err(cause) => return self.flaw = Some(cause),
            },
        };
        files.looked_at = now;
        if self.last.as_ref().is_some_and(|last| last.value.is_err()) && now - files.read_at >= START_OVER {
            files.subscriptions.start_over();
        }
        if !files.subscriptions.refresh(&Known::new()).await {
            return;
        }
        files.read_at = now;
        let mut targets = files.subscriptions.targets().to_vec();
        if targets.iter().any(|target| target.why_out_of_reach().is_none()) {
            targets.retain(|target| target.why_out_of_reach().is_none());
        }
        let unknown = targets.is_empty().then(|| no_subscription(question));
        self.flaw = files.subscriptions.flaw().map(str::to_owned).or(unknown);
        self.signal = (!targets.is_empty()).then(|| Signal::of(targets));
        self.last.iter_mut().for_each(|last| last.good_until = now);
    }
}

impl Files {
    fn of(apps: &Apps, Question { app_id, pubsub, topic, .. }: &Question) -> Result<Self, String> {
        let selection = Selection { pubsub: pubsub.clone(), topic: topic.clone(), ..Selection::default() };
        let now = Instant::now();
        Ok(Self { subscriptions: Followed::new(apps.tracked(app_id)?, selection), read_at: now, looked_at: now })
    }
}

fn no_subscription(Question { app_id, pubsub, topic, .. }: &Question) -> String {
    let to = topic.as_ref().map(|topic| format!(" to topic {topic:?}")).unwrap_or_default();
    let on = pubsub.as_ref().map(|name| format!(" on {name:?}")).unwrap_or_default();
    format!("the files have no subscription of app {app_id:?}{to}{on}; {EXPORT}")
}
