//! The files of Azure Container Apps, which have no `kind` and no name.

use crate::yaml::{Node, Value};

pub(crate) const RESILIENCY_KEYS: [&str; 2] = ["inboundPolicy", "outboundPolicy"];

pub(crate) fn is_component(node: &Node) -> bool {
    node.get("componentType").is_some()
}

pub(crate) fn is_resiliency(node: &Node) -> bool {
    RESILIENCY_KEYS.iter().any(|key| node.get(key).is_some())
}

/// The names of the options that have a `secretRef`.
pub(crate) fn secret_options(file: &Node) -> Vec<String> {
    let options = file.get("metadata").map_or(&[][..], Node::items).iter();
    let secrets = options.filter(|option| option.get("secretRef").is_some());
    secrets.filter_map(|option| Some(option.get("name")?.text()?.to_owned())).collect()
}

/// The same component in Dapr's form. Places still point into the user's file, and what cannot be translated, such
/// as a `secretRef` to nothing, stays for the component's reader to report.
pub(crate) fn to_component(file: &Node, name: &str) -> Node {
    let text = |text: &str| file.with(Value::Scalar { text: text.into(), plain: false });
    let store = file.get("secretStoreComponent").filter(|store| store.text().is_some_and(|name| !name.is_empty()));
    let secret = |reference: &Node| match store {
        Some(_) => Some(("secretKeyRef", reference.map([("name", reference.clone())]))),
        None => {
            let mut secrets = file.get("secrets")?.items().iter();
            let secret = secrets.rfind(|secret| secret.get("name").and_then(Node::text) == reference.text())?;
            Some(("value", secret.get("value")?.clone()))
        }
    };
    let option = |item: &Node| match item.get("secretRef").and_then(secret) {
        Some(resolved) => {
            let others = item.entries().iter().filter(|entry| !is_one_of(&entry.key, &["secretRef", resolved.0]));
            item.map(others.map(|entry| (&*entry.key, entry.node.clone())).chain([resolved.clone()]))
        }
        None => item.clone(),
    };

    let spec =
        file.entries().iter().filter(|entry| !is_one_of(&entry.key, &["scopes", "secrets", "secretStoreComponent"]));
    let spec = spec.map(|entry| match &entry.node.value {
        _ if is_one_of(&entry.key, &["componentType"]) => ("type", entry.node.clone()),
        Value::List(items) if is_one_of(&entry.key, &["metadata"]) => {
            ("metadata", entry.node.with(Value::List(items.iter().map(option).collect())))
        }
        _ => (&*entry.key, entry.node.clone()),
    });
    let always = [
        ("apiVersion", text("dapr.io/v1alpha1")),
        ("kind", text("Component")),
        ("metadata", file.map([("name", text(name))])),
        ("spec", file.map(spec)),
    ];
    let scopes = file.get("scopes").map(|scopes| ("scopes", scopes.clone()));
    let auth = store.map(|store| ("auth", store.map([("secretStore", store.clone())])));
    file.map(always.into_iter().chain(scopes).chain(auth))
}

fn is_one_of(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(key))
}
