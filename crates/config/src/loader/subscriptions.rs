//! Declarative subscriptions.

use std::collections::HashMap;
use std::sync::Arc;

use super::last_good::Reading;
use super::{Loader, Pass};
use crate::documents::{Document, Kind};
use crate::subscription::{diagnose, read_document};
use crate::{Scopes, Severity, Subscription};

impl Loader {
    pub(super) fn load_subscriptions(&mut self, pass: &mut Pass) {
        let (mut readings, mut stated) = (Vec::new(), Vec::new());
        for document in without_replaced(pass) {
            let report = document.report();
            let subscription = read_document(document, &report).map(Arc::new);
            pass.resources.diagnostics.extend(report.finish());
            let can_run = |subscription: &Subscription| {
                !subscription.routes.is_empty() && pass.resources.pubsub(&subscription.pubsub).is_some()
            };
            let earlier = self.subscriptions.of(document);
            let breaks =
                earlier.is_some_and(|earlier| can_run(&earlier.value)) && !subscription.as_deref().is_some_and(can_run);
            stated.extend(subscription.clone().map(|subscription| (document, subscription)));
            readings.push((document, Reading::of(subscription, breaks)));
        }
        self.subscriptions.update(readings, pass.damage);

        let mut in_force: Vec<_> = self.subscriptions.iter().collect();
        in_force.sort_by_key(|version| version.changed_in);
        pass.resources.subscriptions = in_force.iter().map(|version| version.value.clone()).collect();

        // What the files say now is diagnosed, in the order that decides which of several runs.
        stated.sort_by_key(|(document, _)| self.subscriptions.of(document).map(|version| version.changed_in));
        let app = Scopes::of_app(&self.identity.app_id);
        let with_apps = stated.iter().map(|(document, subscription)| {
            (&**subscription, if self.identity.app_id.is_empty() { &document.scopes } else { &app })
        });
        let found = diagnose(&pass.resources, with_apps);
        pass.resources.diagnostics.extend(found);
    }
}

/// As in daprd, a subscription replaces an earlier one of the same name.
fn without_replaced<'a>(pass: &mut Pass<'a>) -> Vec<&'a Document> {
    let mut kept = Vec::new();
    let mut by_name = HashMap::<_, Vec<&Document>>::new();
    for document in pass.of_kind(Kind::Subscription).into_iter().rev() {
        let namesakes = by_name.entry(&document.name).or_default();
        if let Some(later) = namesakes.iter().find(|other| other.meets(document)) {
            let cause = format!("it does not run, as the one at {} has the same name", later.place());
            pass.note(document, Severity::Error, cause, "give each subscription a metadata.name of its own");
        } else {
            namesakes.push(document);
            kept.push(document);
        }
    }
    kept.reverse();
    kept
}
