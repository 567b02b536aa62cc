//! What is wrong with subscriptions, given the components and one another.

use std::collections::HashMap;

use super::{Origin, RAW_PAYLOAD, Subscription, subject};
use crate::diagnostic::{closest, listed, suggest};
use crate::{Diagnostic, PubSub, Resources, Scopes, Settings, Severity};

type Finding = (Severity, String, String);

/// Each subscription comes with the apps that it is for.
pub(crate) fn diagnose<'a>(
    resources: &Resources,
    subscriptions: impl Iterator<Item = (&'a Subscription, &'a Scopes)>,
) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let mut report = |subscription: &Subscription, (severity, cause, remedy): Finding| {
        let cause = format!("{}: {cause}", subject(&subscription.name, &subscription.topic));
        diagnostics.push(Diagnostic::new(severity, cause, subscription.place.clone(), remedy));
    };
    let mut running = HashMap::<_, Vec<(&Subscription, &Scopes)>>::new();
    for (subscription, apps) in subscriptions {
        for finding in on_its_own(subscription).into_iter().chain(with_component(resources, subscription, apps)) {
            report(subscription, finding);
        }
        if subscription.origin == Origin::Streaming || subscription.routes.is_empty() {
            continue;
        }
        let rivals = running.entry((&subscription.pubsub, &subscription.topic)).or_default();
        let Some((winner, _)) = rivals.iter_mut().find(|(_, others)| others.overlaps(apps)) else {
            rivals.push((subscription, apps));
            continue;
        };
        let loser = match subscription.origin {
            Origin::Programmatic => std::mem::replace(winner, subscription),
            _ => subscription,
        };
        let other = match winner.origin {
            Origin::Programmatic => "another in the app's code".to_owned(),
            _ => subject(&winner.name, &winner.topic),
        };
        let cause = format!("it does not run, as {other} is also for topic {:?} of {:?}", loser.topic, loser.pubsub);
        report(loser, (Severity::Warning, cause, "keep one, and give it all the routing rules and settings".into()));
    }
    diagnostics
}

fn on_its_own(subscription: &Subscription) -> Vec<Finding> {
    let mut findings = Vec::new();
    if subscription.routes.is_empty() && subscription.origin != Origin::Streaming {
        let remedy = "add `routes.default` (in a v1alpha1 Subscription, `route`)";
        findings.push((Severity::Error, "it has no usable route, so it does not run".into(), remedy.into()));
    }
    for cause in subscription.routes.unknown_variables() {
        findings.push((Severity::Error, cause, "read the message through `event`, and put text in quotes".into()));
    }
    if subscription.dead_letter_topic.as_ref() == Some(&subscription.topic) {
        let cause = "its dead-letter topic is its own topic, so a failed message comes back for ever";
        findings.push((Severity::Warning, cause.into(), "name another deadLetterTopic".into()));
    }
    for key in subscription.metadata.keys() {
        let known = Settings::KEYS.iter().chain([&RAW_PAYLOAD]).copied();
        if let Some(meant) = closest(key, known).filter(|meant| !meant.eq_ignore_ascii_case(key)) {
            findings.push((
                Severity::Warning,
                format!("unknown metadata key {key:?}"),
                format!("did you mean {meant:?}?"),
            ));
        }
    }
    findings
}

fn with_component(resources: &Resources, subscription: &Subscription, apps: &Scopes) -> Vec<Finding> {
    let name = &subscription.pubsub;
    let error = |cause: String, remedy: String| (Severity::Error, cause, remedy);
    let declared: Vec<_> = resources.declared.iter().filter(|component| component.name == *name).collect();
    if let Some(component) = declared.first()
        && let Some(app) = apps.iter().find(|app| !declared.iter().any(|component| component.scopes.includes(app)))
    {
        let remedy =
            format!("add {app:?} to its scopes at {} (now: {})", component.place, listed(component.scopes.iter()));
        return vec![error(format!("it uses pub/sub {name:?}, which app {app:?} may not load"), remedy)];
    }
    let mut candidates = resources.pubsubs.iter().filter(|pubsub| pubsub.name == *name).peekable();
    if candidates.peek().is_none() {
        let known = resources.declared.iter().filter(|component| component.is_pubsub());
        return vec![match declared.first() {
            Some(component) if component.is_pubsub() => error(
                format!("its pub/sub {name:?} is not loaded"),
                format!("see the component at {}", component.place),
            ),
            Some(_) => error(format!("component {name:?} is not a pub/sub"), "correct pubsubname".into()),
            None => error(
                format!("there is no pub/sub component {name:?}"),
                suggest(name, known.map(|component| component.name.as_str()), "add it, or correct pubsubname"),
            ),
        }];
    }
    let mut findings: Vec<_> = candidates.clone().flat_map(|pubsub| of_settings(pubsub, subscription)).collect();
    let remedy = |key| format!("allow it in the component's {key}, allowedTopics or protectedTopics");
    if !candidates.clone().any(|pubsub| pubsub.scopes.may_subscribe(&subscription.topic)) {
        let cause = format!("pub/sub {name:?} does not let this app subscribe to {:?}", subscription.topic);
        findings.push(error(cause, remedy("subscriptionScopes")));
    }
    if let Some(topic) = &subscription.dead_letter_topic
        && !candidates.any(|pubsub| pubsub.scopes.may_publish(topic))
    {
        let cause = format!("pub/sub {name:?} does not let this app publish to the dead-letter topic {topic:?}");
        findings.push(error(cause, remedy("publishingScopes")));
    }
    findings
}

fn of_settings(pubsub: &PubSub, subscription: &Subscription) -> Vec<Finding> {
    let (own, all) = (&subscription.settings, subscription.settings.or(&pubsub.defaults));
    let unusable = pubsub
        .claims(own)
        .err()
        .map(|(cause, remedy)| (Severity::Error, format!("{cause}, so it does not run"), remedy));
    let idle = [
        (
            own.claim_store.is_some() && all.call_interval.is_none() && all.idempotency_key.is_none(),
            "claimStore",
            "without an idempotencyKey or a rateLimit",
        ),
        (own.idempotency_ttl.is_some() && all.idempotency_key.is_none(), "idempotencyTTL", "without an idempotencyKey"),
        (all.unwrap == Some(true) && subscription.bulk.is_some(), "unwrap", "on a bulk subscription"),
    ];
    let idle = idle.into_iter().filter(|(applies, ..)| *applies);
    idle.map(|(_, key, when)| (Severity::Warning, format!("{key} has no effect {when}"), "remove it".into()))
        .chain(unusable)
        .collect()
}
