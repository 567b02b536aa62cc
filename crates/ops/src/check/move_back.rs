//! What a move back to daprd would change.

use pillion_config::Severity::{Error, Notice, Warning};
use pillion_config::{Diagnostic, Origin, PubSub, Settings, Severity};

use super::{Running, running};
use crate::Project;

/// What daprd does otherwise with a type of component, unless an option is written.
struct Difference {
    type_name: &'static str,
    unless: Option<&'static str>,
    severity: Severity,
    cause: &'static str,
    remedy: &'static str,
}

const DIFFERENCES: &[Difference] = &[
    Difference {
        type_name: "pubsub.sqlite",
        unless: None,
        severity: Error,
        cause: "daprd has no embedded broker, and exits if it is given one",
        remedy: "let its queues empty, then change it to another type",
    },
    Difference {
        type_name: "pubsub.redis",
        unless: Some("processingTimeout"),
        severity: Warning,
        cause: "daprd repeats a call that runs past 60 s",
        remedy: "set processingTimeout above the longest call",
    },
    Difference {
        type_name: "pubsub.rabbitmq",
        unless: Some("deliveryMode"),
        severity: Warning,
        cause: "daprd publishes transient messages, which a restart of the broker loses",
        remedy: "write `deliveryMode: 2`",
    },
    Difference {
        type_name: "pubsub.rabbitmq",
        unless: Some("publisherConfirm"),
        severity: Warning,
        cause: "daprd does not wait for the broker to confirm a publish",
        remedy: "write `publisherConfirm: true`",
    },
];

/// What is likely to be so, where the brokers are not asked.
const UNLESS_LIVE: &[Difference] = &[Difference {
    type_name: "pubsub.rabbitmq",
    unless: Some("deletedWhenUnused"),
    severity: Error,
    cause: "daprd declares auto-delete queues, so it cannot subscribe to Pillion's lasting ones",
    remedy: "run `pillion provision --recreate --for daprd` before the move; --live tells whether that is done",
}];

pub(super) fn changes(project: &Project, live: bool) -> Vec<(&str, Diagnostic)> {
    let (mut found, running) = (Vec::new(), running(project));
    for resources in project.readings() {
        for pubsub in &resources.pubsubs {
            let is_asked = live && running.iter().any(|it| it.pubsub.name == pubsub.name);
            found.extend(of_component(pubsub, is_asked).into_iter().map(|(severity, cause, remedy)| {
                let cause = format!("component {:?}: {cause}", pubsub.name);
                (&*resources.app_id, Diagnostic::new(severity, cause, resources.place_of(&pubsub.name), remedy))
            }));
        }
    }
    for Running { resources, subscription, .. } in running {
        let described = "it describes a stream, and daprd would run it with no route, and discard its messages";
        let stream =
            (subscription.origin == Origin::Streaming).then(|| (Error, described.into(), "remove the exported file"));
        found.extend(ignored(&subscription.settings).chain(stream).map(|(severity, cause, remedy)| {
            let cause = format!("subscription {:?}: {cause}", subscription.name);
            (&*resources.app_id, Diagnostic::new(severity, cause, subscription.place.clone(), remedy))
        }));
    }
    found
}

fn of_component(pubsub: &PubSub, is_asked: bool) -> Vec<(Severity, String, &'static str)> {
    let applies = |difference: &&Difference| {
        pubsub.driver.types.contains(&difference.type_name)
            && difference.unless.is_none_or(|option| pubsub.options.get(option).is_none())
    };
    let differences = DIFFERENCES.iter().chain(UNLESS_LIVE.iter().filter(|_| !is_asked));
    let mut found: Vec<_> =
        differences.filter(applies).map(|it| (it.severity, it.cause.to_owned(), it.remedy)).collect();
    found.extend(ignored(&pubsub.defaults));
    if pubsub.inbound.retry.is_none() {
        let cause = "daprd neither backs off nor parks, and most brokers then discard a failed message or loop on it";
        found.push((
            Warning,
            cause.into(),
            "add an inbound retry policy, and give each subscription a deadLetterTopic",
        ));
    }
    let remedy = "replay the parked letters and let them finish before the move; --live counts them";
    found.push((Notice, "daprd does not see messages that Pillion has parked or replayed".into(), remedy));
    found
}

fn ignored(settings: &Settings) -> impl Iterator<Item = (Severity, String, &'static str)> {
    let written = [
        (
            "maxConcurrency",
            settings.max_concurrency.is_some(),
            "use the component's own limit, or --app-max-concurrency",
        ),
        ("maxAttempts", settings.max_attempts.is_some(), "use an inbound retry policy"),
        ("idempotencyKey", settings.idempotency_key.is_some(), "have the app recognise a job that it has done"),
        ("rateLimit", settings.call_interval.is_some(), "have the app pace its own calls"),
        ("unwrap", settings.unwrap == Some(true), "have the app read the CloudEvent's data"),
    ];
    written
        .into_iter()
        .filter(|(_, is_set, _)| *is_set)
        .map(|(key, _, remedy)| (Warning, format!("daprd ignores {key}"), remedy))
}
