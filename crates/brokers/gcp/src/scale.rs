//! KEDA's rules for a group. They read Cloud Monitoring, whose count includes running messages and is minutes old.

use pillion_core::{Group, KnownOptions, Rule, RuleValue, Scaling, Work};

use crate::names;

const TRIGGER: &str = "gcp-pubsub";
const KEY: &str = "the JSON key of a service account with the role monitoring.viewer";

pub static SCALING: Scaling =
    Scaling { triggers: &[TRIGGER], rules, canonical: |name| names::id_in(name).to_owned(), ..Scaling::PLAIN };

fn rules(options: &KnownOptions, group: &Group) -> Vec<Rule> {
    let rule = |work, id: &str| {
        let name = options.text("projectId").map(|project| format!("projects/{project}/subscriptions/{id}"));
        Rule::new(TRIGGER, work, "value")
            .names("subscriptionName", name.as_deref().unwrap_or(id))
            .sets("mode", "SubscriptionSize")
            .signs_in("GoogleApplicationCredentials", Some(RuleValue::Asked(KEY)))
    };
    let id = names::subscription_id(group);
    let replays = names::is_valid(&id).then(|| rule(Work::Replayed, &names::side_id("replay", &id)));
    [rule(Work::Backlog, &id)].into_iter().chain(replays).collect()
}
