//! A group's subscriptions, and making them.

use std::sync::Arc;

use pillion_core::{BrokerError, Group};
use tonic::Code;

use crate::channel::Channel;
use crate::names;
use crate::proto::{DeadLetterPolicy, ExpirationPolicy, PubsubMessage, Subscription};
use crate::rpc::{Fault, unless};
use crate::settings::Settings;

pub const DAY: i64 = 86_400;
const SHORTEST_ACK_DEADLINE: u64 = 10;
const LONGEST_FILTER: usize = 256;
/// Pub/Sub marks each letter that it forwards with the id of the subscription that it failed in.
pub const SOURCE: &str = "CloudPubSubDeadLetterSourceSubscription";

/// A subscription as Pillion would make it.
#[derive(Clone)]
pub struct Entity {
    pub wanted: Subscription,
    /// On a dead-letter topic that others share, the [`SOURCE`] of our own letters.
    pub source: Option<String>,
    managed: bool,
}

#[derive(Clone)]
pub struct Layout {
    pub main: Entity,
    pub dead: Entity,
    /// A per-process group has none.
    pub replay: Option<Entity>,
    per_process: bool,
}

impl Layout {
    pub fn of(group: &Group, settings: &Settings) -> Result<Arc<Self>, BrokerError> {
        let days = |days: i64| Some(prost_types::Duration { seconds: days * DAY, nanos: 0 });
        let (idle_life, retention) = match (group.per_process, settings.is_emulator()) {
            (true, _) => (days(1), days(1)),
            (false, true) => (None, days(7)),
            (false, false) => (None, days(31)),
        };
        let entity = |id: &str, topic: &str| {
            let wanted = Subscription {
                topic: names::topic(&settings.project, topic)?,
                name: names::subscription(&settings.project, id)?,
                ack_deadline_seconds: settings.lease.as_secs().max(SHORTEST_ACK_DEADLINE) as i32,
                message_retention_duration: retention,
                expiration_policy: Some(ExpirationPolicy { ttl: idle_life }),
                ..Subscription::default()
            };
            Ok::<_, BrokerError>(Entity { wanted, source: None, managed: settings.manages_entities })
        };
        let id = names::subscription_id(group);
        let mut main = entity(&id, &group.topic)?;
        main.wanted.enable_message_ordering = settings.profile.ordered;

        let side = |role| entity(&names::side_id(role, &id), &names::side_id(role, &id));
        // A topic that was its own dead-letter topic would send its failures round for ever.
        let dead = match settings.dead_letter_topic.as_ref().filter(|topic| **topic != group.topic) {
            Some(topic) => {
                let mut dead = entity(&names::side_id(&format!("dead-{topic}"), &id), topic)?;
                let filter = format!("attributes.{SOURCE} = \"{id}\"");
                dead.wanted.filter = if filter.len() <= LONGEST_FILTER { filter } else { String::new() };
                dead.source = Some(id.clone());
                main.wanted.dead_letter_policy = Some(DeadLetterPolicy {
                    dead_letter_topic: dead.wanted.topic.clone(),
                    max_delivery_attempts: settings.profile.deliveries.unwrap_or_default(),
                });
                dead
            }
            None => side("dead")?,
        };
        let replay = (!group.per_process).then(|| side("replay")).transpose()?;
        Ok(Arc::new(Self { main, dead, replay, per_process: group.per_process }))
    }

    /// A per-process group that the options' dead-letter topic and ordering do not apply to.
    pub fn of_onlooker(topic: &str, settings: &Settings) -> Result<Arc<Self>, BrokerError> {
        let mut layout = Arc::unwrap_or_clone(Self::of(&Group::onlooker(topic), settings)?);
        layout.main.wanted.dead_letter_policy = None;
        layout.main.wanted.enable_message_ordering = false;
        Ok(Arc::new(layout))
    }

    /// The side queues that exist from the start. A per-process group gets its own only when it parks, since a topic
    /// never expires.
    pub fn sides(&self) -> impl Iterator<Item = &Entity> {
        let dead = (!self.per_process || self.dead.source.is_some()).then_some(&self.dead);
        dead.into_iter().chain(&self.replay)
    }
}

impl Entity {
    pub fn name(&self) -> &str {
        &self.wanted.name
    }

    /// What the subscription's filter says, where it has one: an emulator ignores filters.
    pub fn admits(&self, message: &PubsubMessage) -> bool {
        self.source.is_none() || message.attributes.get(SOURCE) == self.source.as_ref()
    }

    /// The subscription as it is, made if it is missing and that is allowed.
    pub async fn ensure(&self, channel: &Channel) -> Result<Subscription, Fault> {
        let found = match channel.subscription(self.name()).await? {
            None if self.managed => self.create(channel).await?,
            found => found,
        };
        let (name, topic) = (self.name(), &self.wanted.topic);
        let refuse = |code, cause: String| Err(Fault { code, error: BrokerError::rejected(cause) });
        match found {
            None => refuse(
                Code::NotFound,
                format!("{name} does not exist: create it on {topic}, as disableEntityManagement is set"),
            ),
            // An operator may well attach a subscription to another project's topic.
            Some(found) if self.managed && names::id_in(&found.topic) != names::id_in(topic) => refuse(
                Code::FailedPrecondition,
                format!("{name} belongs to {}, not to {topic}: delete it, or change consumerID", found.topic),
            ),
            Some(found) => Ok(found),
        }
    }

    async fn create(&self, channel: &Channel) -> Result<Option<Subscription>, Fault> {
        let create = async || unless(Code::AlreadyExists, channel.create_subscription(&self.wanted).await);
        // The topic is made only when it is missed, as that takes a further right.
        let created = match unless(Code::NotFound, create().await)? {
            Some(created) => created,
            None => {
                let policy = self.wanted.dead_letter_policy.iter().map(|policy| &policy.dead_letter_topic);
                for topic in Vec::from_iter(policy.chain([&self.wanted.topic])) {
                    channel.create_topic(topic).await?;
                }
                create().await?
            }
        };
        match created {
            Some(created) => Ok(Some(created)),
            None => channel.subscription(self.name()).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::tests::read;

    #[test]
    fn subscriptions_keep_messages_longest_and_only_per_process_ones_expire() {
        let group = Group { topic: "jobs".into(), consumer_id: "app".into(), ..Group::default() };
        let settings = read(&[]).unwrap();
        for (per_process, idle_life, retention, sides) in [(false, None, 31, 2), (true, Some(DAY), 1, 0)] {
            let layout = Layout::of(&Group { per_process, ..group.clone() }, &settings).unwrap();
            assert_eq!((layout.main.name(), layout.sides().count()), ("projects/p/subscriptions/app-jobs", sides));
            for Entity { wanted, .. } in [&layout.main, &layout.dead] {
                assert_eq!(wanted.expiration_policy.as_ref().unwrap().ttl.map(|ttl| ttl.seconds), idle_life);
                assert_eq!(wanted.message_retention_duration.unwrap().seconds, retention * DAY);
            }
        }
    }
}
