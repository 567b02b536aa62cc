//! A subscription, with the broker that holds it.

use std::fmt;
use std::sync::Arc;

use pillion_config::{PubSub, Subscription};
use pillion_core::{Broker, BrokerError, Group, Metadata};
use serde::Serialize;

const IN_MEMORY: &str = "pubsub.in-memory";

/// How a subscription is named on the command line and in reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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

pub struct Target {
    pub name: Name,
    /// False if only the user's word says that there is such a subscription.
    pub is_in_files: bool,
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) pubsub: Arc<PubSub>,
    pub(crate) group: Group,
    broker: Arc<dyn Broker>,
}

impl Target {
    pub(crate) fn new(app_id: &str, pubsub: &Arc<PubSub>, subscription: &Arc<Subscription>) -> Self {
        Self {
            name: Name { app_id: app_id.into(), pubsub: pubsub.name.clone(), topic: subscription.topic.clone() },
            is_in_files: subscription.place.is_some(),
            group: pubsub.group(&subscription.topic, &subscription.metadata),
            broker: open(pubsub),
            subscription: subscription.clone(),
            pubsub: pubsub.clone(),
        }
    }

    /// The broker, unless the subscription has nothing there that another process could find.
    pub(crate) fn broker(&self) -> Result<&dyn Broker, BrokerError> {
        match self.why_out_of_reach() {
            Some(why) => Err(BrokerError::rejected(why)),
            None => Ok(&*self.broker),
        }
    }

    pub fn why_out_of_reach(&self) -> Option<&'static str> {
        if self.pubsub.driver.types.contains(&IN_MEMORY) {
            Some("its broker lives inside each sidecar; pubsub.sqlite is one that commands can reach")
        } else if self.group.per_process {
            Some("its consumerID holds {uuid} or {podName}, so each replica has a group of its own that does not last")
        } else {
            None
        }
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
