//! Reads an app's resources in the order in which they depend on one another.

mod blueprint;
mod components;
mod last_good;
mod policies;
mod subscriptions;

use std::sync::Arc;

use pillion_core::{Drivers, Ledgers, Vaults};

pub use self::blueprint::{Blueprint, Secret};
use self::last_good::LastGood;
use crate::component::{LoadedPubSub, default_pubsub};
use crate::diagnostic::{listed, suggest};
use crate::documents::{Damage, Document, Kind, Scan, is_among};
use crate::resiliency::Resiliency;
use crate::{
    ClaimStore, Configuration, DaprdResources, Declared, Diagnostic, Identity, Policies, Resources, SecretStore,
    Severity, Sources, Subscription,
};

/// Reads one app's resources, again and again. What a later reading finds broken keeps its last good version.
pub struct Loader {
    sources: Sources,
    identity: Identity,
    drivers: Drivers,
    ledgers: Ledgers,
    vaults: Vaults,
    has_loaded: bool,
    /// For a [`Blueprint`].
    is_offline: bool,
    configuration: Configuration,
    stores: LastGood<Arc<SecretStore>>,
    claim_stores: LastGood<Arc<ClaimStore>>,
    pubsubs: LastGood<LoadedPubSub>,
    resiliencies: LastGood<Resiliency>,
    component_resiliencies: LastGood<[Policies; 2]>,
    subscriptions: LastGood<Arc<Subscription>>,
}

/// One reading in progress.
struct Pass<'a> {
    /// Those that are for this app.
    documents: Vec<&'a Document>,
    damage: &'a Damage,
    resources: Resources,
}

impl<'a> Pass<'a> {
    fn of_kind(&self, kind: Kind) -> Vec<&'a Document> {
        self.documents.iter().copied().filter(|document| document.kind == kind).collect()
    }

    fn note(&mut self, document: &Document, severity: Severity, cause: impl AsRef<str>, remedy: impl AsRef<str>) {
        let report = document.report();
        report.root(&document.node).note(severity, cause, remedy);
        self.resources.diagnostics.extend(report.finish());
    }
}

impl Loader {
    /// With an empty `identity.app_id` it loads every resource, whatever its scopes.
    pub fn new(sources: Sources, identity: Identity, drivers: Drivers) -> Self {
        Self {
            sources,
            identity,
            drivers,
            ledgers: &[],
            vaults: &[],
            has_loaded: false,
            is_offline: false,
            configuration: Configuration::default(),
            stores: LastGood::default(),
            claim_stores: LastGood::default(),
            pubsubs: LastGood::default(),
            resiliencies: LastGood::default(),
            component_resiliencies: LastGood::default(),
            subscriptions: LastGood::default(),
        }
    }

    /// The kinds of state store that a `claimStore` may be.
    pub fn with_ledgers(self, ledgers: Ledgers) -> Self {
        Self { ledgers, ..self }
    }

    /// The kinds of secret store beyond the local ones. A reading blocks while it asks them.
    pub fn with_vaults(self, vaults: Vaults) -> Self {
        Self { vaults, ..self }
    }

    /// Only the first reading can be fatal: after it there is a last good version to go on with.
    pub fn load(&mut self) -> Resources {
        self.read(&Scan::of(&self.sources))
    }

    /// The files as a whole, then as each app that their scopes name sees them. They are parsed once.
    pub fn load_for_all(sources: &Sources, loader_for: impl Fn(Sources, &str) -> Self) -> (Resources, Vec<Resources>) {
        let scan = Scan::of(sources);
        let read = |app_id: &str| loader_for(sources.clone(), app_id).read(&scan);
        let whole = read("");
        let apps = whole.app_ids.keys().filter(|id| !id.is_empty()).map(|id| read(id)).collect();
        (whole, apps)
    }

    fn read(&mut self, Scan { documents, diagnostics, damage }: &Scan) -> Resources {
        let mut diagnostics = diagnostics.clone();
        if let Some(configuration) = Configuration::load(&self.sources.config_files, &self.identity, &mut diagnostics) {
            self.configuration = configuration;
        }
        let default = self.default_pubsub(documents, damage);
        let documents = documents.iter().chain(&default);
        let resources = Resources {
            app_id: self.identity.app_id.clone(),
            configuration: self.configuration.clone(),
            declared: documents.clone().filter(|document| document.kind == Kind::Component).map(declared).collect(),
            app_ids: documents
                .clone()
                .flat_map(|doc| doc.scopes.iter().map(|id| (id.to_owned(), doc.place())))
                .collect(),
            diagnostics,
            ..Resources::default()
        };
        let documents = documents.filter(|document| document.is_for(&self.identity)).collect();
        let mut pass = Pass { documents, damage, resources };

        self.load_components(&mut pass);
        self.load_policies(&mut pass);
        self.load_subscriptions(&mut pass);
        self.note_unused(&mut pass);
        note_exclusion(&mut pass.resources);
        pass.resources.for_daprd = DaprdResources::select(&pass.documents);

        let mut resources = pass.resources;
        if std::mem::replace(&mut self.has_loaded, true) {
            resources.diagnostics.iter_mut().for_each(|found| found.severity = found.severity.min(Severity::Error));
        }
        resources.diagnostics.sort_by(|a, b| a.place.cmp(&b.place));
        resources.diagnostics.dedup();
        resources
    }

    /// A file that cannot be read may hold the real pub/sub, and the embedded one must not take its messages.
    fn default_pubsub(&self, documents: &[Document], damage: &Damage) -> Option<Document> {
        let default = default_pubsub(self.sources.embed_default.as_ref()?);
        let mut components = documents.iter().filter(|document| document.kind == Kind::Component).map(declared);
        let is_in_use = self.pubsubs.of(&default).is_some_and(|version| version.document.file == default.file);
        let is_needless = components.any(|component| component.is_pubsub() || component.name == default.name);
        (!is_needless && (damage.is_empty() || is_in_use)).then_some(default)
    }

    fn note_unused(&self, pass: &mut Pass) {
        for document in pass.of_kind(Kind::Foreign) {
            pass.note(document, Severity::Notice, "it is skipped, as it is not for pub/sub", FOR_OTHER_BLOCKS);
        }
        for document in pass.of_kind(Kind::Configuration) {
            if !is_among(&document.file.path, &self.sources.config_files) {
                let cause = "it has no effect in a resources folder";
                pass.note(document, Severity::Notice, cause, "pass its file with --config to use it");
            }
        }
        let Resources { declared, diagnostics, .. } = &mut pass.resources;
        for (store, place) in self.configuration.secret_scopes.stores() {
            if !declared.iter().any(|component| component.name == store) {
                let cause = format!("configuration: secret scopes are set for {store:?}, but there is no such store");
                let known = self.stores.iter().map(|version| version.document.name.as_str());
                let remedy = suggest(store, known, "correct storeName");
                diagnostics.push(Diagnostic::new(Severity::Warning, cause, Some(place.clone()), remedy));
            }
        }
    }
}

/// An app that the scopes of every pub/sub leave out can neither publish nor subscribe.
fn note_exclusion(resources: &mut Resources) {
    let Resources { app_id, declared, subscriptions, diagnostics, .. } = resources;
    let mut pubsubs = declared.iter().filter(|component| component.is_pubsub());
    // A subscription has a diagnostic of its own for this.
    if app_id.is_empty() || !subscriptions.is_empty() || pubsubs.clone().any(|it| it.scopes.includes(app_id)) {
        return;
    }
    if let Some(Declared { name, scopes, place, .. }) = pubsubs.next() {
        let cause = format!("app {app_id:?} has no pub/sub, as the scopes of {name:?} leave it out");
        let remedy = format!("if it publishes or subscribes, add it to those scopes (now: {})", listed(scopes.iter()));
        diagnostics.push(Diagnostic::new(Severity::Warning, cause, Some(place.clone()), remedy));
    }
}

const FOR_OTHER_BLOCKS: &str = "if the app uses it, pass those calls to a daprd with --forward-to";

fn declared(component: &Document) -> Declared {
    Declared {
        name: component.name.clone(),
        type_name: component.type_name().to_owned(),
        scopes: component.scopes.clone(),
        place: component.place(),
    }
}
