//! Dapr's YAML files as checked, typed resources, with a diagnostic for every mistake.

mod component;
mod configuration;
mod container_apps;
mod diagnostic;
mod documents;
mod expression;
mod fingerprint;
mod foreign;
mod kubeconfig;
mod loader;
mod resiliency;
mod resources;
mod run_file;
mod settings;
mod sources;
mod subscription;
mod text;
mod workload;
mod yaml;

pub use component::{ClaimStore, Claims, PubSub, SecretStore, TopicScopes};
pub use configuration::{
    ApiLogging, ApiRules, Configuration, LabelRules, MetricsSettings, Otlp, SecretScopes, Tracing,
};
pub use diagnostic::{Diagnostic, Place, Severity, closest, listed, printable, steers_terminal, suggest};
pub use expression::IdempotencyKey;
pub use fingerprint::Fingerprint;
pub use foreign::{DaprdResources, Foreign};
pub use kubeconfig::read_kubeconfig;
pub use loader::{Blueprint, Loader, Secret};
pub use resiliency::{BreakerCounts, BreakerPolicy, Matching, Policies, RetryPause, RetryPolicy, Trip};
pub use resources::{Declared, Resources, Scopes};
pub use run_file::{LogDestination, RunApp, RunFile, Scale};
pub use settings::Settings;
pub use sources::{DEFAULT_EMBEDDED_PATH, Identity, Sources};
pub use subscription::{Bulk, Origin, Routes, Subscription, SubscriptionSpec, drift, export};
pub use workload::{Pod, Trigger, Workload, Workloads};
pub use yaml::quoted;
