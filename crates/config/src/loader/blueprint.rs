//! An app's resources as they are deployed: read without following any reference, and written without any secret.

use std::collections::BTreeMap;

use pillion_core::KnownOptions;
use serde_json::{Value as Json, json};

use super::Loader;
use crate::component::{BUILT_IN_STORE, Block, is_secret, literal_text, sidecar_keys, vault_kind};
use crate::documents::{Document, Kind, Scan};
use crate::yaml::{self, Node, Value};
use crate::{Diagnostic, Resources, Severity, text};

pub struct Blueprint {
    /// A pub/sub's options lack those that are references.
    pub resources: Resources,
    /// By component.
    pub options: BTreeMap<String, KnownOptions>,
    /// Components, Subscriptions and Resiliency. Their secrets are references to the variables of `secrets`.
    pub documents: Vec<Json>,
    /// The resiliency files of Container Apps, by component.
    pub component_policies: Vec<(String, Json)>,
    pub configurations: Vec<Json>,
    pub secrets: Vec<Secret>,
    /// That of the components, if they came from a cluster.
    pub namespace: Option<String>,
}

/// An option whose value is given at deployment.
#[derive(Clone, Debug)]
pub struct Secret {
    pub component: String,
    pub option: String,
    /// `None` where the sidecar asks a vault for it.
    pub variable: Option<String>,
    /// The name and key of the Kubernetes Secret that the component refers to.
    pub in_cluster: Option<(String, String)>,
}

impl Loader {
    /// It reads no variable, secrets file or vault, so it works where the secrets are not.
    pub fn blueprint(mut self) -> Blueprint {
        self.is_offline = true;
        let scan = Scan::of(&self.sources);
        let mut blueprint = Blueprint {
            resources: self.read(&scan),
            options: BTreeMap::new(),
            documents: Vec::new(),
            component_policies: Vec::new(),
            configurations: Vec::new(),
            secrets: Vec::new(),
            namespace: None,
        };
        let own = Vec::from_iter(scan.documents.iter().filter(|document| document.is_for(&self.identity)));
        for document in &own {
            let name = &document.name;
            match document.kind {
                Kind::Component => self.add_component(&mut blueprint, document, &own),
                Kind::Subscription | Kind::Resiliency => blueprint.documents.push(bare(&document.node, name)),
                Kind::ComponentResiliency => {
                    blueprint.component_policies.push((name.clone(), document.node.to_text_json()))
                }
                Kind::Configuration | Kind::Foreign => {}
            }
        }
        self.add_configurations(&mut blueprint);
        blueprint
    }

    fn add_component(&self, blueprint: &mut Blueprint, document: &Document, all: &[&Document]) {
        let (name, type_name) = (&document.name, document.type_name().to_lowercase());
        let pubsub = blueprint.resources.pubsub(name).cloned();
        let known: Option<Vec<_>> = match (&pubsub, vault_kind(self.vaults, &type_name)) {
            (Some(pubsub), _) => Some(pubsub.driver.options.iter().map(|it| it.name).chain(sidecar_keys()).collect()),
            (_, Some(vault)) => Some(vault.options.iter().map(|option| option.name).collect()),
            _ if type_name == "secretstores.local.env" || is_claim_store(&blueprint.resources, name) => None,
            _ => {
                if Block::of(&type_name) == Block::SecretStore {
                    let cause = format!("component {name:?} is left out, as its file is not deployed");
                    let remedy = "if the app itself reads this store, mount the file and add the component";
                    let notice = Diagnostic::new(Severity::Notice, cause, Some(document.place()), remedy);
                    blueprint.resources.diagnostics.push(notice);
                }
                return;
            }
        };
        // An option that nothing reads may be a misspelt secret.
        let is_read =
            |option: &str| known.as_ref().is_none_or(|all| all.iter().any(|it| it.eq_ignore_ascii_case(option)));
        let store_name = document.secret_store_name();
        let store = all.iter().find(|other| other.kind == Kind::Component && other.name == store_name);
        let store_type = store.map(|store| store.type_name().to_lowercase()).unwrap_or_default();
        let is_in_cluster =
            store_type == "secretstores.kubernetes" || store.is_none() && matches!(store_name, "" | BUILT_IN_STORE);
        let is_in_vault = !is_in_cluster && vault_kind(self.vaults, &store_type).is_some();

        let (mut entries, mut withheld, mut plain) = (Vec::new(), Vec::new(), Vec::new());
        for entry in document.option_entries() {
            let text = |key| entry.get(key).and_then(Node::text).filter(|text| !text.is_empty());
            let Some(option) = text("name").filter(|option| is_read(option)) else { continue };
            let value = entry.get("value").filter(|value| value.value != Value::Null).map(literal_text);
            let reference = entry.get("secretKeyRef").and_then(|reference| {
                let secret = reference.get("name")?.text()?;
                Some((secret.to_owned(), reference.get("key").and_then(Node::text).unwrap_or(secret).to_owned()))
            });
            let variable = text("envRef").filter(|_| value.is_none());
            let value = value.unwrap_or_default();
            let is_declared_secret = document.secret_options.iter().any(|secret| secret == option);
            if reference.is_none()
                && variable.is_none()
                && !is_declared_secret
                && (value.is_empty() || !is_secret(option, &value))
            {
                entries.push(json!({"name": option, "value": value}));
                plain.push((option, value));
                continue;
            }
            let variable = match reference.as_ref().filter(|_| is_in_vault) {
                Some((secret, key)) => {
                    entries.push(json!({"name": option, "secretKeyRef": {"name": secret, "key": key}}));
                    None
                }
                None => Some(variable.map_or_else(|| blueprint.free_variable(name, option), str::to_owned)),
            };
            entries.extend(variable.as_ref().map(|variable| json!({"name": option, "envRef": variable})));
            let in_cluster = reference.filter(|_| is_in_cluster);
            blueprint.secrets.push(Secret { component: name.clone(), option: option.into(), variable, in_cluster });
            withheld.push(option.to_owned());
        }

        let mut component = bare(&document.node, name);
        component["spec"] = json!({"type": document.type_name(), "version": "v1", "metadata": entries});
        if let Some(ignores) = document.node.get("spec").and_then(|spec| spec.get("ignoreErrors")) {
            component["spec"]["ignoreErrors"] = ignores.to_text_json();
        }
        if is_in_vault {
            component["auth"] = json!({"secretStore": store_name});
        }
        blueprint.documents.push(component);
        blueprint.namespace = blueprint.namespace.take().or(document.namespace.clone());
        // The reading has filled in the templates.
        let filled = |(option, value)| {
            (option, pubsub.as_ref().and_then(|it| it.options.get(option)).map_or(value, str::to_owned))
        };
        blueprint
            .options
            .insert(name.clone(), KnownOptions { plain: plain.into_iter().map(filled).collect(), withheld });
    }

    /// Their variables stay unexpanded, as they may hold secrets.
    fn add_configurations(&self, blueprint: &mut Blueprint) {
        for file in &self.sources.config_files {
            let documents = yaml::documents(file, &text::read_file(file).unwrap_or_default());
            let is_configuration = |node: &Node| {
                node.get("kind").and_then(Node::text).is_none_or(|kind| kind.eq_ignore_ascii_case("Configuration"))
            };
            let Some(node) = documents.into_iter().flatten().find(is_configuration) else { continue };
            let mut configuration = bare(&node, "configuration");
            if remove_headers(&mut configuration) {
                let cause = "configuration: its tracing headers are left out, as they may hold secrets";
                let remedy = "set OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_HEADERS on the sidecar instead";
                let warning = Diagnostic::new(Severity::Warning, cause, Some(node.mark.place(file)), remedy);
                blueprint.resources.diagnostics.push(warning);
            }
            blueprint.configurations.push(configuration);
        }
    }
}

impl Blueprint {
    fn free_variable(&self, component: &str, option: &str) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
        let mut name: String = format!("PILLION_{component}_{option}").chars().map(plain).collect();
        while self.secrets.iter().any(|secret| secret.variable.as_ref() == Some(&name)) {
            name.push('X');
        }
        name
    }
}

fn is_claim_store(resources: &Resources, name: &str) -> bool {
    resources.pubsubs.iter().any(|pubsub| pubsub.claim_stores.iter().any(|store| store.name == name))
}

fn remove_headers(value: &mut Json) -> bool {
    let Some(entries) = value.as_object_mut() else { return false };
    let before = entries.len();
    entries.retain(|key, _| !key.eq_ignore_ascii_case("headers"));
    let removed = before != entries.len();
    entries.values_mut().map(remove_headers).filter(|removed| *removed).count() > 0 || removed
}

/// Without what a cluster adds: the annotation of the last `kubectl apply` repeats every value, secret or not.
fn bare(node: &Node, name: &str) -> Json {
    let mut document = json!({"metadata": {"name": name}});
    let annotations = node.get("metadata").and_then(|it| it.get("annotations")).map_or(&[][..], Node::entries);
    for ours in annotations.iter().filter(|annotation| annotation.key.starts_with("pillion/")) {
        document["metadata"]["annotations"][&*ours.key] = ours.node.to_text_json();
    }
    for key in ["apiVersion", "kind", "spec", "scopes"] {
        if let Some(value) = node.get(key) {
            document[key] = value.to_text_json();
        }
    }
    document
}
