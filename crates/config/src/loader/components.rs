//! Secret stores first, then the pub/sub components that use them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::last_good::Reading;
use super::{FOR_OTHER_BLOCKS, Loader, Pass, declared};
use crate::component::{
    Block, Component, Surroundings, built_in_store, read_claim_store, read_pubsub, read_secret_store, vault_kind,
};
use crate::documents::{Document, Kind};
use crate::{Declared, Foreign, SecretStore, Severity};

impl Loader {
    pub(super) fn load_components(&mut self, pass: &mut Pass) {
        let (components, contested) = self.admit(pass);
        let built_in = built_in_store(&components, &self.identity)
            .filter(|store| vault_kind(self.vaults, store.type_name()).is_some());
        let [mut stores, mut pubsubs, mut foreign, mut unknown]: [Vec<_>; 4] = Default::default();
        for document in components {
            match Block::of(document.type_name()) {
                Block::PubSub => pubsubs.push(document),
                Block::SecretStore => stores.push(document),
                Block::Foreign if vault_kind(self.vaults, document.type_name()).is_some() => stores.push(document),
                Block::Foreign => {
                    let type_name = document.type_name().to_owned();
                    let cause =
                        match self.ledgers.iter().any(|ledger| ledger.type_name.eq_ignore_ascii_case(&type_name)) {
                            true => "it can be a claimStore, but Pillion does not serve the state API".into(),
                            false => format!("it is skipped, as Pillion does not serve {type_name}"),
                        };
                    foreign.push(document);
                    pass.note(document, Severity::Notice, cause, FOR_OTHER_BLOCKS);
                    let file = document.file.path.to_path_buf();
                    pass.resources.foreign.push(Foreign { name: document.name.clone(), type_name, file });
                }
                Block::Unknown => {
                    let report = document.report();
                    Component::read(document, &report).refuse_unknown_block(self.drivers);
                    pass.resources.diagnostics.extend(report.finish());
                    unknown.push(document);
                }
            }
        }
        // First, as another store may take its options from it without naming it.
        stores.splice(..0, &built_in);
        if !self.is_offline {
            self.load_stores(pass, stores, &unknown, &contested);
        }
        // Only a store that a file declares is served to the app.
        pass.resources.secret_stores.retain(|store| built_in.as_ref().is_none_or(|it| it.name != store.name));

        let stores: Vec<_> = self.stores.iter().map(|store| (&store.document, store.value.clone())).collect();
        let around = self.surroundings(&pass.resources.declared, &stores);
        let mut readings: Vec<_> = unknown.iter().map(|document| (*document, Reading::Unusable)).collect();
        for document in pubsubs {
            let report = document.report();
            let earlier = self.pubsubs.of(document).map(|version| &version.value);
            let pubsub = read_pubsub(&Component::read(document, &report), &around, earlier);
            pass.resources.unusable.extend(pubsub.is_none().then(|| declared(document)));
            readings.push((document, Reading::of(pubsub, contested.contains(&*document.name))));
            pass.resources.diagnostics.extend(report.finish());
        }
        let claim_stores = foreign.into_iter().filter_map(|document| {
            let store = read_claim_store(document, &around, self.ledgers)?;
            let is_flawed = store.problem.is_some();
            Some((document, Reading::of(Some(Arc::new(store)), is_flawed)))
        });
        self.claim_stores.update(claim_stores.collect(), pass.damage);
        self.pubsubs.update(readings, pass.damage);
        pass.resources.awaits_vault = stores.iter().any(|(_, store)| store.is_awaited());
    }

    fn surroundings<'a>(
        &'a self,
        declared: &'a [Declared],
        stores: &'a [(&Document, Arc<SecretStore>)],
    ) -> Surroundings<'a> {
        Surroundings {
            sources: &self.sources,
            identity: &self.identity,
            drivers: self.drivers,
            vaults: self.vaults,
            declared,
            stores,
            is_offline: self.is_offline,
        }
    }

    /// The components to read, and the names that more than one of them claimed.
    fn admit<'a>(&self, pass: &mut Pass<'a>) -> (Vec<&'a Document>, HashSet<&'a str>) {
        let (mut admitted, mut contested) = (Vec::new(), HashSet::new());
        let mut by_name = HashMap::<_, Vec<&Document>>::new();
        for document in pass.of_kind(Kind::Component) {
            if self.configuration.denies(document) {
                let cause = "it is skipped, as the configuration denies its type";
                pass.note(document, Severity::Notice, cause, "remove the type from components.deny to use it");
                continue;
            }
            let namesakes = by_name.entry(&document.name).or_default();
            if let Some(first) = namesakes.iter().find(|other| other.meets(document)) {
                let cause = format!("the component at {} has the same name", first.place());
                pass.note(document, Severity::Fatal, cause, "rename one, or give them scopes that share no app");
                contested.insert(document.name.as_str());
            } else {
                namesakes.push(document);
                admitted.push(document);
            }
        }
        (admitted, contested)
    }

    fn load_stores(
        &mut self,
        pass: &mut Pass,
        mut waiting: Vec<&Document>,
        unknown: &[&Document],
        contested: &HashSet<&str>,
    ) {
        let mut readings: Vec<_> = unknown.iter().map(|document| (*document, Reading::Unusable)).collect();
        self.stores.iter().for_each(|store| store.value.forget_answers());
        let hidden = self.stores.iter().filter(|store| pass.damage.hides(&store.document.file));
        let mut ready: Vec<_> = hidden.map(|store| (&store.document, store.value.clone())).collect();
        while !waiting.is_empty() {
            // A store may take its own options from another. In a circle, the first finds its store missing.
            let waits = |document: &&Document| {
                let name = document.secret_store_name();
                !name.is_empty() && waiting.iter().any(|other| other.name == name)
            };
            let document = waiting.remove(waiting.iter().position(|document| !waits(document)).unwrap_or(0));
            let report = document.report();
            let around = self.surroundings(&pass.resources.declared, &ready);
            let earlier = self.stores.of(document).map(|version| &*version.value);
            let store = read_secret_store(&Component::read(document, &report), &around, earlier).map(Arc::new);
            let in_force = store.clone().or_else(|| Some(self.stores.of(document)?.value.clone()));
            pass.resources.unusable.extend(store.is_none().then(|| declared(document)));
            ready.extend(in_force.map(|store| (document, store)));
            readings.push((document, Reading::of(store, contested.contains(&*document.name))));
            pass.resources.diagnostics.extend(report.finish());
        }
        self.stores.update(readings, pass.damage);
        pass.resources.secret_stores = self.stores.iter().map(|store| store.value.clone()).collect();
    }
}
