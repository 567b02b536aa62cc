//! A subscription, with the broker that holds it.

use std::fmt;
use std::sync::{Arc, PoisonError};

use pillion_config::{Origin, PubSub, Subscription};
use pillion_core::{Broker, BrokerError, Group, Metadata};
use serde::{Deserialize, Serialize};

use crate::Project;

const IN_MEMORY: &str = "pubsub.in-memory";

/// How a subscription is named on the command line and in reports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Name {
    /// Empty where the files do not say, and the component's `consumerID` makes it immaterial.
    pub app_id: String,
    pub pubsub: String,
    pub topic: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {:?} on {:?}", self.topic, self.pubsub)?;
        if self.app_id.is_empty() { Ok(()) } else { write!(f, " for app {:?}", self.app_id) }
    }
}

#[derive(Clone)]
pub struct Target {
    pub name: Name,
    /// False if only the user's word says that there is such a subscription.
    pub is_known: bool,
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) pubsub: Arc<PubSub>,
    pub(crate) group: Group,
    broker: Arc<dyn Broker>,
}

impl Project {
    /// Targets on one component share its connection.
    pub(crate) fn target(&self, app_id: &str, pubsub: &Arc<PubSub>, subscription: &Arc<Subscription>) -> Target {
        let mut brokers = self.brokers.lock().unwrap_or_else(PoisonError::into_inner);
        if !brokers.iter().any(|(other, _)| Arc::ptr_eq(other, pubsub)) {
            brokers.push((pubsub.clone(), open(pubsub)));
        }
        let (_, broker) = brokers.iter().find(|(other, _)| Arc::ptr_eq(other, pubsub)).expect("it was just added");
        Target {
            name: Name { app_id: app_id.into(), pubsub: pubsub.name.clone(), topic: subscription.topic.clone() },
            is_known: subscription.place.is_some() || !subscription.scopes.is_for_all(),
            group: pubsub.group(&subscription.topic, &subscription.metadata),
            broker: broker.clone(),
            subscription: subscription.clone(),
            pubsub: pubsub.clone(),
        }
    }
}

impl Target {
    /// The broker, unless the subscription has nothing there that another process could find.
    pub(crate) fn broker(&self) -> Result<&dyn Broker, BrokerError> {
        match self.why_out_of_reach() {
            Some(why) => Err(BrokerError::rejected(why)),
            None => Ok(&*self.broker),
        }
    }

    pub fn why_out_of_reach(&self) -> Option<&'static str> {
        let own = "its consumerID holds {uuid} or {podName}, so each replica has a group of its own that does not last";
        why_unreachable(&self.pubsub).or(self.group.per_process.then_some(own))
    }

    /// An exported file says that it is in the app's code, and no sidecar has confirmed that.
    pub fn is_only_exported(&self) -> bool {
        self.subscription.is_exported() && self.subscription.origin == Origin::Programmatic
    }

    pub(crate) fn entities(&self, group: &Group) -> String {
        self.broker.entities(group)
    }

    pub(crate) fn promises(&self) -> Vec<crate::Verdict> {
        crate::promises::verdicts(&self.pubsub, self.broker.profile())
    }

    /// As in the sidecar, a topic is never its own dead-letter topic.
    pub fn dead_letter_topic(&self) -> Option<&str> {
        self.subscription.dead_letter_topic.as_deref().filter(|topic| *topic != self.name.topic)
    }

    /// The group in which the sidecar keeps what it sends to the dead-letter topic.
    pub(crate) fn dead_letter_group(&self) -> Option<Group> {
        Some(self.pubsub.group(self.dead_letter_topic()?, &Metadata::new()))
    }

    /// Apps that share a `consumerID` are replicas of one subscription.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.name.pubsub, &self.group, &self.pubsub.options)
            == (&other.name.pubsub, &other.group, &other.pubsub.options)
    }
}

/// It connects when first used.
pub(crate) fn open(pubsub: &PubSub) -> Arc<dyn Broker> {
    (pubsub.driver.open)(&pubsub.options).expect("a component loads only if its driver accepts its options")
}

pub(crate) fn why_unreachable(pubsub: &PubSub) -> Option<&'static str> {
    let why = "its broker lives inside each sidecar; pubsub.sqlite is one that commands can reach";
    pubsub.driver.types.contains(&IN_MEMORY).then_some(why)
}
