//! Subscriptions from a file, and from the app's answer to `GET /dapr/subscribe`.

use std::path::Path;

use super::export::{DECLARED_IN, PLACES};
use super::{About, Bulk, Mistake, Origin, Subscription, SubscriptionSpec};
use crate::documents::Document;
use crate::yaml::{Field, Fields, Node, Report};
use crate::{Diagnostic, Severity, text};

const SPEC_KEYS: &[&str] = &["pubsubname", "topic", "route", "routes", "deadLetterTopic", "metadata", "bulkSubscribe"];

pub(crate) fn read_document(document: &Document, report: &Report) -> Option<Subscription> {
    let root = document.root(report, &[]);
    let spec = root.get("spec").fields(SPEC_KEYS);
    let (route, routes) = (spec.get("route"), spec.get("routes"));
    let is_v1 = root.get("apiVersion").text().is_some_and(|version| version.eq_ignore_ascii_case("dapr.io/v1alpha1"));
    let (ignored, version, remedy) = match is_v1 {
        true => (routes, "v1alpha1", "use `route`, or change apiVersion to dapr.io/v2alpha1"),
        false => (route, "v2alpha1", "move the path to `routes.default`"),
    };
    if ignored.is_written() {
        ignored.warn(format!("{} is ignored in a {version} Subscription", ignored.name), remedy);
    }
    let rules = if is_v1 { default_rule(route).into_iter().collect() } else { read_rules(routes, None) };
    let origin = root.get("metadata").peek("annotations").peek(DECLARED_IN).choice(&PLACES);

    match read_spec(spec, rules).compile(origin.unwrap_or(Origin::Declarative)) {
        Ok(subscription) => {
            let (name, place, scopes) = (document.name.clone(), Some(document.place()), document.scopes.clone());
            (!report.failed()).then_some(Subscription { name, place, scopes, ..subscription })
        }
        Err(mistakes) => {
            for Mistake { about, cause, remedy } in mistakes {
                match about {
                    About::Field(name) => spec.get(name).fail(cause, remedy),
                    About::MetadataKey(key) => spec.get("metadata").peek(key).fail(cause, remedy),
                    About::Rule(index) => {
                        let rule = routes.peek("rules").items().nth(index).unwrap_or(routes);
                        rule.peek("match").fail_as(Severity::Fatal, cause, remedy);
                    }
                }
            }
            None
        }
    }
}

impl SubscriptionSpec {
    /// Reads the answer to `GET /dapr/subscribe`: keys in any case, `null` anywhere, an empty body.
    /// The outer error is an answer that is no JSON list; an inner one is an entry that cannot be read.
    pub fn list_from_json(body: &[u8]) -> Result<Vec<Result<Self, Diagnostic>>, Diagnostic> {
        let unreadable = |cause: String| {
            let remedy = r#"answer with a list such as [{"pubsubname": "pubsub", "topic": "a", "route": "/a"}]"#;
            Diagnostic::new(Severity::Error, format!("the app's answer to /dapr/subscribe {cause}"), None, remedy)
        };
        let text = text::read(body, 0).map_err(|error| unreadable(format!("cannot be read: {error}")))?;
        if text.trim().is_empty() {
            return Ok(Vec::new());
        }
        match serde_json::from_str(&text).map_err(|error| unreadable(format!("is not JSON: {error}")))? {
            serde_json::Value::Null => Ok(Vec::new()),
            serde_json::Value::Array(entries) => {
                let entries = entries.iter().enumerate().filter(|(_, entry)| !entry.is_null());
                Ok(entries.map(|(index, entry)| read_entry(index, &Node::from_json(entry))).collect())
            }
            _ => Err(unreadable("is not a list".into())),
        }
    }
}

fn read_entry(index: usize, node: &Node) -> Result<SubscriptionSpec, Diagnostic> {
    let report = Report::new(Path::new(""), format!("entry {} of /dapr/subscribe", index + 1), Severity::Error);
    let entry = report.root(node).fields(SPEC_KEYS);
    let spec = read_spec(entry, read_rules(entry.get("routes"), default_rule(entry.get("route"))));
    // SDKs send keys of their own, so an unknown one is no mistake here.
    match report.finish().into_iter().find(|diagnostic| diagnostic.severity >= Severity::Error) {
        Some(error) => Err(Diagnostic { place: None, ..error }),
        None => Ok(spec),
    }
}

fn default_rule(path: Field) -> Option<(String, String)> {
    Some((String::new(), path.text()?.to_owned()))
}

fn read_rules(routes: Field, fallback: Option<(String, String)>) -> Vec<(String, String)> {
    let routes = routes.fields(&["rules", "default"]);
    let rules = routes.get("rules").items().map(|rule| {
        let rule = rule.fields(&["match", "path"]);
        if !rule.get("path").is_written() {
            rule.0.warn("a routing rule has no path, so its messages go to the app's root", "add `path`");
        }
        (rule.get("match").string(), rule.get("path").string())
    });
    rules.chain(default_rule(routes.get("default")).or(fallback)).collect()
}

fn read_spec(spec: Fields, routes: Vec<(String, String)>) -> SubscriptionSpec {
    let bulk = spec.get("bulkSubscribe").fields(&["enabled", "maxMessagesCount", "maxAwaitDurationMs"]);
    let number = |key| bulk.get(key).number("a whole number").unwrap_or(0);
    let limits = Bulk::new(number("maxMessagesCount"), number("maxAwaitDurationMs"));
    SubscriptionSpec {
        pubsub: spec.get("pubsubname").string(),
        topic: spec.get("topic").string(),
        metadata: spec.get("metadata").entries().map(|entry| (entry.name.to_owned(), entry.string())).collect(),
        routes,
        dead_letter_topic: spec.get("deadLetterTopic").string(),
        bulk: (bulk.get("enabled").flag() == Some(true)).then_some(limits),
    }
}
