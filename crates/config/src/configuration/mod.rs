//! The Configuration resource, given with `--config`.

mod access;
mod layers;
mod metrics;
mod tracing;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use access::{ApiRules, SecretScopes};
use layers::Layers;
pub use metrics::{LabelRules, MetricsSettings};
pub use tracing::{Otlp, Tracing};

use crate::documents::Document;
use crate::yaml::{self, Node, Report};
use crate::{Diagnostic, Identity, Place, Severity, text};

const HOT_RELOAD: &str = "HotReload";
const PIPELINES: [&str; 2] = ["httpPipeline", "appHttpPipeline"];
const READ_KEYS: &[&str] = &["tracing", "metrics", "metric", "api", "secrets", "components", "logging", "features"];
/// They have no effect on pub/sub.
const OTHER_KEYS: &[&str] = &["mtls", "accessControl", "nameResolution", "wasm", "workflow"];

#[derive(Clone, Debug, PartialEq)]
pub struct Configuration {
    pub tracing: Tracing,
    pub metrics: MetricsSettings,
    pub api: ApiRules,
    pub secret_scopes: SecretScopes,
    pub api_logging: ApiLogging,
    /// Enabled features as the metadata API lists them.
    pub features: Vec<String>,
    pub hot_reload: bool,
    /// `components.deny`: each a `type` or `type/version`.
    pub denied_components: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ApiLogging {
    pub enabled: bool,
    pub obfuscate_urls: bool,
    pub omit_health_checks: bool,
}

impl Default for Configuration {
    fn default() -> Self {
        Self::read(&Layers::default())
    }
}

impl Configuration {
    /// `None` if it is invalid.
    pub(crate) fn load(files: &[PathBuf], identity: &Identity, diagnostics: &mut Vec<Diagnostic>) -> Option<Self> {
        let mut found = Vec::new();
        let parsed: Vec<_> = files.iter().filter_map(|file| Some((file, parse(file, identity, &mut found)?))).collect();
        let reports: Vec<_> =
            parsed.iter().map(|(file, _)| Report::new(file, "configuration", Severity::Fatal)).collect();
        let roots: Layers = reports.iter().zip(&parsed).map(|(report, (_, node))| report.root(node)).collect();
        let roots = roots.fields(&["apiVersion", "kind", "metadata", "spec"]);
        let spec = roots.get("spec").fields(&[READ_KEYS, &PIPELINES, OTHER_KEYS].concat());
        refuse_middleware(&spec);
        let mut configuration = Self::read(&spec);
        configuration.tracing = Tracing::read(&spec.get("tracing"), identity, &mut found);

        found.extend(reports.into_iter().flat_map(Report::finish));
        let is_valid = found.iter().all(|diagnostic| diagnostic.severity < Severity::Fatal);
        diagnostics.append(&mut found);
        is_valid.then_some(configuration)
    }

    fn read(spec: &Layers) -> Self {
        let logging = spec.get("logging").fields(&["apiLogging"]).get("apiLogging");
        let logging = logging.fields(&["enabled", "obfuscateURLs", "omitHealthChecks"]);
        let mut features = BTreeMap::from([(HOT_RELOAD, true)]);
        for feature in spec.get("features").items() {
            let feature = feature.fields(&["name", "enabled"]);
            let enabled = feature.get("enabled").flag().unwrap_or(false);
            features.extend(feature.get("name").text().map(|name| (name, enabled)));
        }
        features.retain(|_, enabled| *enabled);
        Self {
            tracing: Tracing::default(),
            metrics: MetricsSettings::read(&spec.get("metric").under(spec.get("metrics"))),
            api: ApiRules::read(&spec.get("api")),
            secret_scopes: SecretScopes::read(&spec.get("secrets")),
            api_logging: ApiLogging {
                enabled: logging.get("enabled").flag(false),
                obfuscate_urls: logging.get("obfuscateURLs").flag(false),
                omit_health_checks: logging.get("omitHealthChecks").flag(false),
            },
            hot_reload: features.contains_key(HOT_RELOAD),
            features: features.into_keys().map(str::to_owned).collect(),
            denied_components: spec
                .get("components")
                .fields(&["deny"])
                .get("deny")
                .items()
                .map(|t| t.string())
                .collect(),
        }
    }

    pub(crate) fn denies(&self, component: &Document) -> bool {
        let own_version = Some(component.version()).filter(|version| !version.is_empty()).unwrap_or("v1");
        self.denied_components.iter().any(|rule| {
            let (type_name, version) = rule.split_once('/').unwrap_or((rule, own_version));
            type_name.eq_ignore_ascii_case(component.type_name()) && version.eq_ignore_ascii_case(own_version)
        })
    }
}

/// The file's Configuration: its first document, unless a later one is of that kind.
fn parse(file: &Path, identity: &Identity, diagnostics: &mut Vec<Diagnostic>) -> Option<Node> {
    let text = text::read_file(file).inspect_err(|error| {
        let (cause, remedy) = (format!("cannot read the configuration: {error}"), "name a YAML file with --config");
        diagnostics.push(Diagnostic::new(Severity::Fatal, cause, Some(Place::whole(file)), remedy));
    });
    let text = variables::expand(&text.ok()?, file, identity, diagnostics);
    if text.trim().is_empty() {
        diagnostics.push(Diagnostic::empty_file(file));
    }
    let is_other_kind = |node: &Node| {
        node.get("kind").and_then(Node::text).is_some_and(|kind| !kind.eq_ignore_ascii_case("Configuration"))
    };
    let mut documents = yaml::documents(file, &text);
    let index = documents.iter().position(|document| !document.as_ref().is_ok_and(is_other_kind)).unwrap_or(0);
    let document = (!documents.is_empty()).then(|| documents.swap_remove(index))?;
    document.map_err(|error| diagnostics.push(Diagnostic { severity: Severity::Fatal, ..error })).ok()
}

fn refuse_middleware(spec: &Layers) {
    for pipeline in PIPELINES {
        if let Some(handler) = spec.get(pipeline).fields(&["handlers"]).get("handlers").items().next() {
            handler.fail(
                format!(
                    "Pillion does not run the middleware in {pipeline}, and skipping it could remove authentication"
                ),
                format!("move that work into the app or a proxy, then remove {pipeline}"),
            );
        }
    }
}
