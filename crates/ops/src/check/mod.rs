//! Every problem in the files at once, and which promises hold for each subscription.

mod advice;
mod finding;
mod live;
mod move_back;

use std::sync::Arc;

use pillion_config::{Diagnostic, Origin, PubSub, Resources, Severity, Subscription};
use serde::Serialize;

pub use finding::Finding;

use crate::target::open;
use crate::{Project, Verdict, promises};

#[derive(Debug, Serialize)]
pub struct Checked {
    /// There is no error among the findings.
    pub ok: bool,
    pub findings: Vec<Finding>,
    pub subscriptions: Vec<Outlook>,
}

/// What a subscription can count on.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    /// Empty for any app that loads it.
    pub app_ids: Vec<String>,
    pub pubsub: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// `None` stands for the subscriptions in the apps' code, on a pub/sub that has none in the files.
    pub topic: Option<String>,
    pub promises: Vec<Verdict>,
}

/// What a check does beyond reading the files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Depth {
    /// Ask the brokers.
    pub live: bool,
    /// List what a move back to daprd would change or strand.
    pub for_daprd: bool,
}

/// `earlier` is what was found before the project was loaded, in its run file.
pub async fn check(project: &Project, earlier: Vec<Diagnostic>, depth: Depth) -> Checked {
    let mut found: Vec<_> = earlier.into_iter().map(|diagnostic| ("", diagnostic)).collect();
    found.extend(project.diagnostics().map(|(app, diagnostic)| (app, diagnostic.clone())));
    found.extend(advice::on(project));
    if depth.for_daprd {
        found.extend(move_back::changes(project, depth.live));
    }
    if depth.live {
        found.extend(live::ask_brokers(project, depth.for_daprd).await);
    }
    Checked::new(Finding::merge(found, project.apps.len()), outlooks(project))
}

impl Checked {
    /// For a run file that cannot be used.
    pub fn of_failure(diagnostics: Vec<Diagnostic>) -> Self {
        Self::new(Finding::merge(diagnostics.into_iter().map(|diagnostic| ("", diagnostic)), 0), Vec::new())
    }

    fn new(findings: Vec<Finding>, subscriptions: Vec<Outlook>) -> Self {
        let ok = findings.iter().all(|finding| finding.diagnostic.severity < Severity::Error);
        Self { ok, findings, subscriptions }
    }
}

/// A subscription in the files that would run, and the reading of the app that runs it.
struct Running<'a> {
    resources: &'a Resources,
    pubsub: &'a Arc<PubSub>,
    subscription: &'a Arc<Subscription>,
}

fn running(project: &Project) -> Vec<Running<'_>> {
    // In shared files, a subscription without scopes is for apps that no file need name.
    let for_any_app = project.whole.iter().flat_map(|whole| {
        whole.subscriptions.iter().filter(|it| it.scopes.is_for_all()).map(move |subscription| (whole, subscription))
    });
    let for_one_app = project.apps.iter().flat_map(|app| {
        let own = project.subscriptions_of(app).filter(|it| project.whole.is_none() || !it.scopes.is_for_all());
        let own = own.filter(|it| app.listens != Some(false) || it.origin == Origin::Streaming);
        own.map(|subscription| (&app.resources, subscription))
    });
    (for_any_app.chain(for_one_app))
        .filter_map(|(resources, subscription)| {
            let pubsub = resources.pubsub(&subscription.pubsub)?;
            let runs = (!subscription.routes.is_empty() || subscription.origin == Origin::Streaming)
                && pubsub.scopes.may_subscribe(&subscription.topic)
                && pubsub.claims(&subscription.settings).is_ok();
            runs.then_some(Running { resources, pubsub, subscription })
        })
        .collect()
}

fn outlooks(project: &Project) -> Vec<Outlook> {
    let running = running(project);
    let in_files = running.iter().map(|it| (it.resources, it.pubsub, Some(it.subscription.topic.clone())));
    let in_code = project.readings().flat_map(|resources| {
        let unused = resources.pubsubs.iter().filter(|pubsub| !running.iter().any(|it| it.pubsub.name == pubsub.name));
        unused.map(move |pubsub| (resources, pubsub, None))
    });

    let mut outlooks: Vec<Outlook> = Vec::new();
    for (resources, pubsub, topic) in in_files.chain(in_code) {
        let promises = promises::verdicts(pubsub, open(pubsub).profile());
        let is_alike = |other: &&mut Outlook| {
            (&other.pubsub, &other.type_name, &other.topic, &other.promises)
                == (&pubsub.name, &pubsub.type_name, &topic, &promises)
        };
        let app_id = Some(resources.app_id.clone()).filter(|id| !id.is_empty());
        match outlooks.iter_mut().find(is_alike) {
            Some(all) if all.app_ids.is_empty() => {}
            Some(some) => some.app_ids.extend(app_id.filter(|id| !some.app_ids.contains(id))),
            None => {
                let (pubsub, type_name) = (pubsub.name.clone(), pubsub.type_name.clone());
                outlooks.push(Outlook { app_ids: app_id.into_iter().collect(), pubsub, type_name, topic, promises });
            }
        }
    }
    outlooks
}
