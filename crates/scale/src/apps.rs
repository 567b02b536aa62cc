//! The user's files, read for whichever app is asked about.

use std::sync::Arc;

use pillion_config::{Blueprint, Identity, Loader, Origin, PubSub, RunApp, Sources, Subscription, suggest};
use pillion_core::{Rule, Scaling};
use pillion_ops::{Inputs, Tracked};

pub const EXPORT: &str =
    "if its subscriptions are in its code, write them to the files with `pillion subscriptions export`";

/// The options that name a group, in any driver.
const GROUP_OPTIONS: [&str; 3] = ["consumerID", "consumerGroup", "durableName"];

pub struct Apps {
    /// Empty without a run file.
    listed: Vec<(RunApp, Sources)>,
    shared: Option<Sources>,
    loader: fn(Sources, Identity) -> Loader,
}

impl Apps {
    pub fn new(inputs: &Inputs, loader: fn(Sources, Identity) -> Loader) -> Self {
        match inputs {
            Inputs::RunFile(apps) => Self { listed: apps.clone(), shared: None, loader },
            Inputs::Shared(sources) => Self { listed: Vec::new(), shared: Some(sources.clone()), loader },
        }
    }

    pub fn in_run_file(&self, id: &str) -> Option<&RunApp> {
        self.listed.iter().map(|(app, _)| app).find(|app| app.app_id == id)
    }

    pub fn all_sources(&self) -> impl Iterator<Item = &Sources> {
        self.listed.iter().map(|(_, sources)| sources).chain(&self.shared)
    }

    fn sources(&self, id: &str) -> Result<&Sources, String> {
        let listed = self.listed.iter().find(|(app, _)| app.app_id == id).map(|(_, sources)| sources);
        listed.or(self.shared.as_ref()).ok_or_else(|| {
            let ids = self.listed.iter().map(|(app, _)| app.app_id.as_str());
            format!("the run file has no app {id:?}; {}", suggest(id, ids, "correct the app id"))
        })
    }

    pub(crate) fn tracked(&self, id: &str) -> Result<Tracked, String> {
        Ok(Tracked::new(Inputs::Shared(self.sources(id)?.clone()), Some(id.to_owned()), self.loader))
    }

    pub fn blueprint(&self, id: &str) -> Result<Blueprint, String> {
        let identity = Identity { pod_name: Some("pod".into()), ..Identity::from_env(id) };
        Ok((self.loader)(self.sources(id)?.clone(), identity).blueprint())
    }
}

/// A subscription that an app runs.
pub(crate) struct Consumed<'a> {
    pub pubsub: &'a Arc<PubSub>,
    pub subscription: &'a Subscription,
}

/// A subscription without scopes is not for an app that is known to have no port.
pub(crate) fn consumed(blueprint: &Blueprint, listens: Option<bool>) -> Vec<Consumed<'_>> {
    let mut found = Vec::<Consumed>::new();
    for subscription in &blueprint.resources.subscriptions {
        let Some(pubsub) = blueprint.resources.pubsub(&subscription.pubsub) else { continue };
        let is_meant =
            listens != Some(false) || subscription.origin == Origin::Streaming || !subscription.scopes.is_for_all();
        let is_repeated =
            found.iter().any(|it| it.pubsub.name == pubsub.name && it.subscription.topic == subscription.topic);
        if is_meant && !is_repeated && pubsub.scopes.may_subscribe(&subscription.topic) {
            found.push(Consumed { pubsub, subscription });
        }
    }
    found
}

impl Consumed<'_> {
    /// `None` if nothing of it lasts without a replica.
    pub fn scaling(&self) -> Option<&'static Scaling> {
        self.pubsub.driver.scaling.filter(|_| !self.pubsub.per_process)
    }

    /// The error is the name of a withheld option that names the group.
    pub fn rules(&self, blueprint: &Blueprint) -> Result<Vec<Rule>, &'static str> {
        let (Some(scaling), Some(options)) = (self.scaling(), blueprint.options.get(&self.pubsub.name)) else {
            return Ok(Vec::new());
        };
        if let Some(option) =
            GROUP_OPTIONS.into_iter().find(|name| options.has(name) && options.plain.get(name).is_none())
        {
            return Err(option);
        }
        Ok((scaling.rules)(options, &self.pubsub.group(&self.subscription.topic, &self.subscription.metadata)))
    }
}

impl std::fmt::Display for Consumed<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "topic {:?} on {:?}", self.subscription.topic, self.pubsub.name)
    }
}
