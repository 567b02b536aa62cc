//! One app's subscriptions as its files change, for whoever scales it.

use std::sync::Arc;

use crate::{Known, Project, Selection, Target, Tracked};

pub struct Followed {
    files: Tracked,
    selection: Selection,
    project: Option<Arc<Project>>,
    targets: Vec<Target>,
    flaw: Option<String>,
}

impl Followed {
    pub fn new(files: Tracked, selection: Selection) -> Self {
        Self { files, selection, project: None, targets: Vec::new(), flaw: None }
    }

    /// True if the files were read anew.
    pub async fn refresh(&mut self, known: &Known) -> bool {
        let project = self.files.project(known).await;
        if self.project.replace(project.clone()).is_some_and(|before| Arc::ptr_eq(&before, &project)) {
            return false;
        }
        let errors = project.errors();
        self.flaw = errors.first().map(|first| format!("the files have an error: {}", first.diagnostic.to_line()));
        // As in the sidecars, what an error hides stays in force as it last was.
        let is_hidden = |old: &Target| {
            let has_lost_component = !project.pubsub_names().contains(&*old.name.pubsub);
            let own = old.subscription.place.as_ref();
            errors.iter().map(|error| &error.diagnostic.place).any(|place| {
                has_lost_component
                    || own.is_some_and(|own| place.as_ref().is_none_or(|it| own.file.starts_with(&it.file)))
            })
        };
        let mut before = std::mem::replace(&mut self.targets, project.known(&self.selection).0);
        before.retain(|old| self.targets.iter().all(|new| new.name != old.name) && is_hidden(old));
        self.targets.append(&mut before);
        true
    }

    /// The next [`Self::refresh`] reads the files though they have not changed, as a vault may have a new secret.
    pub fn start_over(&mut self) {
        self.files.forget();
    }

    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    /// What is wrong with the files. It may hide a subscription.
    pub fn flaw(&self) -> Option<&str> {
        self.flaw.as_deref()
    }
}
