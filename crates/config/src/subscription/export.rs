//! Subscriptions that are in an app's code, written down for the commands that read files, and how the two drift apart.

use std::fmt::Write;
use std::sync::Arc;

use super::{Origin, Subscription, subject};
use crate::yaml::quoted;
use crate::{Diagnostic, Severity};

/// A Subscription with this annotation describes the app's code. A sidecar never runs it.
pub(super) const DECLARED_IN: &str = "pillion/declared-in";
pub(super) const PLACES: [(&str, Origin); 2] = [("code", Origin::Programmatic), ("stream", Origin::Streaming)];
const LONGEST_NAME: usize = 200;

impl Subscription {
    /// Whether `pillion subscriptions export` wrote it.
    pub fn is_exported(&self) -> bool {
        self.origin != Origin::Declarative && self.place.is_some()
    }

    fn is_for_same_topic(&self, other: &Self) -> bool {
        (self.origin, &self.pubsub, &self.topic) == (other.origin, &other.pubsub, &other.topic)
    }
}

/// One YAML document for each of the apps' subscriptions, in an order that does not depend on the apps'.
pub fn export(subscriptions: &[Arc<Subscription>]) -> String {
    let mut sorted: Vec<_> = subscriptions.iter().collect();
    sorted.sort_by_key(|it| (it.scopes.iter().next(), &it.pubsub, &it.topic));
    let mut text = String::from(
        "# Written by `pillion subscriptions export`, for the commands that read files.\n\
         # These describe the apps' code: Pillion does not run them.\n",
    );
    let mut names = Vec::new();
    for subscription in sorted {
        let plain = resource_name(subscription);
        let twins = names.iter().filter(|name| **name == plain).count();
        let name = if twins == 0 { plain.clone() } else { format!("{plain}.{}", twins + 1) };
        names.push(plain);
        write_document(&mut text, &name, subscription).expect("a String takes any text");
    }
    text
}

/// Kubernetes would accept it too.
fn resource_name(subscription: &Subscription) -> String {
    let parts = subscription.scopes.iter().chain([&*subscription.pubsub, &*subscription.topic]);
    let words = parts.flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric())).filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(LONGEST_NAME).collect();
    if name.is_empty() { "subscription".into() } else { name.trim_end_matches('-').into() }
}

fn write_document(text: &mut String, name: &str, subscription: &Subscription) -> std::fmt::Result {
    writeln!(text, "---\napiVersion: dapr.io/v2alpha1\nkind: Subscription\nmetadata:\n  name: {}", quoted(name))?;
    if let Some((place, _)) = PLACES.iter().find(|(_, origin)| *origin == subscription.origin) {
        writeln!(text, "  annotations:\n    {DECLARED_IN}: {place}")?;
    }
    writeln!(text, "spec:\n  pubsubname: {}\n  topic: {}", quoted(&subscription.pubsub), quoted(&subscription.topic))?;
    if subscription.origin != Origin::Streaming {
        let mut rules: Vec<_> = subscription.routes.iter().collect();
        // An empty default would read as none, and a gRPC app needs no path.
        let default = rules.pop_if(|(condition, path)| condition.is_empty() && !path.is_empty());
        writeln!(text, "  routes:{}", if rules.is_empty() { "" } else { "\n    rules:" })?;
        for (condition, path) in rules {
            writeln!(text, "      - match: {}\n        path: {}", quoted(condition), quoted(path))?;
        }
        default.iter().try_for_each(|(_, path)| writeln!(text, "    default: {}", quoted(path)))?;
    }
    if let Some(topic) = &subscription.dead_letter_topic {
        writeln!(text, "  deadLetterTopic: {}", quoted(topic))?;
    }
    if let Some(bulk) = subscription.bulk {
        let (count, wait) = (bulk.max_messages, bulk.max_wait.as_millis());
        writeln!(text, "  bulkSubscribe: {{enabled: true, maxMessagesCount: {count}, maxAwaitDurationMs: {wait}}}")?;
    }
    if !subscription.metadata.is_empty() {
        writeln!(text, "  metadata:")?;
    }
    for (key, value) in &subscription.metadata {
        writeln!(text, "    {}: {}", quoted(key), quoted(value))?;
    }
    writeln!(text, "scopes: [{}]", subscription.scopes.iter().map(quoted).collect::<Vec<_>>().join(", "))
}

/// Where one app's files and its code disagree. A stream comes and goes, so none is ever missed from the code.
pub fn drift(in_files: &[Arc<Subscription>], in_code: &[Arc<Subscription>], severity: Severity) -> Vec<Diagnostic> {
    let found = |about: &Subscription, what: &str| {
        let cause = format!("{}: {what}", subject("", &about.topic));
        Diagnostic::new(severity, cause, about.place.clone(), "run `pillion subscriptions export` again")
    };
    let exported = || in_files.iter().filter(|it| it.is_exported());
    let changed = in_code.iter().filter_map(|coded| match exported().find(|it| it.is_for_same_topic(coded)) {
        None => Some(found(coded, "it is in the app's code and not in the files, so nothing scales the app for it")),
        Some(filed) => Some(found(filed, &format!("the app's code has {}", difference(filed, coded)?))),
    });
    let gone = exported().filter(|it| it.origin == Origin::Programmatic);
    let gone = gone.filter(|filed| !in_code.iter().any(|coded| coded.is_for_same_topic(filed)));
    changed.chain(gone.map(|filed| found(filed, "it is in the files, and no longer in the app's code"))).collect()
}

fn difference(a: &Subscription, b: &Subscription) -> Option<&'static str> {
    let differences = [
        (a.metadata != b.metadata, "other metadata"),
        (a.origin != Origin::Streaming && a.routes != b.routes, "other routes"),
        (a.dead_letter_topic != b.dead_letter_topic, "another dead-letter topic"),
        (a.bulk != b.bulk, "other bulk settings"),
    ];
    differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
}
