//! The types and signatures that the engine and the API are being written against.
#![allow(unused_variables, clippy::unimplemented)]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Descriptor, Drivers, Group, Metadata, Options};

use crate::{Diagnostic, Identity, Place, Sources};

/// Reads one app's resources, again and again. What a later reading finds broken keeps its last good version.
pub struct Loader {}

impl Loader {
    pub fn new(sources: Sources, identity: Identity, drivers: Drivers) -> Self {
        unimplemented!()
    }
    pub fn load(&mut self) -> Resources {
        unimplemented!()
    }
}

/// What one app may use. Equal values mean that nothing changed.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    /// Only those whose options the driver accepted.
    pub pubsubs: Vec<Arc<PubSub>>,
    pub secret_stores: Vec<Arc<SecretStore>>,
    /// In load order, a changed one last. It holds even those that cannot run, and several for one topic.
    pub subscriptions: Vec<Arc<Subscription>>,
    pub resiliency_names: Vec<String>,
    pub configuration: Configuration,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PubSub {
    pub name: String,
    /// `spec.type` and `spec.version`, for the metadata API.
    pub type_name: String,
    pub version: String,
    pub driver: &'static Descriptor,
    /// Resolved, with `consumerID` always present.
    pub options: Options,
    pub consumer_id: String,
    pub per_process: bool,
    /// The namespace, if the component is namespace-scoped.
    pub topic_prefix: String,
    pub scopes: TopicScopes,
    pub defaults: Settings,
    pub inbound: Policies,
    pub outbound: Policies,
}

impl PubSub {
    /// `topic` as the app names it.
    pub fn group(&self, topic: &str, metadata: &Metadata) -> Group {
        unimplemented!()
    }
}

/// The topics that this app may use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicScopes {}

impl TopicScopes {
    pub fn may_publish(&self, topic: &str) -> bool {
        unimplemented!()
    }
    pub fn may_subscribe(&self, topic: &str) -> bool {
        unimplemented!()
    }
}

/// Pillion's own settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub max_concurrency: Option<usize>,
    /// 0 means no limit.
    pub max_attempts: Option<u32>,
    pub expected_duration: Option<Duration>,
}

impl Settings {
    /// These settings, with a component's `defaults` where none is written.
    pub fn or(&self, defaults: &Self) -> Self {
        unimplemented!()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    pub timeout: Option<Duration>,
    pub retry: Option<RetryPolicy>,
    pub breaker: Option<BreakerPolicy>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RetryPolicy {
    pub name: String,
    pub pause: RetryPause,
    /// Retries after the first attempt; `None` means no limit.
    pub max_retries: Option<u32>,
    pub matching: Matching,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryPause {
    Constant(Duration),
    /// Times 1.5 at each retry, with jitter.
    Exponential {
        first: Duration,
        longest: Duration,
    },
}

/// The status codes that are worth a retry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matching {}

impl Matching {
    pub fn http(&self, status: u16) -> bool {
        unimplemented!()
    }
    pub fn grpc(&self, code: u16) -> bool {
        unimplemented!()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct BreakerPolicy {
    pub name: String,
    pub trip: Trip,
    /// How long it stays open.
    pub timeout: Duration,
    /// Calls let through while half-open; at least 1.
    pub max_requests: u32,
    /// How often the counts reset while closed.
    pub interval: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BreakerCounts {
    pub requests: u64,
    pub total_successes: u64,
    pub total_failures: u64,
    pub consecutive_successes: u64,
    pub consecutive_failures: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trip {}

impl Trip {
    pub fn is_met(&self, counts: &BreakerCounts) -> bool {
        unimplemented!()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Declarative,
    Programmatic,
    Streaming,
}

/// A subscription as a file or an app states it. It deserialises from one entry of `/dapr/subscribe`.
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

impl SubscriptionSpec {
    /// Reads the answer to `GET /dapr/subscribe`: keys in any case, `null` anywhere, an empty body.
    /// The outer error is an answer that is no JSON list; an inner one is an entry that cannot be read.
    pub fn list_from_json(body: &[u8]) -> Result<Vec<Result<Self, Diagnostic>>, Diagnostic> {
        unimplemented!()
    }

    /// Compiles the rules and reads the settings.
    pub fn check(self, origin: Origin) -> Result<Subscription, Vec<Diagnostic>> {
        unimplemented!()
    }
}

/// Equality leaves `place` out, so that moving a resource restarts nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    pub origin: Origin,
    /// `metadata.name`; empty unless declarative.
    pub name: String,
    pub place: Option<Place>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bulk {
    pub max_messages: usize,
    pub max_wait: Duration,
}

impl Bulk {
    /// Zero or less means Dapr's default.
    pub fn new(max_messages_count: i64, max_await_duration_ms: i64) -> Self {
        unimplemented!()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {}

impl Routes {
    pub fn is_empty(&self) -> bool {
        unimplemented!()
    }
    /// `(match, path)` as written; the default has an empty match.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        std::iter::empty()
    }
    /// The path of the first rule that matches. `event` is a JSON object, and is parsed only if a rule reads it.
    pub fn choose(&self, event: &[u8]) -> Result<Option<&str>, String> {
        unimplemented!()
    }
}

#[derive(Debug, PartialEq)]
pub struct SecretStore {
    pub name: String,
    pub type_name: String,
    pub version: String,
}

impl SecretStore {
    /// The entries of one secret. The error is the store's own cause, as Dapr's API words it.
    pub fn get(&self, name: &str) -> Result<BTreeMap<String, String>, String> {
        unimplemented!()
    }
    pub fn all(&self) -> BTreeMap<String, BTreeMap<String, String>> {
        unimplemented!()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Configuration {
    pub tracing: Tracing,
    pub metrics: MetricsSettings,
    pub api: ApiRules,
    pub secret_scopes: SecretScopes,
    pub api_logging: ApiLogging,
    /// Enabled features as the metadata API lists them.
    pub features: Vec<String>,
    pub hot_reload: bool,
}

/// With the `OTEL_*` variables applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tracing {
    /// `None` if not written.
    pub sampling_rate: Option<f64>,
    /// The full URL.
    pub zipkin: Option<String>,
    pub otlp: Option<Otlp>,
    pub stdout: bool,
    /// `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES`, as resource attributes.
    pub resource: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Otlp {
    /// Host and port, and any path; no scheme.
    pub endpoint: String,
    pub grpc: bool,
    pub secure: bool,
    /// They may hold secrets.
    pub headers: Options,
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MetricsSettings {
    pub enabled: bool,
    /// In milliseconds, rising; Dapr's defaults unless written.
    pub latency_buckets: Vec<f64>,
    pub record_error_codes: bool,
    /// `http.increasedCardinality`.
    pub http_paths: bool,
    /// `http.excludeVerbs`.
    pub exclude_verbs: bool,
    pub rules: LabelRules,
}

/// `rules` and `http.pathMatching`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelRules {}

impl LabelRules {
    /// The value that a label of a metric is given.
    pub fn rewrite(&self, metric: &str, label: &str, value: &str) -> String {
        unimplemented!()
    }
    /// `None` unless `pathMatching` is written; then the matching pattern, or "" if there is none.
    pub fn match_path(&self, path: &str) -> Option<&str> {
        unimplemented!()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ApiLogging {
    pub enabled: bool,
    pub obfuscate_urls: bool,
    pub omit_health_checks: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiRules {}

impl ApiRules {
    /// `path` is normalised and decoded, such as `/v1.0/publish/p/t`. Health is always allowed.
    pub fn allows_http(&self, path: &str) -> bool {
        unimplemented!()
    }
    /// `method` is the full name, such as `/dapr.proto.runtime.v1.Dapr/PublishEvent`. It knows the methods of
    /// other building blocks too, as those may be forwarded.
    pub fn allows_grpc(&self, method: &str) -> bool {
        unimplemented!()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecretScopes {}

impl SecretScopes {
    pub fn allows(&self, store: &str, secret: &str) -> bool {
        unimplemented!()
    }
}
