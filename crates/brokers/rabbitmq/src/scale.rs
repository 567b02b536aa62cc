//! KEDA's rule for a group. Over AMQP it counts only ready messages, so it asks the management API.

use pillion_core::{BlindSpot, Group, KnownOptions, Options, Rule, RuleValue, Scaling, Work, parse_flag};

use crate::layout::queue_name;

const TRIGGER: &str = "rabbitmq";
const MANAGEMENT: &str = "the URL of RabbitMQ's management API, as https://USER:PASSWORD@HOST:15671/VHOST";

pub static SCALING: Scaling = Scaling { triggers: &[TRIGGER], rules, blind_spot, ..Scaling::PLAIN };

/// Replays go to the group's own queue.
fn rules(options: &KnownOptions, group: &Group) -> Vec<Rule> {
    let rule = Rule::new(TRIGGER, Work::Backlog, "value")
        .names("queueName", queue_name(group))
        .sets("mode", "QueueLength")
        .sets("protocol", "http")
        .signs_in("host", Some(RuleValue::Asked(MANAGEMENT)));
    match options.value("caCert") {
        None => vec![rule],
        authority => vec![rule.signs_in("tls", Some("enable".into())).signs_in("ca", authority)],
    }
}

/// With `protocol: auto` and the host in a secret, the host is nearly always the component's own AMQP URI.
fn blind_spot(trigger: &Options) -> Option<BlindSpot> {
    let protocol = trigger.get("protocol").filter(|protocol| *protocol != "auto").or(trigger.get("host"));
    let remedy = if !protocol.is_some_and(|protocol| protocol.starts_with("http")) {
        "write `protocol: http`, with the management API as its host: over AMQP only ready messages are counted"
    } else if trigger.get("excludeUnacknowledged").and_then(parse_flag) == Some(true) {
        "remove excludeUnacknowledged"
    } else if trigger.get("mode").is_some_and(|mode| mode.ends_with("Rate")) {
        "write `mode: QueueLength`"
    } else {
        return None;
    };
    Some(BlindSpot { misses_running: true, remedy })
}
