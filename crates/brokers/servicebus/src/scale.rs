//! KEDA's rules for a group. They count active messages, locked ones included, which needs the Manage right.

use pillion_core::{Group, KnownOptions, Rule, Scaling, Work};

use crate::layout::{Kind, Layout};

const TRIGGER: &str = "azure-servicebus";

pub static TOPICS: Scaling = Scaling {
    triggers: &[TRIGGER],
    topic_key: Some("topicName"),
    rules: of_subscription,
    canonical: str::to_lowercase,
    azure_roles,
    ..Scaling::PLAIN
};

/// Replays go to the queue itself.
pub static QUEUES: Scaling = Scaling {
    topic_key: Some("queueName"),
    rules: |options, group| vec![in_namespace(options, Work::Backlog).names("queueName", &group.topic)],
    ..TOPICS
};

fn of_subscription(options: &KnownOptions, group: &Group) -> Vec<Rule> {
    let backlog = in_namespace(options, Work::Backlog).names("topicName", &group.topic);
    let queue = Layout::of(Kind::Topic, group).ok().and_then(|layout| layout.replay);
    let replays = queue.map(|queue| in_namespace(options, Work::Replayed).names("queueName", queue));
    [backlog.names("subscriptionName", &group.consumer_id)].into_iter().chain(replays).collect()
}

fn in_namespace(options: &KnownOptions, work: Work) -> Rule {
    let rule = Rule::new(TRIGGER, work, "messageCount");
    match options.value("namespaceName") {
        Some(host) => rule.in_azure_namespace("namespace", host),
        None => rule.signs_in("connection", options.value("connectionString")),
    }
}

fn azure_roles(options: &KnownOptions) -> Vec<String> {
    let namespace = options.text("namespaceName").unwrap_or("the namespace");
    let role = format!("Azure Service Bus Data Owner on {namespace}, as counting and creating need the Manage right");
    options.has("namespaceName").then_some(role).into_iter().collect()
}
