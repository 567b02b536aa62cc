//! Settings that are valid but often not what was meant. `check` and the sidecar both report them.

use std::sync::Arc;

use pillion_config::{Diagnostic, PubSub, Resources, Severity, Subscription};
use pillion_core::{Profile, duration};

use crate::promises::verdicts;
use crate::target::open;

const KEEP: &str = "remove that setting, unless this is what you want";

pub fn advise(resources: &Resources, subscriptions: &[Arc<Subscription>]) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for pubsub in &resources.pubsubs {
        let (broker, own) = (open(pubsub), subscriptions.iter().filter(|it| it.pubsub == pubsub.name));
        found.extend(on_component(resources, pubsub, broker.profile()));
        found.extend(own.flat_map(|subscription| on_subscription(pubsub, broker.profile(), subscription)));
    }
    found
}

pub(crate) fn on_component(resources: &Resources, pubsub: &PubSub, profile: &Profile) -> Vec<Diagnostic> {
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
    if pubsub.inbound.timeout.is_some() || pubsub.per_process {
        let written = verdicts(pubsub, &Profile { caveats: Vec::new(), call_deadline: None, ..profile.clone() });
        let given_up = written.iter().flat_map(|it| it.instead.iter().map(|instead| (&it.promise, instead)));
        notices.extend(
            given_up.map(|(promise, instead)| (format!("it gives up the promise {promise:?}: {instead}"), KEEP.into())),
        );
    }
    let notice = |(cause, remedy): (String, String)| {
        let cause = format!("component {:?}: {cause}", pubsub.name);
        Diagnostic::new(Severity::Notice, cause, resources.place_of(&pubsub.name), remedy)
    };
    notices.into_iter().map(notice).collect()
}

pub(crate) fn on_subscription(pubsub: &PubSub, profile: &Profile, subscription: &Subscription) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let mut report = |severity, cause: &str, remedy: &str| {
        let cause = format!("{}: {cause}", subscription.subject());
        found.push(Diagnostic::new(severity, cause, subscription.place.clone(), remedy));
    };
    let settings = subscription.settings.or(&pubsub.defaults);
    let deadline = pubsub.call_deadline(profile);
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
    let mut rules = subscription.routes.iter().map(|(condition, _)| condition);
    if let Some(rule) =
        rules.find(|rule| rule.contains("event.data.") && !rule.contains("has(") && !rule.contains(" in "))
    {
        let cause = format!("a message that lacks what the rule {rule:?} reads is parked, and tries no later route");
        report(Severity::Notice, &cause, "if a field may be missing, test it first: has(event.data.kind) && ...");
    }
    found
}
