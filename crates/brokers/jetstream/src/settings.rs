//! A component's options, checked and typed.

use std::time::Duration;

use jiff::Timestamp;
use pillion_core::{Caveat, HandlerLimit, OptionError, OptionReader, Options, Profile, Promise, duration};
use serde_json::{Map, Value, json};

use crate::names;
use crate::options::ONLY_EXPLICIT_ACKS;
use crate::server::Server;

const SECOND: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(10);
/// The server's default. daprd renews no lease, so a shorter one would repeat its work.
const PUSH_LEASE: Duration = Duration::from_secs(30);
/// Below this, an ordinary hiccup of the network would lose leases.
const SHORTEST_LEASE: Duration = Duration::from_millis(300);

pub struct Settings {
    pub server: Server,
    pub api_prefix: String,
    pub wanted: Wanted,
    pub profile: Profile,
}

/// The consumers that the options ask for.
pub struct Wanted {
    pub stream: Option<String>,
    pub durable: Option<String>,
    /// Only with `durable`, which is the one form that daprd's replicas share.
    pub queue_group: Option<String>,
    pub lease: Duration,
    /// The written options as the server names them.
    pub config: Map<String, Value>,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        let server = Server::read(&mut reader);
        let api_prefix = read_api_prefix(&mut reader);
        let wanted = read_wanted(&mut reader);
        let handler_limit = read_handler_limit(&mut reader);
        reader.finish()?;
        let max_deliver = wanted.config.get("max_deliver").and_then(Value::as_i64);
        let profile = Profile {
            handler_limit,
            bulk_limit: None,
            ordered: false,
            deliveries: max_deliver.map(|most| most.try_into().unwrap_or(u32::MAX)),
            call_deadline: None,
            recovery: Some(wanted.lease + 2 * SECOND),
            caveats: caveats(&wanted, max_deliver),
        };
        Ok(Self { server, api_prefix, wanted, profile })
    }
}

fn read_api_prefix(reader: &mut OptionReader) -> String {
    let subject = |text: &str| Some(text.trim_end_matches('.').to_owned()).filter(|text| names::is_literal(text));
    let domain = reader.parse("domain", "a name without spaces or wildcards", subject);
    let prefix = reader.parse("apiPrefix", "a subject without spaces or wildcards", subject);
    prefix.or(domain.map(|domain| format!("$JS.{domain}.API"))).unwrap_or_else(|| "$JS.API".into())
}

fn read_wanted(reader: &mut OptionReader) -> Wanted {
    let [stream, durable] = ["streamName", "durableName"].map(|option| {
        reader.parse(option, "a name without spaces or any of . * > / \\", |name| {
            names::is_name(name).then(|| name.to_owned())
        })
    });
    let queue_group = reader
        .parse("queueGroupName", "a name without spaces", |name| names::is_subject(name).then(|| name.to_owned()))
        .filter(|_| durable.is_some());
    if reader.text("ackPolicy").is_some_and(|policy| matches!(&*policy.trim().to_lowercase(), "all" | "none")) {
        reader.refuse("ackPolicy", format!("must be explicit. {ONLY_EXPLICIT_ACKS}"));
    }

    let ack_wait = reader.duration("ackWait", SECOND).filter(|wait| !wait.is_zero());
    let back_off = reader.parse("backOff", "durations separated by commas, such as 5s,1m", |list| {
        list.split(',').map(|text| duration::parse_or_count(text.trim(), SECOND)).collect::<Option<Vec<_>>>()
    });
    let lease = back_off.as_ref().map(|waits| waits[0]).or(ack_wait);
    if back_off.iter().flatten().chain(&lease).any(|&wait| wait < SHORTEST_LEASE) {
        reader
            .refuse(if back_off.is_some() { "backOff" } else { "ackWait" }, "must be 300ms or more, as it is a lease");
    }
    let rate_limit = reader.number::<u64>("rateLimit", "a number of bits a second").filter(|&bits| bits > 0);
    if rate_limit.is_some() && queue_group.is_none() {
        reader.refuse("rateLimit", "needs a push consumer: write durableName and queueGroupName, or remove it");
    }
    let mut count = |name| reader.number::<i32>(name, "a whole number").filter(|&count| count != 0).map(Value::from);
    let mut fields = vec![
        ("max_deliver", count("maxDeliver")),
        ("max_ack_pending", count("maxAckPending")),
        ("num_replicas", count("replicas")),
        ("ack_wait", lease.map(nanos)),
        ("backoff", back_off.map(|waits| waits.into_iter().map(nanos).collect())),
        ("rate_limit_bps", rate_limit.map(Value::from)),
        ("mem_storage", reader.flag("memoryStorage").filter(|&on| on).map(Value::from)),
        ("flow_control", reader.flag("flowControl").filter(|&on| on).map(Value::from)),
        ("idle_heartbeat", reader.duration("heartbeat", SECOND).filter(|every| !every.is_zero()).map(nanos)),
    ];
    fields.extend(read_start(reader));
    let config = fields.into_iter().filter_map(|(field, value)| Some((field.to_owned(), value?))).collect();
    let lease = lease.unwrap_or(if queue_group.is_some() { PUSH_LEASE } else { LEASE });
    Wanted { stream, durable, queue_group, lease, config }
}

fn read_start(reader: &mut OptionReader) -> [(&'static str, Option<Value>); 3] {
    let policy = reader.parse("deliverPolicy", "all, last, new, sequence or time", |text| {
        let policies = ["all", "last", "new", "by_start_sequence", "by_start_time"];
        policies.into_iter().find(|policy| policy.trim_start_matches("by_start_").eq_ignore_ascii_case(text))
    });
    let sequence = reader.number::<u64>("startSequence", "a sequence number").filter(|&sequence| sequence > 0);
    let time =
        reader.parse("startTime", "a time in Unix seconds", |text| Timestamp::from_second(text.parse().ok()?).ok());
    for (option, name, written) in
        [("startSequence", "sequence", sequence.is_some()), ("startTime", "time", time.is_some())]
    {
        match (policy.is_some_and(|policy| policy.ends_with(name)), written) {
            (true, false) => reader.refuse("deliverPolicy", format!("needs {option} too")),
            (false, true) => reader.refuse(option, format!("needs deliverPolicy {name}")),
            _ => {}
        }
    }
    [
        ("deliver_policy", policy.map(Value::from)),
        ("opt_start_seq", sequence.map(Value::from)),
        ("opt_start_time", time.map(|time| time.to_string().into())),
    ]
}

fn read_handler_limit(reader: &mut OptionReader) -> HandlerLimit {
    let option = if reader.text("concurrencyMode").is_some() { "concurrencyMode" } else { "concurrency" };
    let calls = reader.parse(option, "single or parallel", |mode| match &*mode.to_lowercase() {
        "single" => Some(1),
        "parallel" => Some(HandlerLimit::UNLIMITED),
        _ => None,
    });
    HandlerLimit { calls: calls.unwrap_or(1), shared: false, written: calls == Some(1) }
}

fn caveats(wanted: &Wanted, max_deliver: Option<i64>) -> Vec<Caveat> {
    let pushes = wanted.queue_group.is_some();
    let unfair = "the server pushes up to maxAckPending messages to a replica, which gives back those that it cannot \
                  start within seconds";
    let spent =
        "a message is not delivered again once daprd, or sidecars that were killed, have used up its deliveries";
    [
        (pushes, Promise::SharedFairly, "queueGroupName", unfair),
        (pushes && max_deliver > Some(0), Promise::NeverDropped, "maxDeliver", spent),
    ]
    .into_iter()
    .filter(|(applies, ..)| *applies)
    .map(|(_, promise, option, instead)| Caveat { promise, option: Some(option), instead: instead.into() })
    .collect()
}

/// A duration as the server writes it.
pub fn nanos(duration: Duration) -> Value {
    json!(i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX))
}
