//! How much work a scaled app has, by the subscriptions in its files and those that its replicas have stated.

use std::time::Duration;

use pillion_activity::{Activity, Pauses, Stated};
use pillion_config::{Origin, RunApp};
use pillion_core::BrokerError;
use pillion_ops::{Followed, Known, Name, Selection, Signal, Target, Tracked};
use tokio::time::Instant;

use crate::drivers;
use crate::run::Plan;
use crate::run::introduce::MORE_STREAMS_WITHIN;

const FIRST_STREAM_WITHIN: Duration = Duration::from_secs(30);

pub struct Demand {
    app_id: String,
    subscriptions: Followed,
    /// Those in its code. `None` until a replica has told.
    pub learnt: Option<Vec<Stated>>,
    /// An app without a port cannot be asked, so until then it is watched for its streams.
    streams_due: Option<Instant>,
    /// A replica has told since the last refresh.
    was_told: bool,
    /// Exported subscriptions that a replica has turned out not to have. No replica would take their work.
    dropped: Vec<Name>,
    current: Option<Current>,
}

struct Current {
    counted: Vec<Name>,
    /// `None` while every subscription is paused or dropped.
    signal: Option<Signal>,
    /// The last count, which stands until the broker may be asked again.
    reading: Option<(Instant, Result<u64, BrokerError>)>,
}

impl Demand {
    pub fn new(plan: &Plan, app: &RunApp) -> Self {
        let files = Tracked::new(plan.inputs(), Some(app.app_id.clone()), drivers::loader);
        let streams_due = app.app_port.is_none().then(|| Instant::now() + FIRST_STREAM_WITHIN);
        Self {
            app_id: app.app_id.clone(),
            subscriptions: Followed::new(files, Selection::default()),
            learnt: None,
            streams_due,
            was_told: false,
            dropped: Vec::new(),
            current: None,
        }
    }

    /// A stream is remembered once seen: a replica that has just started has not opened it yet.
    pub fn learn(&mut self, activity: &Activity) {
        if activity.subscriptions.iter().any(|it| it.stated.origin == Origin::Streaming) {
            self.streams_due = self.streams_due.min(Some(Instant::now() + MORE_STREAMS_WITHIN));
        }
        if activity.subscribed && !activity.draining && self.streams_due.is_none_or(|due| due <= Instant::now()) {
            let stated = activity.subscriptions.iter().map(|it| it.stated.clone());
            let streams = self.learnt.take().into_iter().flatten().filter(|it| it.origin == Origin::Streaming);
            let mut learnt: Vec<_> = stated.filter(|it| it.origin != Origin::Declarative).chain(streams).collect();
            learnt.sort_by(|a, b| (&a.pubsub, &a.topic).cmp(&(&b.pubsub, &b.topic)));
            learnt.dedup_by(|a, b| (&a.pubsub, &a.topic) == (&b.pubsub, &b.topic));
            (self.learnt, self.was_told) = (Some(learnt), true);
        }
    }

    /// Takes in what has changed in the files, in the app's code and in what is paused.
    pub async fn refresh(&mut self, pauses: Pauses) {
        let Some(learnt) = &self.learnt else { return };
        let is_new = self.subscriptions.refresh(&Known::from([(self.app_id.clone(), learnt.clone())])).await;
        let all = self.subscriptions.targets();
        // Changed files may describe code that has not run yet, so all of them may wake a replica again.
        if std::mem::take(&mut self.was_told) {
            self.dropped = all.iter().filter(|it| it.is_only_exported()).map(|it| it.name.clone()).collect();
        } else if is_new {
            self.dropped.clear();
        }
        let is_paused = |name: &Name| pauses.cover(&self.app_id, &name.pubsub, &name.topic);
        let is_dropped = |it: &Target| it.is_only_exported() && self.dropped.contains(&it.name);
        let targets = all.iter().filter(|it| !is_dropped(it) && !is_paused(&it.name));
        let counted = Vec::from_iter(targets.clone().map(|it| it.name.clone()));
        if is_new || self.current.as_ref().is_none_or(|current| current.counted != counted) {
            let signal = (all.is_empty() || !counted.is_empty()).then(|| Signal::of(targets.cloned().collect()));
            self.current = Some(Current { counted, signal, reading: None });
        }
    }

    pub fn flaw(&self) -> Option<&str> {
        self.subscriptions.flaw()
    }

    pub fn period(&self) -> Option<Duration> {
        Some(self.current.as_ref()?.signal.as_ref()?.period())
    }

    /// `None` until the app's subscriptions are known.
    pub async fn read(&mut self, per_replica: u32, must_be_new: bool) -> Option<Result<u64, BrokerError>> {
        let Current { signal, reading, .. } = self.current.as_mut()?;
        let Some(signal) = signal else { return Some(Ok(0)) };
        if must_be_new || reading.as_ref().is_none_or(|(asked, _)| asked.elapsed() >= signal.period()) {
            *reading = Some((Instant::now(), signal.read(per_replica.into()).await));
        }
        reading.as_ref().map(|(_, count)| count.clone())
    }

    /// The next [`Self::refresh`] makes a new signal, which provisions at once.
    pub fn start_over(&mut self) {
        self.current = None;
    }
}
