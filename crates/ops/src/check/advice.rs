//! What no single sidecar can see, and settings that are valid but often not what was meant.

use pillion_config::{Diagnostic, PubSub, Resources, Severity, closest, listed};
use pillion_core::duration;

use super::{Running, running};
use crate::Project;
use crate::target::open;

pub(super) fn on(project: &Project) -> Vec<(&str, Diagnostic)> {
    let mut found: Vec<_> = without_pubsub(project).into_iter().map(|diagnostic| ("", diagnostic)).collect();
    found.extend(against_run_file(project).into_iter().map(|diagnostic| ("", diagnostic)));
    for resources in project.readings() {
        let own = resources.pubsubs.iter().flat_map(|pubsub| on_component(resources, pubsub));
        found.extend(own.map(|diagnostic| (&*resources.app_id, diagnostic)));
    }
    for running in running(project) {
        found.extend(on_subscription(&running).into_iter().map(|diagnostic| (&*running.resources.app_id, diagnostic)));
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
        for subscription in app.resources.subscriptions.iter().filter(|_| app.listens == Some(false)) {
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

fn on_component(resources: &Resources, pubsub: &PubSub) -> Vec<Diagnostic> {
    let mut notices = Vec::new();
    if !pubsub.topic_prefix.is_empty() {
        let cause =
            format!("an option uses {{namespace}}, so {:?} comes before every topic's name", pubsub.topic_prefix);
        notices.push((cause, "run publishers and subscribers with the same NAMESPACE, or use {appID} instead".into()));
    }
    for key in pubsub.scopes.silent_keys(&pubsub.options).filter(|_| !resources.app_id.is_empty()) {
        let cause = format!("{key} does not name app {:?}, and so does not restrict it", resources.app_id);
        notices.push((cause, format!("to allow it no topic, add `{}=`", resources.app_id)));
    }
    let notice = |(cause, remedy): (String, String)| {
        let cause = format!("component {:?}: {cause}", pubsub.name);
        Diagnostic::new(Severity::Notice, cause, resources.place_of(&pubsub.name), remedy)
    };
    notices.into_iter().map(notice).collect()
}

fn on_subscription(Running { pubsub, subscription, .. }: &Running) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let mut report = |severity, cause: &str, remedy: &str| {
        let cause = format!("subscription {:?}: {cause}", subscription.name);
        found.push(Diagnostic::new(severity, cause, subscription.place.clone(), remedy));
    };
    let (settings, broker) = (subscription.settings.or(&pubsub.defaults), open(pubsub));
    let profile = broker.profile();
    let deadline = [pubsub.inbound.timeout, profile.call_deadline].into_iter().flatten().min();
    if let Some((expected, deadline)) = settings.expected_duration.zip(deadline).filter(|(it, limit)| it > limit) {
        let [expected, deadline] = [expected, deadline].map(duration::format);
        let cause = format!("its expectedDuration of {expected} does not fit in the timeout of {deadline}");
        report(Severity::Error, &cause, "remove or raise the timeout, or such calls fail and are repeated");
    }
    let has_retries = settings.max_attempts.is_some() || pubsub.inbound.retry.is_some() || profile.deliveries.is_some();
    if subscription.dead_letter_topic.as_ref().is_some_and(|topic| *topic != subscription.topic) && !has_retries {
        let cause = "a message goes to its dead-letter topic at the first failure";
        report(Severity::Notice, cause, "to retry first, set maxAttempts in its metadata, or an inbound retry policy");
    }
    found
}
