//! Components: what all types have in common.

mod built_in_store;
mod claim_store;
mod missing_driver;
mod options;
mod pubsub;
mod secrecy;
mod secret_store;
mod topic_scopes;
mod vault;

use std::sync::Arc;

use pillion_core::{Drivers, Vaults, duration};

pub(crate) use built_in_store::{BUILT_IN_STORE, built_in_store};
pub(crate) use claim_store::read_claim_store;
pub use claim_store::{ClaimStore, Claims};
pub(crate) use options::literal_text;
pub use pubsub::PubSub;
pub(crate) use pubsub::{LoadedPubSub, default_pubsub, read_pubsub, sidecar_keys};
pub(crate) use secrecy::is_secret;
pub use secret_store::SecretStore;
pub(crate) use secret_store::read_secret_store;
pub use topic_scopes::TopicScopes;
pub(crate) use vault::vault_kind;

use crate::diagnostic::{closest, suggest};
use crate::documents::Document;
use crate::yaml::{Field, Fields, Node, Report};
use crate::{Declared, Identity, Severity, Sources};

/// What comes before the first dot of a type.
const BLOCKS: &[&str] = &[
    "pubsub",
    "secretstores",
    "state",
    "bindings",
    "configuration",
    "lock",
    "crypto",
    "middleware",
    "conversation",
    "workflow",
    "workflowbackend",
    "nameresolution",
    "binarystore",
    "search",
    "vector",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Block {
    PubSub,
    /// One of the local secret stores, or a slip for one. A vault counts as foreign, as a daprd can load it too.
    SecretStore,
    Foreign,
    Unknown,
}

impl Block {
    pub fn of(type_name: &str) -> Self {
        let type_name = type_name.trim().to_lowercase();
        match type_name.split_once('.') {
            Some(("pubsub", _)) => Self::PubSub,
            Some(("secretstores", _)) if closest(&type_name, secret_store::TYPES).is_some() => Self::SecretStore,
            Some((block, _)) if BLOCKS.contains(&block) => Self::Foreign,
            _ => Self::Unknown,
        }
    }
}

impl Document {
    fn written(&self, section: &str, key: &str) -> &str {
        self.node.get(section).and_then(|section| section.get(key)).and_then(Node::text).unwrap_or_default()
    }

    pub fn type_name(&self) -> &str {
        self.written("spec", "type").trim()
    }

    pub fn version(&self) -> &str {
        self.written("spec", "version").trim()
    }

    pub fn option_entries(&self) -> &[Node] {
        self.node.get("spec").and_then(|spec| spec.get("metadata")).map_or(&[], Node::items)
    }

    pub fn secret_store_name(&self) -> &str {
        self.written("auth", "secretStore")
    }
}

/// What a component is read against.
pub(crate) struct Surroundings<'a> {
    pub sources: &'a Sources,
    pub identity: &'a Identity,
    pub drivers: Drivers,
    pub vaults: Vaults,
    pub declared: &'a [Declared],
    pub stores: &'a [(&'a Document, Arc<SecretStore>)],
    /// References are not followed, and their options are left out.
    pub is_offline: bool,
}

/// A component whose common fields have been checked.
pub(crate) struct Component<'a> {
    document: &'a Document,
    report: &'a Report<'a>,
    spec: Fields<'a>,
    store: Field<'a>,
    /// How bad it is that it cannot start: daprd exits unless `ignoreErrors` is set.
    cannot_start: Severity,
}

impl<'a> Component<'a> {
    pub fn read(document: &'a Document, report: &'a Report) -> Self {
        let root = document.root(report, &["auth"]);
        let spec = root.get("spec").fields(&["type", "version", "metadata", "ignoreErrors", "initTimeout"]);
        let store = root.get("auth").fields(&["secretStore"]).get("secretStore");
        let timeout = spec.get("initTimeout");
        if timeout.text().is_some_and(|text| duration::parse(text).is_none()) {
            timeout.warn("initTimeout is not a duration", "write it with a unit, such as 30s");
        }
        let ignores_errors = spec.get("ignoreErrors").flag() == Some(true);
        Self {
            document,
            report,
            spec,
            store,
            cannot_start: if ignores_errors { Severity::Error } else { Severity::Fatal },
        }
    }

    /// Whether this reading lacks an option, so that a driver cannot judge the rest.
    fn is_partial(&self, around: &Surroundings) -> bool {
        around.is_offline && self.document.option_entries().iter().any(options::has_reference)
    }

    /// `known` are the types that there are for this kind of component.
    fn refuse_type<'t>(&self, known: impl Iterator<Item = &'t str> + Clone) {
        let (field, written) = (self.spec.get("type"), self.document.type_name());
        let cause = match written {
            "" => "type is missing".to_owned(),
            _ => format!("Pillion has no component of type {written:?}"),
        };
        field.fail_as(self.cannot_start, cause, suggest(written, known, "choose another type"));
    }

    pub fn refuse_unknown_block(&self, drivers: Drivers) {
        let (block, rest) = self.document.type_name().split_once('.').unwrap_or_default();
        let meant = closest(block, BLOCKS.iter().copied()).map(|block| format!("{block}.{rest}"));
        let ours = drivers.iter().flat_map(|driver| driver.types).copied().chain(secret_store::TYPES);
        self.refuse_type(ours.chain(meant.as_deref()));
    }

    fn check_version(&self) {
        if !matches!(&*self.document.version().to_lowercase(), "" | "v0" | "v1") {
            self.spec.get("version").fail_as(self.cannot_start, "its version does not exist", "write `version: v1`");
        }
    }
}
