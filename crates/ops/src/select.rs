//! From what the user said to the subscriptions that are meant.

use std::sync::Arc;

use pillion_config::{Origin, PubSub, Resources, Subscription, SubscriptionSpec, listed, suggest};
use pillion_core::Metadata;

use crate::{Project, Target, Topic};

/// The app is chosen when the [`Project`] is loaded.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pubsub: Option<String>,
    pub topic: Option<String>,
    /// These two describe a subscription that is in an app's code. They need `topic`, and win over the files.
    pub dead_letter_topic: Option<String>,
    pub metadata: Metadata,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct SelectionError {
    cause: String,
    remedy: String,
}

fn refuse<T>(cause: impl Into<String>, remedy: impl Into<String>) -> Result<T, SelectionError> {
    Err(SelectionError { cause: cause.into(), remedy: remedy.into() })
}

impl Project {
    /// At least one subscription: all that are known and fit, or else the one that the selection describes.
    pub fn select(&self, selection: &Selection) -> Result<Vec<Target>, SelectionError> {
        match self.known(selection) {
            (_, Some(doubt)) => Err(doubt),
            (targets, None) if targets.is_empty() => Ok(vec![self.described(selection)?]),
            (targets, None) => Ok(targets),
        }
    }

    /// Those in the files or in running sidecars that fit, and why one was left out, if one was.
    pub fn known(&self, selection: &Selection) -> (Vec<Target>, Option<SelectionError>) {
        let fits = |subscription: &&Arc<Subscription>| {
            selection.pubsub.as_ref().is_none_or(|name| *name == subscription.pubsub)
                && selection.topic.as_ref().is_none_or(|topic| *topic == subscription.topic)
        };
        let learnt = self.apps.iter().flat_map(|app| app.learnt.iter().filter(fits).map(|it| (&app.resources, it)));
        let (mut found, mut doubt) = (learnt.clone().collect::<Vec<_>>(), None);
        match &self.whole {
            Some(whole) => {
                for subscription in whole.subscriptions.iter().filter(fits) {
                    let is_it = |other: &Subscription| {
                        (&other.pubsub, &other.topic) == (&subscription.pubsub, &subscription.topic)
                    };
                    match self.subscribers(whole, subscription) {
                        Ok(apps) => found.extend(apps.into_iter().map(|app| (app, subscription))),
                        Err(_) if learnt.clone().any(|(_, other)| is_it(other)) => {}
                        Err(error) => doubt = doubt.or(Some(error)),
                    }
                }
            }
            None => {
                for app in &self.apps {
                    found.extend(self.subscriptions_of(app).filter(fits).map(|found| (&app.resources, found)));
                }
            }
        }
        // Of an app's subscriptions to one topic, what a sidecar states runs, then the app's own, then the first.
        let rank = |it: &Subscription| if it.place.is_none() { 0 } else { 1 + u8::from(!it.is_exported()) };
        found.sort_by_key(|(_, subscription)| rank(subscription));
        let mut targets: Vec<Target> = Vec::new();
        for (resources, subscription) in found {
            let Some(pubsub) = resources.pubsub(&subscription.pubsub) else { continue };
            let target = self.target(&resources.app_id, pubsub, &selection.applied_to(subscription));
            if !targets.iter().any(|other| other.name == target.name || other.is_same_as(&target)) {
                targets.push(target);
            }
        }
        (targets, doubt)
    }

    /// A topic to publish to or to listen in on, as the first app that may publish to it sees its component.
    pub fn topic(&self, pubsub: Option<String>, name: String) -> Result<Topic, SelectionError> {
        if name.is_empty() {
            return refuse("the topic is empty", "name one");
        }
        let first = self.only_pubsub(&Selection { pubsub, ..Selection::default() })?;
        let allowed = self.pubsubs().find(|it| it.name == first.name && it.scopes.may_publish(&name));
        let app_id = self.apps.first().filter(|_| self.is_for_one_app).map(|app| app.id().to_owned());
        Ok(Topic { pubsub: allowed.unwrap_or(first).clone(), name, app_id })
    }

    /// As [`Self::select`], where the files must leave no doubt.
    pub fn select_one(&self, selection: &Selection) -> Result<Target, SelectionError> {
        match <[Target; 1]>::try_from(self.select(selection)?) {
            Ok([only]) => Ok(only),
            Err(several) => {
                let names: Vec<_> = several.iter().map(|target| target.name.to_string()).collect();
                let cause = format!("{} subscriptions fit ({})", names.len(), listed(names.iter().map(String::as_str)));
                refuse(cause, "choose one with --app-id, --pubsub and --topic")
            }
        }
    }

    /// The apps that run a subscription in shared files. A guess would leave a group that nobody ever reads.
    fn subscribers<'a>(
        &'a self,
        whole: &'a Resources,
        subscription: &Subscription,
    ) -> Result<Vec<&'a Resources>, SelectionError> {
        if subscription.scopes.is_for_all() && whole.pubsub(&subscription.pubsub).is_some() {
            return Ok(vec![self.only_user(whole, &subscription.pubsub, &subscription.topic)?]);
        }
        let named = self.apps.iter().filter(|app| subscription.scopes.iter().any(|id| id == app.id()));
        Ok(named.map(|app| &app.resources).collect())
    }

    /// The reading of shared files that names the component's one consumer group.
    fn only_user<'a>(
        &'a self,
        whole: &'a Resources,
        pubsub: &str,
        topic: &str,
    ) -> Result<&'a Resources, SelectionError> {
        let components: Vec<_> = whole.declared.iter().filter(|component| component.name == pubsub).collect();
        if let [component] = components[..] {
            if let [id] = component.scopes.iter().collect::<Vec<_>>()[..]
                && let Some(app) = self.apps.iter().find(|app| app.id() == id)
            {
                return Ok(&app.resources);
            }
            if whole.pubsub(pubsub).is_some_and(|pubsub| !pubsub.depends_on_app) {
                return Ok(whole);
            }
        }
        refuse(format!("the files do not say which app subscribes to {topic:?} on {pubsub:?}"), "name it with --app-id")
    }

    /// A subscription that is not in the files, as most are in their app's code.
    fn described(&self, selection: &Selection) -> Result<Target, SelectionError> {
        let Some(topic) = &selection.topic else {
            let cause = "no subscription in the files fits";
            return refuse(cause, "name one that is in an app's code with --app-id, --pubsub and --topic");
        };
        let name = &self.only_pubsub(selection)?.name;
        let resources = match &self.whole {
            Some(whole) => self.only_user(whole, name, topic)?,
            None => {
                // An app without a port may subscribe by a stream, so a port tells nothing for certain.
                let users: Vec<_> = self.apps.iter().filter(|app| app.resources.pubsub(name).is_some()).collect();
                let listening: Vec<_> = users.iter().filter(|app| app.listens == Some(true)).collect();
                match (&users[..], &listening[..]) {
                    ([only], _) | (_, &[only]) => &only.resources,
                    _ => {
                        let cause = format!("the files do not say which app subscribes to {topic:?} on {name:?}");
                        let apps = listed(users.iter().map(|app| app.id()));
                        return refuse(cause, format!("name it with --app-id (apps: {apps})"));
                    }
                }
            }
        };
        let spec = SubscriptionSpec { pubsub: name.clone(), topic: topic.clone(), ..SubscriptionSpec::default() };
        match (resources.pubsub(name), spec.check(Origin::Programmatic)) {
            (Some(pubsub), Ok(it)) => Ok(self.target(&resources.app_id, pubsub, &selection.applied_to(&Arc::new(it)))),
            (None, _) => refuse(format!("pub/sub {name:?} is not loaded"), "see `pillion check`"),
            (_, Err(_)) => refuse("the topic is empty", "name one with --topic"),
        }
    }

    fn only_pubsub(&self, selection: &Selection) -> Result<&Arc<PubSub>, SelectionError> {
        let names = self.pubsub_names();
        let name = match (&selection.pubsub, names.first()) {
            (Some(name), _) => name,
            (None, Some(only)) if names.len() == 1 => *only,
            (None, Some(_)) => {
                return refuse(format!("there are several pub/subs ({})", listed(names)), "name one with --pubsub");
            }
            (None, None) => return refuse("no pub/sub component is loaded", "see `pillion check`"),
        };
        if let Some(pubsub) = self.pubsubs().find(|pubsub| pubsub.name == name) {
            return Ok(pubsub);
        }
        match self.readings().flat_map(|resources| &resources.declared).find(|component| component.name == name) {
            Some(component) => refuse(
                format!("{name:?} is not loaded as a pub/sub"),
                format!("check its type, options and scopes at {}", component.place),
            ),
            None => refuse(format!("there is no pub/sub {name:?}"), suggest(name, names, "correct --pubsub")),
        }
    }
}

impl Selection {
    fn applied_to(&self, subscription: &Arc<Subscription>) -> Arc<Subscription> {
        let mut changed = Subscription::clone(subscription);
        changed.metadata.extend(self.metadata.clone());
        changed.dead_letter_topic = self.dead_letter_topic.clone().or(changed.dead_letter_topic);
        Arc::new(changed)
    }
}
