//! The result of reading an app's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{
    Configuration, DaprdResources, Diagnostic, Foreign, Place, PubSub, SecretStore, Severity, Subscription, component,
    subscription,
};

/// What one app may use. Equal values mean that nothing changed.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    /// The app that they were loaded for; empty for none in particular.
    pub app_id: String,
    /// Only those whose options the driver accepted.
    pub pubsubs: Vec<Arc<PubSub>>,
    pub secret_stores: Vec<Arc<SecretStore>>,
    /// The app's pub/subs and secret stores that cannot start as they are now written. An earlier version may be in force.
    pub unusable: Vec<Declared>,
    /// A secret that a component needs could not be had, as its vault is down.
    pub awaits_vault: bool,
    /// In load order, a changed one last. It holds even those that cannot run, and several for one topic.
    pub subscriptions: Vec<Arc<Subscription>>,
    pub resiliency_names: Vec<String>,
    pub configuration: Configuration,
    pub diagnostics: Vec<Diagnostic>,
    /// The app's components of other building blocks, which Pillion skips.
    pub foreign: Vec<Foreign>,
    pub for_daprd: DaprdResources,
    /// Every component in the files, even if it is broken or for other apps.
    pub declared: Vec<Declared>,
    /// Every app id in any resource's `scopes`, with the place of one such resource.
    pub app_ids: BTreeMap<String, Place>,
}

impl Resources {
    pub fn pubsub(&self, name: &str) -> Option<&Arc<PubSub>> {
        self.pubsubs.iter().find(|pubsub| pubsub.name == name)
    }

    /// Where this app's component of that name is written.
    pub fn place_of(&self, name: &str) -> Option<Place> {
        let is_ours = |component: &&Declared| self.app_id.is_empty() || component.scopes.includes(&self.app_id);
        self.declared.iter().filter(is_ours).find(|component| component.name == name).map(|it| it.place.clone())
    }

    /// The worst of the diagnostics.
    pub fn severity(&self) -> Option<Severity> {
        self.diagnostics.iter().map(|diagnostic| diagnostic.severity).max()
    }

    /// What keeps these subscriptions from running as they are stated. `diagnostics` already has this for
    /// `subscriptions`; pass those along with the app's own to learn which ones the app's replace.
    pub fn diagnose(&self, subscriptions: &[Arc<Subscription>]) -> Vec<Diagnostic> {
        let app = Scopes::of_app(&self.app_id);
        subscription::diagnose(self, subscriptions.iter().map(|subscription| (&**subscription, &app)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub name: String,
    pub type_name: String,
    pub scopes: Scopes,
    pub place: Place,
}

impl Declared {
    pub fn is_pubsub(&self) -> bool {
        component::Block::of(&self.type_name) == component::Block::PubSub
    }
}

/// The apps that a resource is for. None means all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scopes(pub(crate) BTreeSet<String>);

impl Scopes {
    pub(crate) fn of_app(app_id: &str) -> Self {
        Self((!app_id.is_empty()).then(|| app_id.to_owned()).into_iter().collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn is_for_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn includes(&self, app_id: &str) -> bool {
        self.0.is_empty() || self.0.contains(app_id)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.is_empty() || other.0.is_empty() || !self.0.is_disjoint(&other.0)
    }
}
