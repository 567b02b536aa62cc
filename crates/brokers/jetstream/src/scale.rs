//! KEDA's rules for a group. They read the server's monitoring port, and count pending and unacknowledged messages.

use async_nats::ServerAddr;
use pillion_core::{Group, KnownOptions, Rule, RuleValue, Scaling, Work};

use crate::names;

const TRIGGER: &str = "nats-jetstream";
const ENDPOINT: &str = "natsServerMonitoringEndpoint";

pub static SCALING: Scaling = Scaling { triggers: &[TRIGGER], rules, ..Scaling::PLAIN };

fn rules(options: &KnownOptions, group: &Group) -> Vec<Rule> {
    let durable = options.text("durableName");
    let own = names::of_pair(durable.unwrap_or(&group.consumer_id), &group.topic);
    let unnamed = || RuleValue::Lacking("KEDA cannot find a stream by its subject; write streamName".into());
    let stream = |prefix| options.text("streamName").map_or_else(unnamed, |name| format!("{prefix}{name}").into());
    vec![
        at_server(options, Work::Backlog).names("stream", stream("")).names("consumer", durable.unwrap_or(&own)),
        (at_server(options, Work::Replayed).names("stream", stream("PILLION_V1_SIDE_")))
            .names("consumer", format!("replay_{own}")),
    ]
}

/// A server that takes credentials may have accounts, and the component does not say which is the user's.
fn at_server(options: &KnownOptions, work: Work) -> Rule {
    let rule = Rule::new(TRIGGER, work, "lagThreshold");
    let first = options.text("natsURL").and_then(|list| list.split(',').next()?.trim().parse::<ServerAddr>().ok());
    match first.filter(|_| !options.has("jwt")) {
        Some(server) => rule.sets(ENDPOINT, format!("{}:8222", server.host())).sets("account", "$G"),
        None => (rule.signs_in(ENDPOINT, Some(RuleValue::Asked("the HOST:PORT of NATS's monitoring endpoint"))))
            .signs_in("account", Some(RuleValue::Asked("the NATS account's name, or $G if there are no accounts"))),
    }
}
