//! The streams and consumers behind one group.

use std::time::Duration;

use pillion_core::{BrokerError, ErrorKind, Group, duration};
use serde_json::{Value, json};

use crate::api::Api;
use crate::names;
use crate::settings::{Wanted, nanos};
use crate::source::{Info, SideStream, Source};

/// Starts the subjects of side queues, and holds the version of their format.
pub const SIDE_SUBJECTS: &str = "pillion.v1.";
/// How many leases a per-process group outlasts its sidecar. A consumer that is made anew gets the stream's whole
/// history, so it must survive a reload, a restart under the same pod name and a short outage.
const LINGER_LEASES: u32 = 30;
/// The server refuses these for a pull consumer, or would count hand-backs against them.
const PUSH_ONLY: [&str; 5] = ["max_deliver", "backoff", "rate_limit_bps", "flow_control", "idle_heartbeat"];

pub struct Layout {
    pub topic: Source,
    pub replay: Source,
    pub dead: Source,
    /// How long the consumers last unused, for a per-process group.
    pub linger: Option<Duration>,
}

impl Layout {
    /// Creates nothing.
    pub async fn find(api: &Api, wanted: &Wanted, group: &Group) -> Result<Self, BrokerError> {
        names::check_subject(&group.topic)?;
        let linger = (group.per_process && wanted.durable.is_none()).then(|| wanted.lease * LINGER_LEASES);
        let own_name = names::of_pair(wanted.durable.as_ref().unwrap_or(&group.consumer_id), &group.topic);
        let stream = find_stream(api, wanted, &group.topic).await?;
        let pull = json!({
            "ack_policy": "explicit",
            "deliver_policy": "all",
            "ack_wait": nanos(wanted.lease),
            "max_ack_pending": -1,
            "inactive_threshold": linger.map(nanos),
        });
        let [replay, dead] =
            ["replay", "dead"].map(|kind| side_queue(&stream, &own_name, kind, &pull, linger.is_some()));

        let config = topic_config(wanted, pull, &format!("{stream}.{own_name}"));
        let mut topic = Source { stream, consumer: own_name, subject: group.topic.clone(), config, side: None };
        // A consumer serves one topic, so only the first topic of a stream gets the written name.
        if let Some(durable) = &wanted.durable
            && topic.info(api).await?.is_none()
        {
            let named = Source { consumer: durable.clone(), ..topic.clone() };
            if named.info(api).await?.is_none_or(|info| info.filters(&group.topic)) {
                topic = named;
            }
        }
        Ok(Self { topic, replay, dead, linger })
    }

    /// Says which written options the existing consumer does not follow.
    pub fn differences(&self, wanted: &Wanted, info: &Info) -> Option<String> {
        // The server writes a time in its own way.
        let fields = wanted.config.keys().map(String::as_str).filter(|&field| field != "opt_start_time");
        let differences: Vec<_> = fields
            .chain(["deliver_group"])
            .map(|field| (field, &info.config[field], &self.topic.config[field]))
            .filter(|(_, actual, asked)| !asked.is_null() && actual != asked)
            .map(|(field, actual, asked)| format!("{field} is {}, not {}", show(field, actual), show(field, asked)))
            .collect();
        let (topic, list) = (&self.topic, differences.join(", and its "));
        (!list.is_empty()).then(|| format!("{topic} is used as it is, although its {list}; see `nats consumer edit`"))
    }

    pub fn without_side_queues(&self, error: &BrokerError) -> String {
        let (topic, stream) = (&self.topic, &self.dead.stream);
        format!("messages of {topic} cannot be parked or replayed without the stream {stream:?}: {error}")
    }
}

fn show(field: &str, value: &Value) -> String {
    match (field, value.as_u64()) {
        ("ack_wait" | "idle_heartbeat", Some(nanos)) => duration::format(Duration::from_nanos(nanos)),
        _ if value.is_null() => "unset".into(),
        _ => value.to_string(),
    }
}

fn topic_config(wanted: &Wanted, pull: Value, identity: &str) -> Value {
    let mut config = match &wanted.queue_group {
        None => pull,
        // Replicas that make it at the same moment must agree on its subject.
        Some(queue_group) => json!({
            "ack_policy": "explicit",
            "deliver_policy": "all",
            "deliver_group": queue_group,
            "deliver_subject": format!("_INBOX.{}", names::hash(identity)),
        }),
    };
    for (field, value) in &wanted.config {
        if wanted.queue_group.is_some() || !PUSH_ONLY.contains(&field.as_str()) {
            config[field] = value.clone();
        }
    }
    config
}

/// A work queue deletes what is finished. Under interest retention, messages also end with their consumer.
fn side_queue(beside: &str, group: &str, kind: &str, config: &Value, transient: bool) -> Source {
    let (life, retention) = if transient { ("transient", "interest") } else { ("side", "workqueue") };
    let stream = format!("PILLION_V1_{}_{beside}", life.to_uppercase());
    let prefix = format!("{SIDE_SUBJECTS}{life}.{beside}");
    let stream_config =
        json!({ "name": stream, "subjects": [format!("{prefix}.>")], "retention": retention, "storage": "file" });
    Source {
        stream,
        consumer: format!("{kind}_{group}"),
        subject: format!("{prefix}.{group}.{kind}"),
        config: config.clone(),
        side: Some(SideStream { beside: beside.to_owned(), config: stream_config }),
    }
}

async fn find_stream(api: &Api, wanted: &Wanted, topic: &str) -> Result<String, BrokerError> {
    let Some(written) = &wanted.stream else {
        return match &api.streams_of(topic).await?[..] {
            [] => Err(api.no_stream(topic)),
            [stream] => Ok(stream.clone()),
            several => Err(BrokerError::rejected(format!("{topic:?} spans the streams {several:?}; write streamName"))),
        };
    };
    // A dead-letter topic is often in another stream than the subscriptions that streamName was written for.
    let elsewhere = async {
        let Ok([stream]) = <[String; 1]>::try_from(api.streams_of(topic).await?) else { return Ok(None) };
        let info = api.stream_info(written, Value::Null).await?;
        let copies_none = |info: Value| info["config"]["mirror"].is_null() && info["config"]["sources"].is_null();
        Ok::<_, BrokerError>(info.is_some_and(copies_none).then_some(stream))
    };
    match elsewhere.await {
        Err(error) if error.kind != ErrorKind::Denied => Err(error),
        found => Ok(found.ok().flatten().unwrap_or_else(|| written.clone())),
    }
}
