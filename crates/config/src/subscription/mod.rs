//! Subscriptions, wherever they are stated.

mod diagnose;
mod export;
mod read;
mod routes;

use std::time::Duration;

use pillion_core::{Metadata, Options};
use serde::{Deserialize, Serialize};

pub(crate) use diagnose::diagnose;
pub use export::{drift, export};
pub(crate) use read::read_document;
pub use routes::Routes;

use crate::{Diagnostic, Place, Scopes, Settings, Severity};

const RAW_PAYLOAD: &str = "rawPayload";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Declarative,
    Programmatic,
    Streaming,
}

/// A subscription as a file or an app states it.
#[derive(Clone, Debug, Default)]
pub struct SubscriptionSpec {
    pub pubsub: String,
    pub topic: String,
    pub metadata: Metadata,
    /// `(match, path)` in order, the default last with an empty match.
    pub routes: Vec<(String, String)>,
    pub dead_letter_topic: String,
    pub bulk: Option<Bulk>,
}

/// Equality leaves `place` and `scopes` out, so that moving a resource restarts nothing.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub origin: Origin,
    /// `metadata.name`; empty unless it is from a file.
    pub name: String,
    pub place: Option<Place>,
    pub scopes: Scopes,
    pub pubsub: String,
    pub topic: String,
    pub metadata: Metadata,
    /// Empty if it has no usable route: then it is listed, and must not run.
    pub routes: Routes,
    pub dead_letter_topic: Option<String>,
    pub bulk: Option<Bulk>,
    pub raw_payload: bool,
    pub settings: Settings,
}

impl Subscription {
    pub fn spec(&self) -> SubscriptionSpec {
        SubscriptionSpec {
            pubsub: self.pubsub.clone(),
            topic: self.topic.clone(),
            metadata: self.metadata.clone(),
            routes: self.routes.iter().map(|(condition, path)| (condition.into(), path.into())).collect(),
            dead_letter_topic: self.dead_letter_topic.clone().unwrap_or_default(),
            bulk: self.bulk,
        }
    }

    /// How a diagnostic names it.
    pub fn subject(&self) -> String {
        subject(&self.name, &self.topic)
    }

    pub fn for_app(self, app_id: &str) -> Self {
        Self { scopes: Scopes::of_app(app_id), ..self }
    }
}

impl PartialEq for Subscription {
    fn eq(&self, other: &Self) -> bool {
        let Self { origin, name, place: _, pubsub, topic, metadata, routes, dead_letter_topic, bulk, .. } = other;
        (&self.origin, &self.name, &self.pubsub, &self.topic) == (origin, name, pubsub, topic)
            && (&self.metadata, &self.routes, &self.dead_letter_topic) == (metadata, routes, dead_letter_topic)
            && (&self.bulk, self.raw_payload, &self.settings) == (bulk, other.raw_payload, &other.settings)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bulk {
    pub max_messages: usize,
    pub max_wait: Duration,
}

impl Bulk {
    /// Zero or less means Dapr's default.
    pub fn new(max_messages_count: i64, max_await_duration_ms: i64) -> Self {
        let or = |written: i64, default| if written > 0 { written.min(i32::MAX.into()) } else { default };
        Self {
            max_messages: or(max_messages_count, 100) as usize,
            max_wait: Duration::from_millis(or(max_await_duration_ms, 1000) as u64),
        }
    }
}

/// Why a spec is no subscription.
struct Mistake {
    about: About,
    cause: String,
    remedy: String,
}

enum About {
    Field(&'static str),
    MetadataKey(&'static str),
    Rule(usize),
}

impl SubscriptionSpec {
    /// Compiles the rules and reads the settings. [`crate::Resources::diagnose`] finds what else is wrong.
    pub fn check(self, origin: Origin) -> Result<Subscription, Vec<Diagnostic>> {
        let subject = subject("", &self.topic);
        let diagnostic = |Mistake { cause, remedy, .. }| {
            Diagnostic::new(Severity::Error, format!("{subject}: {cause}"), None, remedy)
        };
        self.compile(origin).map_err(|mistakes| mistakes.into_iter().map(diagnostic).collect())
    }

    fn compile(self, origin: Origin) -> Result<Subscription, Vec<Mistake>> {
        let mut mistakes = Vec::new();
        for (field, value) in [("pubsubname", &self.pubsub), ("topic", &self.topic)] {
            if value.is_empty() {
                let (cause, remedy) = (format!("{field} is missing"), format!("add {field}"));
                mistakes.push(Mistake { about: About::Field(field), cause, remedy });
            }
        }

        // The JavaScript SDK sends each value as JSON, so text arrives in quotes.
        let unquoted = |value: &String| serde_json::from_str(value).unwrap_or_else(|_| value.clone());
        let options: Options = self.metadata.iter().map(|(key, value)| (key, unquoted(value))).collect();
        let mut reader = options.reader();
        let raw_payload = reader.flag(RAW_PAYLOAD).unwrap_or(false);
        let settings = Settings::read(&mut reader);
        mistakes.extend(reader.finish().err().into_iter().flatten().map(|error| Mistake {
            about: About::MetadataKey(error.option),
            cause: format!("{} has an invalid value", error.option),
            remedy: format!("it {}", error.problem),
        }));

        let routes = Routes::compile(self.routes).unwrap_or_else(|errors| {
            let remedy = r#"write its match as a CEL condition, such as event.type == "order""#;
            let mistake = |(index, cause)| Mistake { about: About::Rule(index), cause, remedy: remedy.into() };
            mistakes.extend(errors.into_iter().map(mistake));
            Routes::default()
        });
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        Ok(Subscription {
            origin,
            name: String::new(),
            place: None,
            scopes: Scopes::default(),
            pubsub: self.pubsub,
            topic: self.topic,
            metadata: self.metadata,
            routes,
            dead_letter_topic: Some(self.dead_letter_topic).filter(|topic| !topic.is_empty()),
            bulk: self.bulk,
            raw_payload,
            settings,
        })
    }
}

fn subject(name: &str, topic: &str) -> String {
    if name.is_empty() { format!("subscription to {topic:?}") } else { format!("subscription {name:?}") }
}
