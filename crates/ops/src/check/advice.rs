//! What no single sidecar can see, and each sidecar's advice.

use pillion_config::{Diagnostic, Origin, Severity, closest, listed};

use super::{Running, running};
use crate::Project;
use crate::advice::{on_component, on_subscription};
use crate::target::open;

pub(super) fn on(project: &Project) -> Vec<(&str, Diagnostic)> {
    let mut found: Vec<_> = without_pubsub(project).into_iter().map(|diagnostic| ("", diagnostic)).collect();
    found.extend(against_run_file(project).into_iter().map(|diagnostic| ("", diagnostic)));
    for resources in project.readings() {
        let own = resources.pubsubs.iter().flat_map(|pubsub| on_component(resources, pubsub, open(pubsub).profile()));
        found.extend(own.map(|diagnostic| (&*resources.app_id, diagnostic)));
    }
    for Running { resources, pubsub, subscription } in running(project) {
        let own = on_subscription(pubsub, open(pubsub).profile(), subscription);
        found.extend(own.into_iter().map(|diagnostic| (&*resources.app_id, diagnostic)));
    }
    found
}

/// A check of the wrong folder, or for a mistyped app, must not pass.
fn without_pubsub(project: &Project) -> Option<Diagnostic> {
    let is_explained = project.diagnostics().any(|(_, diagnostic)| diagnostic.severity >= Severity::Error);
    let (cause, remedy) = ("no pub/sub component is loaded", "check the path, the app id and the components' scopes");
    (project.pubsubs().next().is_none() && !is_explained).then(|| Diagnostic::new(Severity::Error, cause, None, remedy))
}

fn against_run_file(project: &Project) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let ids = project.run_ids.iter().map(String::as_str);
    for app in project.apps.iter().filter(|app| app.listens.is_some()) {
        for (id, place) in app.resources.app_ids.iter().filter(|(id, _)| !project.run_ids.contains(id)) {
            let cause = format!("scopes name {id:?}, which is not an app of the run file");
            let (severity, remedy) = match closest(id, ids.clone()) {
                Some(meant) => (Severity::Warning, format!("did you mean {meant:?}?")),
                None => (Severity::Notice, format!("if one of these is meant, name it: {}", listed(ids.clone()))),
            };
            found.push(Diagnostic::new(severity, cause, Some(place.clone()), remedy));
        }
        for subscription in
            app.resources.subscriptions.iter().filter(|it| app.listens == Some(false) && it.origin != Origin::Streaming)
        {
            let (name, id) = (&subscription.name, app.id());
            let mut listeners = project.apps.iter().filter(|other| other.listens == Some(true));
            let cause = if !subscription.scopes.is_for_all() {
                format!("subscription {name:?}: it does not run for app {id:?}, which has no appPort")
            } else if !project.is_for_one_app
                && !listeners.any(|other| other.resources.subscriptions.iter().any(|it| it.place == subscription.place))
            {
                format!("subscription {name:?}: it does not run, as no app that loads it has an appPort")
            } else {
                continue;
            };
            let remedy = "give the app its appPort in the run file";
            found.push(Diagnostic::new(Severity::Error, cause, subscription.place.clone(), remedy));
        }
    }
    found
}
