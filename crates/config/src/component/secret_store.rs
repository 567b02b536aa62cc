//! Secret stores: Dapr's two local ones, and vaults.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use pillion_core::{Metadata, Options, Vault};
use serde_json::value::RawValue;

use super::options::check_options;
use super::vault::{Remote, vault_kind};
use super::{Component, Surroundings};
use crate::diagnostic::closest;
use crate::{Identity, Severity, text};

const FILE: &str = "secretstores.local.file";
const ENV: &str = "secretstores.local.env";
pub(super) const TYPES: [&str; 2] = [FILE, ENV];
/// Each level of a secrets file is parsed again, and its name repeated in all below it.
const DEEPEST: usize = 32;
const LONGEST_NAME: usize = 1024;
const MOST_ENTRIES: usize = 100_000;

type Entries = BTreeMap<String, String>;

#[derive(Debug, PartialEq)]
pub struct SecretStore {
    pub name: String,
    pub type_name: String,
    pub version: String,
    secrets: Secrets,
}

#[derive(PartialEq)]
enum Secrets {
    File(BTreeMap<String, Entries>),
    Env { prefix: String, identity: Identity },
    Vault(Remote),
}

/// Why a reference has no value: a cause and a remedy.
pub(super) enum Miss {
    Absent(String, String),
    /// The store could not say, so no other value may stand in.
    Unanswered(String, String),
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl SecretStore {
    /// The entries of one secret. The error is the store's own cause, as Dapr's API words it.
    pub async fn get(&self, name: &str, metadata: &Metadata) -> Result<Entries, String> {
        let found = match self.vault() {
            Some(vault) => {
                let text = vault.get(name, metadata).await.map_err(|error| error.cause)?;
                text.map(|text| vault.entries(name, text))
            }
            None => self.local(name),
        };
        found.ok_or_else(|| format!("secret {name} not found"))
    }

    /// The entries of each secret that is `wanted`.
    pub async fn all(
        &self,
        wanted: impl Fn(&str) -> bool + Sync,
        metadata: &Metadata,
    ) -> Result<BTreeMap<String, Entries>, String> {
        let Some(vault) = self.vault() else {
            return Ok(self.all_local().into_iter().filter(|(name, _)| wanted(name)).collect());
        };
        let secrets = vault.all(&wanted, metadata).await.map_err(|error| error.cause)?;
        Ok(secrets.into_iter().map(|(name, value)| (name.clone(), vault.entries(&name, value))).collect())
    }

    /// Whether names that differ only in letter case are one secret.
    pub fn ignores_case(&self) -> bool {
        self.vault().is_some_and(Vault::ignores_case)
    }

    /// Its vault was down in this reading, and a sidecar should not start without it.
    pub(crate) fn is_awaited(&self) -> bool {
        self.remote().is_some_and(Remote::is_awaited)
    }

    /// Makes the next reading ask the vault again.
    pub(crate) fn forget_answers(&self) {
        self.remote().into_iter().for_each(Remote::forget_answers);
    }

    fn remote(&self) -> Option<&Remote> {
        if let Secrets::Vault(remote) = &self.secrets { Some(remote) } else { None }
    }

    fn vault(&self) -> Option<&dyn Vault> {
        self.remote().map(|remote| &*remote.vault)
    }

    fn local(&self, name: &str) -> Option<Entries> {
        match &self.secrets {
            Secrets::File(secrets) => secrets.get(name).cloned(),
            Secrets::Vault(_) => None,
            Secrets::Env { prefix, identity } => {
                Some(single(name, variable(identity, &format!("{prefix}{name}")).unwrap_or_default()))
            }
        }
    }

    fn all_local(&self) -> BTreeMap<String, Entries> {
        match &self.secrets {
            Secrets::File(secrets) => secrets.clone(),
            Secrets::Vault(_) => BTreeMap::new(),
            Secrets::Env { prefix, identity } => {
                let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
                let secret = |full_name: String| {
                    let name = full_name.strip_prefix(prefix).filter(|name| !name.is_empty())?.to_owned();
                    Some((name.clone(), [(name, variable(identity, &full_name)?)].into()))
                };
                names.chain(identity.variables.keys().cloned()).filter_map(secret).collect()
            }
        }
    }

    /// The value that a `secretKeyRef` names. It blocks while a vault is asked.
    pub(super) fn entry(&self, name: &str, key: &str) -> Result<String, Miss> {
        let store = &self.name;
        if let Secrets::Env { prefix, identity } = &self.secrets
            && variable(identity, &format!("{prefix}{name}")).is_none()
        {
            let cause = format!("secret store {store:?} finds no variable {prefix}{name} that it may read");
            return Err(Miss::Absent(cause, "set it, even if to nothing".into()));
        }
        let remedy = |written: &str, known: Vec<&String>| match closest(written, known.iter().map(|name| name.as_str()))
        {
            Some(meant) => format!("did you mean {meant:?}?"),
            None => "add it to the store, or correct the reference".to_owned(),
        };
        let unanswered = |error| {
            let remedy = "see that the vault can be reached, and that this identity may read the secret".into();
            Miss::Unanswered(format!("secret store {store:?} failed: {error}"), remedy)
        };
        let found = match self.remote() {
            Some(remote) => remote.ask(name).map_err(unanswered)?.map(|value| remote.vault.entries(name, value)),
            None => self.local(name),
        };
        let mut entries = found.ok_or_else(|| {
            Miss::Absent(
                format!("secret store {store:?} does not have it"),
                remedy(name, self.all_local().keys().collect()),
            )
        })?;
        entries.remove(key).ok_or_else(|| {
            Miss::Absent(
                format!("in secret store {store:?} it has no key {key:?}"),
                remedy(key, entries.keys().collect()),
            )
        })
    }
}

fn single(name: &str, value: String) -> Entries {
    [(name.to_owned(), value)].into()
}

/// The sidecar's tokens and settings, which no component or app may read as a secret.
pub(super) fn is_reserved_variable(name: &str) -> bool {
    let name = name.to_uppercase();
    name == "APP_API_TOKEN" || name.starts_with("DAPR_")
}

fn variable(identity: &Identity, name: &str) -> Option<String> {
    // The C library would read `APP_API_TOKEN=abc` as a question about the start of that variable's value.
    identity.lookup(name).filter(|_| !is_reserved_variable(name) && !name.contains('='))
}

pub(crate) fn read_secret_store(
    component: &Component,
    around: &Surroundings,
    earlier: Option<&SecretStore>,
) -> Option<SecretStore> {
    let document = component.document;
    let kind = vault_kind(around.vaults, document.type_name());
    let known = match (&*document.type_name().to_lowercase(), kind) {
        (FILE, _) => vec!["secretsFile", "nestedSeparator", "multiValued"],
        (ENV, _) => vec!["prefix"],
        (_, Some(kind)) => kind.options.iter().map(|option| option.name).collect(),
        _ => {
            component.refuse_type(TYPES.into_iter());
            return None;
        }
    };
    component.check_version();
    let written = component.options(around, |_| true);
    check_options(&written, known.iter().copied());
    let options: Options = component.fill_templates(&written, around.identity).into_iter().collect();
    if component.report.failed() {
        return None;
    }

    let store = |secrets| {
        let (type_name, version) = (document.type_name().to_owned(), document.version().to_owned());
        SecretStore { name: document.name.clone(), type_name, version, secrets }
    };
    if let Some(kind) = kind {
        let earlier = earlier.filter(|earlier| earlier.type_name == document.type_name()).and_then(SecretStore::remote);
        let opened = Remote::open(kind, options, component.cannot_start < Severity::Fatal, earlier);
        let opened = opened.map_err(|errors| component.refuse_options(&written, errors, component.cannot_start));
        return opened.ok().map(Secrets::Vault).map(store);
    }
    let mut reader = options.reader();
    let secrets = if document.type_name().eq_ignore_ascii_case(ENV) {
        Ok(Secrets::Env { prefix: options.get("prefix").unwrap_or_default().into(), identity: around.identity.clone() })
    } else {
        let separator = options.get("nestedSeparator").unwrap_or(":");
        let multi_valued = reader.flag("multiValued").unwrap_or(false);
        let start = around.sources.working_dir.as_deref().unwrap_or(Path::new(""));
        let path = options.get("secretsFile").ok_or_else(|| "is missing".to_owned());
        path.and_then(|path| read_file(&start.join(path), separator, multi_valued)).map(Secrets::File)
    };
    component.refuse_options(&written, reader.finish().err().unwrap_or_default(), component.cannot_start);
    let secrets = secrets.inspect_err(|problem| {
        let remedy = "name a file that holds a JSON object; a relative path starts at the sidecar's working directory";
        let cause = format!("option secretsFile {problem}");
        component.option_field(&written, "secretsFile").fail_as(component.cannot_start, cause, remedy);
    });
    secrets.ok().filter(|_| !component.report.failed()).map(store)
}

fn read_file(path: &Path, separator: &str, multi_valued: bool) -> Result<BTreeMap<String, Entries>, String> {
    let text = text::read_file(path).map_err(|error| format!("names a file that cannot be read: {error}"))?;
    let (mut secrets, mut room) = (BTreeMap::new(), MOST_ENTRIES);
    for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(&text).map_err(not_json)? {
        let mut entries = Entries::new();
        let is_grouped = multi_valued && value.get().starts_with(['{', '[']);
        flatten((!is_grouped).then_some(&name), value, separator, 0, &mut entries, &mut room)?;
        if multi_valued {
            secrets.insert(name, entries);
        } else {
            secrets.extend(entries.into_iter().map(|(name, value)| (name.clone(), [(name, value)].into())));
        }
    }
    Ok(secrets)
}

/// The parser's own message quotes the file only where a value has the wrong type.
fn not_json(error: serde_json::Error) -> String {
    if !error.is_data() {
        return format!("names a file that is not a JSON object: {error}");
    }
    format!("names a file that is not a JSON object (line {}, column {})", error.line(), error.column())
}

/// Numbers and booleans stay as they are typed.
fn flatten(
    name: Option<&str>,
    value: &RawValue,
    separator: &str,
    depth: usize,
    into: &mut Entries,
    room: &mut usize,
) -> Result<(), String> {
    if depth > DEEPEST || name.is_some_and(|name| name.len() > LONGEST_NAME) {
        return Err(format!("names a file past the limits of {DEEPEST} levels and {LONGEST_NAME} bytes for a name"));
    }
    let json = value.get();
    let children: Vec<(String, &RawValue)> = if json.starts_with('{') {
        serde_json::from_str::<BTreeMap<_, _>>(json).map_err(not_json)?.into_iter().collect()
    } else if json.starts_with('[') {
        let items = serde_json::from_str::<Vec<_>>(json).map_err(not_json)?;
        items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
    } else {
        let text = match json {
            "null" => String::new(),
            _ if json.starts_with('"') => serde_json::from_str(json).map_err(not_json)?,
            _ => json.to_owned(),
        };
        let too_many = || format!("names a file past the limit of {MOST_ENTRIES} entries");
        *room = room.checked_sub(1).ok_or_else(too_many)?;
        into.insert(name.unwrap_or_default().to_owned(), text);
        return Ok(());
    };
    children.into_iter().try_for_each(|(key, child)| {
        let name = name.map(|name| format!("{name}{separator}{key}")).unwrap_or(key);
        flatten(Some(&name), child, separator, depth + 1, into, room)
    })
}
