//! Reads the resiliency resources, and gives each pub/sub component its policies.

use std::collections::HashMap;
use std::sync::Arc;

use super::last_good::Reading;
use super::{Loader, Pass};
use crate::documents::{Document, Kind};
use crate::resiliency::{Resiliency, read_container_apps, read_policies, read_targets};
use crate::{Declared, Policies, PubSub, Severity};

impl Loader {
    pub(super) fn load_policies(&mut self, pass: &mut Pass) {
        self.load_resiliencies(pass);
        let mut own_policies = self.load_component_resiliencies(pass);
        let resiliency = Resiliency::merged(self.resiliencies.iter().map(|version| &version.value));
        for version in self.pubsubs.iter() {
            let pubsub = version.value.pubsub.clone();
            let [inbound, outbound] =
                own_policies.remove(&pubsub.name).unwrap_or_else(|| resiliency.of_pubsub(&pubsub.name));
            let claim_stores = self.claim_stores.iter().map(|store| store.value.clone()).collect();
            pass.resources.pubsubs.push(Arc::new(PubSub { inbound, outbound, claim_stores, ..pubsub }));
        }
    }

    fn load_resiliencies(&mut self, pass: &mut Pass) {
        let documents = pass.of_kind(Kind::Resiliency);
        let reports: Vec<_> = documents.iter().map(|document| document.report()).collect();
        let read: Vec<_> = documents.iter().zip(&reports).map(|(doc, report)| read_policies(doc, report)).collect();
        let hidden = self.resiliencies.iter().filter(|version| pass.damage.hides(&version.document.file));
        let defined = Resiliency::merged(hidden.map(|version| &version.value).chain(&read));

        let mut readings = Vec::new();
        for ((document, report), mut resiliency) in documents.into_iter().zip(reports).zip(read) {
            resiliency.targets = read_targets(document, &report, &defined, &pass.resources.declared);
            readings.push((document, Reading::of(Some(resiliency), report.failed())));
            pass.resources.diagnostics.extend(report.finish());
        }
        self.resiliencies.update(readings, pass.damage);
        pass.resources.resiliency_names =
            self.resiliencies.iter().map(|version| version.document.name.clone()).collect();
    }

    /// The policies in Container Apps files, by component.
    fn load_component_resiliencies(&mut self, pass: &mut Pass) -> HashMap<String, [Policies; 2]> {
        let mut readings = Vec::new();
        for document in pass.of_kind(Kind::ComponentResiliency) {
            let report = document.report();
            let policies = read_container_apps(document, &report);
            readings.push((document, Reading::of(Some(policies), report.failed())));
            pass.resources.diagnostics.extend(report.finish());
        }
        self.component_resiliencies.update(readings, pass.damage);

        // A component whose file is broken just now is in force, though not declared.
        let mut components = pass.resources.declared.clone();
        let hidden = self.pubsubs.iter().filter(|version| pass.damage.hides(&version.document.file));
        components.extend(hidden.map(|version| super::declared(&version.document)));
        let mut by_component = HashMap::new();
        for version in self.component_resiliencies.iter() {
            let document = &version.document;
            let Some(component) = component_of(document, &components) else {
                let remedy = "name the file COMPONENT.resiliency.yaml, or pass it with --component COMPONENT=FILE";
                pass.note(document, Severity::Error, "it is not clear which component it is for", remedy);
                continue;
            };
            if by_component.insert(component.to_owned(), version.value.clone()).is_some() {
                let cause = format!("it replaces another file's policies for {component:?}");
                pass.note(document, Severity::Warning, cause, "keep one file for each component");
            }
        }
        by_component
    }
}

/// The component that a file is named after. One that is named after none is for the only pub/sub.
fn component_of<'a>(file: &Document, components: &'a [Declared]) -> Option<&'a str> {
    const SEPARATORS: [char; 3] = ['.', '-', '_'];
    let name = &file.name;
    let bare = name.strip_suffix("resiliency").or(name.strip_prefix("resiliency")).unwrap_or(name);
    let named = |name: &str| components.iter().find(|component| component.name == name);
    let only_pubsub = || {
        let mut pubsubs = components.iter().filter(|component| component.is_pubsub());
        pubsubs.next().filter(|first| pubsubs.all(|other| other.name == first.name))
    };
    named(name).or_else(|| named(bare.trim_matches(SEPARATORS))).or_else(only_pubsub).map(|found| found.name.as_str())
}
