//! The running sidecars that a command can reach: those that it is told of, and those under `pillion run`.

mod runs;
mod sidecar;

use std::collections::BTreeSet;

use futures_util::future::join_all;
use pillion_activity::{Activity, Pauses, RunningCall, Scope};
use pillion_config::listed;
use serde::Serialize;

pub use runs::{RunFolder, RunRecord, RunningApp, Runs};
pub use sidecar::{Sidecar, SidecarError};

use crate::{Known, Name};

const NO_SIDECAR: &str = "no sidecar is named, and no `pillion run` is at work in this folder; \
                          name one with --sidecar URL, or the run with -f dapr.yaml";

#[derive(Clone, Debug)]
pub struct Fleet {
    pub named: Vec<Sidecar>,
    pub runs: Runs,
}

/// What the fleet said of itself at one moment.
#[derive(Default)]
pub struct Survey {
    pub sidecars: Vec<(Sidecar, Activity)>,
    /// The apps of the runs, each with what is paused in its run.
    pub apps: Vec<(RunningApp, Pauses)>,
    /// One for each sidecar that should have answered.
    pub errors: Vec<String>,
}

/// What came of asking every sidecar for something.
#[derive(Debug, Serialize)]
pub struct Done<T> {
    pub done: Vec<T>,
    pub errors: Vec<String>,
}

impl Fleet {
    pub async fn survey(&self, with_backlog: bool) -> Survey {
        let runs = self.runs.find();
        let Done { done: sidecars, errors } =
            self.ask_all(&runs, async |sidecar| sidecar.activity(with_backlog).await).await;
        let with_pauses =
            |(folder, record): (RunFolder, RunRecord)| record.apps.into_iter().zip(std::iter::repeat(folder.pauses()));
        Survey { sidecars, apps: runs.into_iter().flat_map(with_pauses).collect(), errors }
    }

    /// Returns the subscriptions that the scope covers. Under `pillion run` it also holds for replicas to come.
    pub async fn set_paused(&self, scope: Scope, paused: bool) -> Done<Name> {
        let survey = self.survey(false).await;
        let names = survey.names();
        let covered = names.iter().filter(|name| scope.covers(&name.app_id, &name.pubsub, &name.topic));
        let covered: Vec<_> = covered.cloned().collect();
        if covered.is_empty() {
            let known: Vec<_> = names.iter().map(Name::to_string).collect();
            let cause =
                format!("no running subscription fits (there are: {})", listed(known.iter().map(String::as_str)));
            return Done::nothing(survey, cause);
        }
        // A sidecar that is not yet in the record, or not yet listening, will read the file.
        let written = self.runs.find().into_iter().map(|(folder, _)| folder.set_paused(scope.clone(), paused));
        let mut errors: Vec<_> =
            written.filter_map(Result::err).map(|error| format!("cannot tell the run: {error}")).collect();
        errors.extend(
            self.ask_all(&self.runs.find(), async |sidecar| sidecar.set_paused(&scope, paused).await).await.errors,
        );
        let drained = covered.iter().filter(|name| !paused && survey.is_drained(&name.app_id));
        errors.extend(drained.map(|name| format!("{name} still takes nothing: only a restart undoes a drain")));
        Done { done: covered, errors }
    }

    /// `id` is a call's, or its event's.
    pub async fn cancel(&self, id: &str) -> Done<RunningCall> {
        let Done { done, errors } = self.ask_all(&self.runs.find(), async |sidecar| sidecar.cancel(id).await).await;
        let done: Vec<_> = done.into_iter().flat_map(|(_, calls)| calls).collect();
        if done.is_empty() {
            let cause =
                format!("no running call has the id {id:?}; it may have ended, and `pillion status` lists them");
            return Done::nothing(self.survey(false).await, cause);
        }
        Done { done, errors }
    }

    async fn ask_all<T>(
        &self,
        runs: &[(RunFolder, RunRecord)],
        ask: impl AsyncFn(&Sidecar) -> Result<T, SidecarError>,
    ) -> Done<(Sidecar, T)> {
        let mut all = self.named.clone();
        all.extend(runs.iter().flat_map(|(_, record)| &record.apps).flat_map(|app| app.sidecars.clone()));
        let mut outcome = Done { done: Vec::new(), errors: Vec::new() };
        for (sidecar, answer) in all.iter().zip(join_all(all.iter().map(|sidecar| ask(sidecar))).await) {
            match answer {
                Ok(answer) => outcome.done.push((sidecar.clone(), answer)),
                // A run's replica that is starting or ending.
                Err(SidecarError::Absent(_)) if !self.named.contains(sidecar) => {}
                Err(error) => outcome.errors.push(format!("cannot ask the sidecar at {sidecar}: {error}")),
            }
        }
        outcome
    }
}

impl<T> Done<T> {
    /// With the likeliest reason why nothing was done.
    fn nothing(survey: Survey, otherwise: String) -> Self {
        let errors = match survey.errors.is_empty() {
            true if survey.is_empty() => vec![NO_SIDECAR.into()],
            true => vec![otherwise],
            false => survey.errors,
        };
        Self { done: Vec::new(), errors }
    }
}

impl Survey {
    pub fn is_empty(&self) -> bool {
        self.sidecars.is_empty() && self.apps.is_empty()
    }

    /// Each app's subscriptions, those in its code among them.
    pub fn known(&self) -> Known {
        let running = self.sidecars.iter().flat_map(|(_, activity)| {
            activity.subscriptions.iter().map(|subscribed| (&activity.app_id, &subscribed.stated))
        });
        let recorded =
            self.apps.iter().flat_map(|(app, _)| app.subscriptions.iter().map(|stated| (&app.app_id, stated)));
        let (mut known, mut seen) = (Known::new(), BTreeSet::new());
        for (app_id, stated) in running.chain(recorded) {
            if seen.insert((app_id, &stated.pubsub, &stated.topic)) {
                known.entry(app_id.clone()).or_default().push(stated.clone());
            }
        }
        known.values_mut().for_each(|all| all.sort_by(|a, b| (&a.pubsub, &a.topic).cmp(&(&b.pubsub, &b.topic))));
        known
    }

    /// All of the app's sidecars drain, and no autoscaler will start another.
    fn is_drained(&self, app_id: &str) -> bool {
        let mut own = self.sidecars.iter().filter(|(_, activity)| activity.app_id == app_id).peekable();
        let is_scaled = self.apps.iter().any(|(app, _)| app.app_id == app_id && app.scale.is_some());
        !is_scaled && own.peek().is_some() && own.all(|(_, activity)| activity.draining)
    }

    pub(crate) fn names(&self) -> Vec<Name> {
        let of_app = |(app_id, all): (String, Vec<pillion_activity::Stated>)| {
            all.into_iter().map(move |it| Name { app_id: app_id.clone(), pubsub: it.pubsub, topic: it.topic })
        };
        self.known().into_iter().flat_map(of_app).collect()
    }
}
