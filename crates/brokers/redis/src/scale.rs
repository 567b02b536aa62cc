//! KEDA's rules for a group. None of its modes counts both unread and pending entries.

use pillion_core::{BlindSpot, Group, KeyUse, KnownOptions, Options, Rule, RuleValue, Scaling, Work};

use crate::keys;
use crate::server::{parse_port, split_address};

const SINGLE: &str = "redis-streams";
const CLUSTER: &str = "redis-cluster-streams";
const SENTINEL: &str = "redis-sentinel-streams";

pub static SCALING: Scaling =
    Scaling { triggers: &[SINGLE, CLUSTER, SENTINEL], topic_key: Some("stream"), rules, blind_spot, ..Scaling::PLAIN };

fn rules(options: &KnownOptions, group: &Group) -> Vec<Rule> {
    let of_group = |work, target| {
        at_server(options, work, target).names("stream", &group.topic).names("consumerGroup", &group.consumer_id)
    };
    // A replayed entry is deleted when it is finished, so the stream's length is its work.
    let replays = keys::of_group(&group.topic, &group.consumer_id, "replay");
    vec![
        of_group(Work::Backlog, "lagCount").sets("activationLagCount", "0"),
        of_group(Work::Running, "pendingEntriesCount"),
        at_server(options, Work::Replayed, "streamLength").names("stream", replays),
    ]
}

fn at_server(options: &KnownOptions, work: Work, target: &'static str) -> Rule {
    let is_cluster = options.text("redisType").is_some_and(|kind| kind.eq_ignore_ascii_case("cluster"));
    let trigger = match (options.is_on("failover"), is_cluster) {
        (true, _) => SENTINEL,
        (false, true) => CLUSTER,
        (false, false) => SINGLE,
    };
    let address_key = if trigger == SINGLE { "address" } else { "addresses" };
    let rule = match options.value("redisHost") {
        Some(RuleValue::Text(hosts)) => Rule::new(trigger, work, target).sets(address_key, with_ports(&hosts, options)),
        None => Rule::new(trigger, work, target).sets(address_key, with_ports("localhost", options)),
        withheld => Rule::new(trigger, work, target).signs_in(address_key, withheld),
    };
    let flag = |name| options.is_on(name).then(|| "true".into());
    let of_sentinel = |name| options.value(name).filter(|_| trigger == SENTINEL);
    let database = options.value("redisDB").filter(|_| trigger != CLUSTER).unwrap_or("0".into());
    rule.with("databaseIndex", if database == "0".into() { KeyUse::MayName } else { KeyUse::Names }, Some(database))
        .with("enableTLS", KeyUse::Sets, flag("enableTLS"))
        .with("unsafeSsl", KeyUse::Sets, flag("insecureSkipTLSVerify"))
        .with("sentinelMaster", KeyUse::Sets, of_sentinel("sentinelMasterName"))
        .signs_in("username", options.value("redisUsername"))
        .signs_in("password", options.value("redisPassword"))
        .signs_in("sentinelUsername", of_sentinel("sentinelUsername"))
        .signs_in("sentinelPassword", of_sentinel("sentinelPassword"))
        .signs_in("cert", options.value("clientCert"))
        .signs_in("key", options.value("clientKey"))
}

fn with_ports(hosts: &str, options: &KnownOptions) -> String {
    let default = options.text("redisPort").and_then(parse_port).unwrap_or(6379);
    let with_port = |(host, port): (String, Option<u16>)| match host.contains(':') {
        true => format!("[{host}]:{}", port.unwrap_or(default)),
        false => format!("{host}:{}", port.unwrap_or(default)),
    };
    let addresses = hosts.split(',').map(str::trim).filter(|address| !address.is_empty());
    Vec::from_iter(addresses.filter_map(split_address).map(with_port)).join(",")
}

fn blind_spot(trigger: &Options) -> Option<BlindSpot> {
    trigger.get("consumerGroup")?;
    Some(match trigger.get("lagCount").is_some_and(|count| count.trim() != "0") {
        true => BlindSpot { misses_running: true, remedy: "add a rule with pendingEntriesCount in place of lagCount" },
        false => BlindSpot { misses_running: false, remedy: "add a rule with lagCount, which needs Redis 7" },
    })
}
