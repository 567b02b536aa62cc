//! How a group's subscriptions differ from what its options ask for.

use pillion_core::BrokerError;
use tonic::Code;

use crate::channel::Channel;
use crate::entities::{DAY, Layout};
use crate::names::id_in;
use crate::proto::Subscription;
use crate::rpc::unless;
use crate::settings::Settings;

pub async fn findings(channel: &Channel, layout: &Layout, settings: &Settings) -> Result<Vec<String>, BrokerError> {
    let id = id_in(layout.main.name());
    let mut found = Vec::new();
    for (index, entity) in Vec::from_iter([&layout.main].into_iter().chain(layout.sides())).into_iter().enumerate() {
        let (name, topic) = (id_in(entity.name()), id_in(&entity.wanted.topic));
        let effect = if index == 0 { "nothing is kept for the app" } else { "messages cannot be parked or replayed" };
        match unless(Code::PermissionDenied, channel.subscription(entity.name()).await)? {
            None => found.push(format!(
                "subscription {name:?} may not be looked at, so it is not checked or made, and nothing is parked in \
                 it: grant roles/pubsub.viewer or roles/pubsub.editor"
            )),
            Some(None) if settings.manages_entities => {}
            Some(None) => found.push(format!(
                "subscription {name:?} does not exist, so {effect}: create it on topic {topic:?}, as \
                 disableEntityManagement is set"
            )),
            Some(Some(_)) if index > 0 => {}
            Some(Some(actual)) => {
                found.extend(differences(&actual, &layout.main.wanted));
                let Some(policy) = &actual.dead_letter_policy else { continue };
                let listed = channel.has_subscriptions(&policy.dead_letter_topic).await;
                if unless(Code::PermissionDenied, listed)? == Some(false) {
                    let topic = &policy.dead_letter_topic;
                    found
                        .push(format!("{id:?} forwards dead letters to {topic}, which discards them: subscribe to it"));
                }
            }
        }
    }
    Ok(found)
}

fn differences(actual: &Subscription, wanted: &Subscription) -> Vec<String> {
    let id = id_in(&actual.name);
    let mut found = Vec::new();
    if id_in(&actual.topic) != id_in(&wanted.topic) {
        found.push(format!(
            "{id:?} belongs to {}, not to {}: delete it, or change consumerID",
            actual.topic, wanted.topic
        ));
    }
    if wanted.enable_message_ordering && !actual.enable_message_ordering {
        found.push(format!(
            "{id:?} was made without ordering, so enableMessageOrdering cannot hold: let it empty, and delete it"
        ));
    }
    if actual.enable_message_ordering && !wanted.enable_message_ordering {
        found.push(format!("{id:?} has ordering, but one key's calls may overlap: set enableMessageOrdering"));
    }
    let idle_life = |subscription: &Subscription| subscription.expiration_policy.as_ref()?.ttl;
    if let (Some(ttl), None) = (idle_life(actual), idle_life(wanted)) {
        found.push(format!(
            "{id:?} is deleted, with its messages, after {} idle days: `gcloud pubsub subscriptions update {id} \
             --expiration-period=never`",
            ttl.seconds / DAY
        ));
    }
    if let Some(policy) =
        actual.dead_letter_policy.as_ref().filter(|_| actual.dead_letter_policy != wanted.dead_letter_policy)
    {
        found.push(format!(
            "{id:?} forwards a message to {} after {} deliveries, where `pillion dead` does not look or sooner than \
             Pillion would: write these as deadLetterTopic and maxDeliveryAttempts",
            policy.dead_letter_topic, policy.max_delivery_attempts
        ));
    }
    found
}

#[cfg(test)]
mod tests {
    use pillion_core::Group;

    use super::*;
    use crate::proto::{DeadLetterPolicy, ExpirationPolicy};
    use crate::settings::tests::read;

    #[test]
    fn names_what_differs_on_a_subscription_that_another_made() {
        let group = Group { topic: "jobs".into(), consumer_id: "app".into(), ..Group::default() };
        let layout = Layout::of(&group, &read(&[("enableMessageOrdering", "true")]).unwrap()).unwrap();
        let wanted = &layout.main.wanted;
        assert_eq!(differences(wanted, wanted), [""; 0]);
        let actual = Subscription {
            enable_message_ordering: false,
            expiration_policy: Some(ExpirationPolicy {
                ttl: Some(prost_types::Duration { seconds: 31 * DAY, nanos: 0 }),
            }),
            dead_letter_policy: Some(DeadLetterPolicy { dead_letter_topic: "dead".into(), max_delivery_attempts: 5 }),
            ..wanted.clone()
        };
        let [ordering, expiry, policy] = differences(&actual, wanted).try_into().unwrap();
        assert!(ordering.contains("without ordering") && expiry.contains("31 idle") && policy.contains("5 deliveries"));
    }
}
