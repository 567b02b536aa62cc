//! Everything at once, from the brokers and from the running sidecars: what `status` prints and the console draws.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use pillion_activity::{Activity, Problem, RunningCall, Scope, Subscribed};
use serde::Serialize;
use tokio::time::Instant;

use crate::status::status;
use crate::{Name, Sidecar, Status, Survey, Target};

const AT_ONCE: usize = 16;
const WARNINGS_LAST: Duration = Duration::from_mins(1);
const NOT_IN_FILES: &str = "its component is not in the files that were given, and its sidecar could not count it";

#[derive(Debug, Default, Serialize)]
pub struct Overview {
    pub subscriptions: Vec<Status>,
    /// Only those whose sidecars or run were asked.
    pub apps: Vec<AppStatus>,
    /// Errors first.
    pub problems: Vec<SeenProblem>,
    /// One for each sidecar that did not answer.
    pub errors: Vec<String>,
}

/// A problem, told once however many sidecars have it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenProblem {
    #[serde(flatten)]
    pub problem: Problem,
    pub app_ids: Vec<String>,
}

/// A subscription in all the replicas that answered.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InReplicas {
    pub replicas: usize,
    pub paused: bool,
    pub running_calls: u64,
    /// Oldest first.
    pub calls: Vec<RunningCall>,
    /// Messages that wait for their next attempt.
    pub retrying: u64,
    /// Since those replicas started.
    pub retries: u64,
    /// Messages that have ended since the last look, for each second. `None` at the first.
    pub per_second: Option<f64>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppStatus {
    pub app_id: String,
    pub sidecars: Vec<String>,
    pub draining: usize,
    /// The fewest and the most replicas, if `pillion run` scales it.
    pub scale: Option<(u32, u32)>,
    /// Each is a component and a topic that it has published to.
    pub publishes: Vec<(String, String)>,
}

/// Takes one look after another, and keeps what rates are made from.
#[derive(Default)]
pub struct Observer {
    last_look: Option<Instant>,
    ended: HashMap<(String, Name), u64>,
    warnings: HashMap<Name, (Instant, Vec<String>)>,
    /// A publisher stays in the picture after it has exited.
    publishes: BTreeMap<String, Vec<(String, String)>>,
}

impl Observer {
    /// How long to wait between two looks at these.
    pub fn period(targets: &[Target]) -> Duration {
        let asked = targets.iter().filter_map(|target| Some(target.broker().ok()?.count_every() * 8)).max();
        asked.unwrap_or_default().clamp(Duration::from_secs(1), Duration::from_secs(5))
    }

    /// Whether the next survey should have the sidecars count, as the brokers could not be asked for everything.
    pub fn needs_backlogs(targets: &[Target], last: &Overview) -> bool {
        last.subscriptions.len() > targets.len() || targets.iter().any(|target| target.why_out_of_reach().is_some())
    }

    /// The targets, and whatever else in `scope` the survey knows of.
    pub async fn look(&mut self, targets: &[Target], survey: &Survey, scope: &Scope) -> Overview {
        let now = Instant::now();
        self.warnings.retain(|_, (at, _)| now - *at < WARNINGS_LAST);
        let earlier = |target: &Target| self.warnings.get(&target.name).map(|(_, warnings)| warnings.clone());
        let counting: Vec<_> = targets.iter().map(|target| status(target, earlier(target))).collect();
        let mut subscriptions: Vec<Status> = stream::iter(counting).buffered(AT_ONCE).collect().await;
        for status in subscriptions.iter().filter(|status| status.counts.is_some()) {
            self.warnings.entry(status.name.clone()).or_insert_with(|| (now, status.warnings.clone()));
        }
        let others = survey.names().into_iter().filter(|name| {
            scope.covers(&name.app_id, &name.pubsub, &name.topic) && !targets.iter().any(|target| target.name == *name)
        });
        subscriptions.extend(others.map(|name| Status { name, skipped: Some(NOT_IN_FILES), ..Status::default() }));

        let seconds = self.last_look.replace(now).map(|last| (now - last).as_secs_f64());
        let before = std::mem::take(&mut self.ended);
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (sidecar, activity) in &survey.sidecars {
            for subscribed in &activity.subscriptions {
                let key = (&*activity.app_id, &*subscribed.stated.pubsub, &*subscribed.stated.topic);
                by_name.entry(key).or_default().push((sidecar, subscribed));
            }
        }
        for status in &mut subscriptions {
            let Name { app_id, pubsub, topic } = status.name.clone();
            let shares = by_name.get(&(&*app_id, &*pubsub, &*topic)).cloned().unwrap_or_default();
            let ended = self.count_ended(&status.name, &shares, &before);
            add_replicas(status, &shares, survey, seconds.map(|seconds| ended as f64 / seconds));
        }
        let mut apps = self.apps(survey);
        apps.retain(|app| scope.app_id.as_ref().is_none_or(|id| *id == app.app_id));
        let problems = problems(survey, scope);
        Overview { subscriptions, apps, problems, errors: survey.errors.clone() }
    }

    fn count_ended(
        &mut self,
        name: &Name,
        shares: &[(&Sidecar, &Subscribed)],
        before: &HashMap<(String, Name), u64>,
    ) -> u64 {
        let mut totals = HashMap::<_, u64>::new();
        for (sidecar, subscribed) in shares {
            *totals.entry((sidecar.to_string(), name.clone())).or_default() += subscribed.totals.ended;
        }
        // A count that has fallen is a new sidecar's.
        let since =
            |(key, total): (&_, &u64)| total.checked_sub(before.get(key).copied().unwrap_or(0)).unwrap_or(*total);
        let ended = totals.iter().map(since).sum();
        self.ended.extend(totals);
        ended
    }

    fn apps(&mut self, survey: &Survey) -> Vec<AppStatus> {
        let mut apps = BTreeMap::<String, AppStatus>::new();
        for (app, _) in &survey.apps {
            apps.entry(app.app_id.clone()).or_default().scale = app.scale;
        }
        for (sidecar, Activity { app_id, draining, published, .. }) in &survey.sidecars {
            let app = apps.entry(app_id.clone()).or_default();
            app.sidecars.push(sidecar.to_string());
            app.draining += usize::from(*draining);
            self.note_publishes(app_id, published.iter().map(|it| (it.pubsub.clone(), it.topic.clone())));
        }
        let complete = |(app_id, app): (String, AppStatus)| AppStatus {
            publishes: self.publishes.get(&app_id).cloned().unwrap_or_default(),
            app_id,
            ..app
        };
        apps.into_iter().map(complete).collect()
    }

    fn note_publishes(&mut self, app_id: &str, topics: impl Iterator<Item = (String, String)>) {
        let publishes = self.publishes.entry(app_id.to_owned()).or_default();
        publishes.extend(topics);
        publishes.sort();
        publishes.dedup();
    }
}

fn problems(survey: &Survey, scope: &Scope) -> Vec<SeenProblem> {
    let mut apps = BTreeMap::<_, BTreeSet<_>>::new();
    for (_, Activity { app_id, problems, .. }) in &survey.sidecars {
        for problem in problems.iter().filter(|_| scope.app_id.as_ref().is_none_or(|id| id == app_id)) {
            apps.entry(problem).or_default().insert(app_id.clone());
        }
    }
    apps.into_iter()
        .map(|(problem, ids)| SeenProblem { problem: problem.clone(), app_ids: Vec::from_iter(ids) })
        .collect()
}

fn add_replicas(status: &mut Status, shares: &[(&Sidecar, &Subscribed)], survey: &Survey, per_second: Option<f64>) {
    let Name { app_id, pubsub, topic } = &status.name;
    let run = survey.apps.iter().find(|(app, _)| app.app_id == *app_id);
    let replicas = survey.sidecars.iter().filter(|(_, activity)| activity.app_id == *app_id).count();
    if run.is_none() && replicas == 0 {
        return;
    }
    let paused = run.is_some_and(|(_, pauses)| pauses.cover(app_id, pubsub, topic));
    let mut all = InReplicas { replicas, paused, per_second, ..InReplicas::default() };
    for (_, subscribed) in shares {
        all.paused |= subscribed.paused;
        all.running_calls += subscribed.running;
        all.calls.extend(subscribed.calls.clone());
        all.retrying += subscribed.retrying;
        all.retries += subscribed.totals.retries;
    }
    all.calls.sort_by(|a, b| b.age_seconds.total_cmp(&a.age_seconds));
    status.in_replicas = Some(all);
    // A sidecar can count what no command can reach.
    if let Some(counted) = shares.iter().find_map(|(_, it)| it.at_broker).filter(|_| status.skipped.is_some()) {
        (status.counts, status.skipped) = (Some(counted.into()), None);
    }
}
