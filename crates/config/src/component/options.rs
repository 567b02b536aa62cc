//! A component's `spec.metadata`: values, references to secrets and variables, and templates.

use std::collections::HashSet;

use pillion_core::{OptionError, Options};

use super::secret_store::{Miss, is_reserved_variable};
use super::{BUILT_IN_STORE, Block, Component, Surroundings, vault_kind};
use crate::diagnostic::{closest, suggest};
use crate::yaml::{Field, Fields, Node, Value};
use crate::{Identity, Severity};

/// One entry, with its reference resolved and its templates still in it.
pub(super) struct Written<'a> {
    pub name: &'a str,
    pub value: String,
    pub at: Field<'a>,
    /// What daprd would make of the value, where it takes it for a number and changes it.
    pub as_number: Option<String>,
}

impl<'a> Component<'a> {
    /// The entries whose names are `wanted`. One whose reference leads nowhere fails the component.
    pub(super) fn options(&self, around: &Surroundings, wanted: impl Fn(&str) -> bool) -> Vec<Written<'a>> {
        let (mut options, mut seen) = (Vec::new(), HashSet::new());
        for at in self.spec.get("metadata").items() {
            let entry = at.secret_fields(&["name", "value", "secretKeyRef", "envRef", "secretRef"]);
            let Some(name) = entry.get("name").required().filter(|name| wanted(name)) else { continue };
            if !seen.insert(name.to_lowercase()) {
                at.warn(format!("option {name} is repeated; the last one counts"), "keep one");
            }
            let has_reference = at.node().is_some_and(has_reference);
            if has_reference && around.is_offline {
                continue;
            }
            if !has_reference && at.node().is_some_and(|entry| entry.get("value").is_none()) {
                at.warn(format!("option {name} has no value"), "give it a value or a reference, or remove it");
            }
            let literal = entry.get("value").node();
            let value = match self.follow_reference(entry, around) {
                Some(Ok(value)) => value,
                None => literal.map(literal_text).unwrap_or_default(),
                Some(Err((field, problem, remedy))) => {
                    let fallback = literal.map(literal_text).unwrap_or_default();
                    let cause = format!("option {name} {problem}");
                    if fallback.is_empty() {
                        field.fail(cause, remedy);
                    } else {
                        field.note(Severity::Error, format!("{cause}, so its written value is used"), remedy);
                    }
                    fallback
                }
            };
            let number = literal.filter(|node| node.text() == Some(&value)).and_then(Node::typed);
            let as_number = number.filter(|typed| typed.is_number()).map(|n| n.to_string()).filter(|n| *n != value);
            options.push(Written { name, value, at, as_number });
        }
        options
    }

    /// `None` if the entry has no reference that counts.
    fn follow_reference(
        &self,
        entry: Fields<'a>,
        around: &Surroundings,
    ) -> Option<Result<String, (Field<'a>, String, String)>> {
        let (variable, secret, file_secret) = (entry.get("envRef"), entry.get("secretKeyRef"), entry.get("secretRef"));
        let (field, result) = if let Some(name) = variable.text().filter(|_| !entry.get("value").is_written()) {
            (variable, read_variable(name, around.identity))
        } else if secret.is_written() {
            let reference = secret.fields(&["name", "key"]);
            let name = reference.get("name").required()?;
            (secret, self.read_secret(secret, name, reference.get("key").text().unwrap_or(name), around))
        } else {
            let problem = format!("needs the secret {:?}, which has no value in this file", file_secret.text()?);
            let remedy = "give it one under `secrets` or set `secretStoreComponent`; outside a Container Apps file, \
                          use secretKeyRef";
            (file_secret, Err((problem, remedy.into())))
        };
        let falls_back = result.as_ref().is_ok_and(String::is_empty);
        (!falls_back).then(|| result.map_err(|(problem, remedy)| (field, problem, remedy)))
    }

    fn read_secret(&self, at: Field, name: &str, key: &str, around: &Surroundings) -> Result<String, (String, String)> {
        let needs = |detail: String| format!("needs the secret {name:?}, but {detail}");
        let built_in = self.document.uses_built_in_store(around.identity).then_some(BUILT_IN_STORE);
        let Some(store_name) = self.store.text().or(built_in) else {
            return Err((needs("no secret store is named".into()), "add `auth.secretStore`, beside `spec`".into()));
        };
        let mut stores = around.stores.iter();
        if let Some((_, store)) =
            stores.find(|(document, _)| document.name == store_name && document.meets(self.document))
        {
            return store.entry(name, key).or_else(|miss| match miss {
                Miss::Absent(detail, remedy) => Err((needs(detail), remedy)),
                // This fails the component, whatever value is written beside the reference.
                Miss::Unanswered(detail, remedy) => {
                    at.fail(format!("an option {}", needs(detail)), remedy);
                    Ok(String::new())
                }
            });
        }
        let (detail, remedy) = match around.declared.iter().find(|component| component.name == store_name) {
            Some(store)
                if Block::of(&store.type_name) == Block::SecretStore
                    || vault_kind(around.vaults, &store.type_name).is_some() =>
            {
                ("is not loaded".to_owned(), format!("check it and its scopes at {}", store.place))
            }
            Some(store) if store.type_name.eq_ignore_ascii_case("secretstores.azure.keyvault") => (
                "is a Key Vault, which this build of Pillion cannot read secrets from".into(),
                "build it with `--features keyvault`".into(),
            ),
            Some(store) => (
                format!("has the type {}, which Pillion cannot read secrets from", store.type_name),
                "pass the secret in a variable and use envRef, or use a secretstores.local.file store".into(),
            ),
            None => {
                let known = around.stores.iter().map(|(document, _)| document.name.as_str());
                ("does not exist".into(), suggest(store_name, known, "add it, or use envRef"))
            }
        };
        Err((needs(format!("secret store {store_name:?} {detail}")), remedy))
    }

    pub(super) fn fill_templates(&self, written: &[Written], identity: &Identity) -> Vec<(String, String)> {
        let fill = |option: &Written| {
            if !option.value.contains('{') {
                return option.value.clone();
            }
            let pod_name = match &identity.pod_name {
                Some(name) => name,
                // A check of the files for no app in particular runs outside any pod.
                None if identity.app_id.is_empty() || !option.value.contains("{podName}") => "pod",
                None => {
                    let cause = format!("option {} uses {{podName}}, but POD_NAME is not set", option.name);
                    option.at.fail_as(self.cannot_start, cause, "set POD_NAME, or use {uuid}");
                    ""
                }
            };
            let mut pieces = option.value.split("{uuid}");
            let first = pieces.next().unwrap_or_default().to_owned();
            pieces
                .fold(first, |value, piece| value + &pillion_core::random_id().to_string() + piece)
                .replace("{podName}", pod_name)
                .replace("{namespace}", &format!("{}.{}", identity.namespace_or_default(), identity.app_id))
                .replace("{appID}", &identity.app_id)
        };
        written.iter().map(|option| (option.name.to_owned(), fill(option))).collect()
    }

    /// Where the option that counts is written, or else where it would be.
    pub(super) fn option_field(&self, written: &[Written<'a>], name: &str) -> Field<'a> {
        find(written, name).map_or(self.spec.get("metadata"), |option| option.at)
    }

    pub(super) fn refuse_options(&self, written: &[Written<'a>], errors: Vec<OptionError>, severity: Severity) {
        for error in errors {
            let remedy = match find(written, error.option) {
                Some(_) => "correct or remove this entry".to_owned(),
                None => format!("add `- name: {}` with a value under `metadata`", error.option),
            };
            self.option_field(written, error.option).fail_as(severity, error.to_string(), remedy);
        }
    }
}

pub(super) fn has_reference(entry: &Node) -> bool {
    ["secretKeyRef", "envRef", "secretRef"].iter().any(|key| entry.get(key).is_some_and(|it| it.value != Value::Null))
}

pub(super) fn find<'w, 'a>(written: &'w [Written<'a>], name: &str) -> Option<&'w Written<'a>> {
    written.iter().rfind(|option| option.name.eq_ignore_ascii_case(name))
}

pub(super) fn unfilled(written: &[Written]) -> Options {
    written.iter().map(|option| (option.name, &option.value)).collect()
}

/// Warns of options that nothing reads, and of values that daprd would read otherwise.
pub(super) fn check_options<'k>(written: &[Written], known: impl Iterator<Item = &'k str> + Clone) {
    for Written { name, at, as_number, .. } in written {
        if !known.clone().any(|known| known.eq_ignore_ascii_case(name)) {
            let remedy = closest(name, known.clone()).map(|meant| format!("did you mean {meant:?}?"));
            at.warn(format!("unknown option {name:?} is ignored"), remedy.as_deref().unwrap_or("remove it"));
        } else if as_number.is_some() {
            let cause = format!("option {name} is used as typed, but daprd would take it for a number and rewrite it");
            at.warn(cause, "put it in quotes if it is text, or write it as a plain number");
        }
    }
}

/// A scalar stays as typed, so the password `007` does not become `7`. Anything else becomes JSON, as in daprd.
pub(crate) fn literal_text(node: &Node) -> String {
    // Without quotes, YAML reads the template `{uuid}` as a mapping.
    if let [only] = node.entries()
        && only.node.value == Value::Null
        && ["uuid", "podName", "appID", "namespace"].contains(&&*only.key)
    {
        return format!("{{{}}}", only.key);
    }
    node.text().map_or_else(|| node.to_json().to_string(), str::to_owned)
}

fn read_variable(name: &str, identity: &Identity) -> Result<String, (String, String)> {
    let needs = |detail: &str| format!("needs the variable {name:?}, which {detail}");
    if is_reserved_variable(name) || name.contains(' ') {
        return Err((needs("components may not read"), "use a name without spaces that is not Dapr's own".into()));
    }
    if identity.variable("DAPR_ENV_KEYS").is_some_and(|keys| !keys.split(' ').any(|key| key == name.to_uppercase())) {
        return Err((needs("is not in DAPR_ENV_KEYS"), "add it there, in upper case".into()));
    }
    identity.lookup(name).ok_or_else(|| (needs("is not set"), "set it, even if to nothing".into()))
}
