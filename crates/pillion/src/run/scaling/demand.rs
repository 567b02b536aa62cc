//! How much work a scaled app has, by the subscriptions in its files and those that its replicas have stated.

use std::sync::Arc;
use std::time::Duration;

use pillion_activity::{Activity, Pauses, Stated};
use pillion_config::{Origin, RunApp};
use pillion_core::BrokerError;
use pillion_ops::{Known, Project, Selection, Signal, Tracked};
use tokio::time::Instant;

use crate::drivers;
use crate::run::Plan;
use crate::run::introduce::MORE_STREAMS_WITHIN;

const FIRST_STREAM_WITHIN: Duration = Duration::from_secs(30);

pub struct Demand {
    app_id: String,
    files: Tracked,
    /// Those in its code. `None` until a replica has told.
    pub learnt: Option<Vec<Stated>>,
    /// An app without a port cannot be asked, so until then it is watched for its streams.
    streams_due: Option<Instant>,
    current: Option<Current>,
}

struct Current {
    project: Arc<Project>,
    pauses: Pauses,
    /// `None` while every subscription is paused.
    signal: Option<Signal>,
    /// The last count, which stands until the broker may be asked again.
    reading: Option<(Instant, Result<u64, BrokerError>)>,
}

impl Demand {
    pub fn new(plan: &Plan, app: &RunApp) -> Self {
        let files = Tracked::new(plan.inputs(), Some(app.app_id.clone()), drivers::loader);
        let streams_due = app.app_port.is_none().then(|| Instant::now() + FIRST_STREAM_WITHIN);
        Self { app_id: app.app_id.clone(), files, learnt: None, streams_due, current: None }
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
            self.learnt = Some(learnt);
        }
    }

    /// Takes in what has changed in the files, in the app's code and in what is paused.
    pub async fn refresh(&mut self, pauses: Pauses) {
        let Some(learnt) = &self.learnt else { return };
        let project = self.files.project(&Known::from([(self.app_id.clone(), learnt.clone())])).await;
        if self.current.as_ref().is_some_and(|it| Arc::ptr_eq(&it.project, &project) && it.pauses == pauses) {
            return;
        }
        let (mut targets, _) = project.known(&Selection::default());
        let has_any = !targets.is_empty();
        targets.retain(|target| !pauses.cover(&self.app_id, &target.name.pubsub, &target.name.topic));
        let signal = (!has_any || !targets.is_empty()).then(|| Signal::of(targets));
        self.current = Some(Current { project, pauses, signal, reading: None });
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
