//! KEDA's rules for a group. An offset is committed only once its message is finished, so lag includes running work.

use pillion_core::{BlindSpot, Group, KeyUse, KnownOptions, Options, Rule, RuleValue, Scaling, Work, parse_flag};

use crate::names::Names;
use crate::settings::Settings;

const TRIGGER: &str = "kafka";

pub static SCALING: Scaling =
    Scaling { triggers: &[TRIGGER], topic_key: Some("topic"), rules, blind_spot, ..Scaling::PLAIN };

fn rules(options: &KnownOptions, group: &Group) -> Vec<Rule> {
    // The group has its final name already, and no other setting bears on names.
    let bare = Settings::read(&[("brokers", "unused:1"), ("authType", "none")].into_iter().collect());
    let names = Names::of(group, &bare.expect("these options are valid"));
    let rule = |work, topic: &str, policy| {
        signed_in(Rule::new(TRIGGER, work, "lagThreshold"), options)
            .with("bootstrapServers", KeyUse::Sets, options.value("brokers"))
            .names("consumerGroup", &names.group)
            // Without it, KEDA counts every topic that the group has offsets on.
            .with("topic", KeyUse::MayName, Some(topic.into()))
            .sets("offsetResetPolicy", policy)
    };
    let from_oldest = options.text("initialOffset").is_some_and(|offset| offset.eq_ignore_ascii_case("oldest"));
    vec![
        rule(Work::Backlog, &names.topic, if from_oldest { "earliest" } else { "latest" }),
        rule(Work::Replayed, &names.replay, "earliest"),
    ]
}

fn signed_in(rule: Rule, options: &KnownOptions) -> Rule {
    let implied = match (options.is_on("authRequired"), options.has("saslPassword")) {
        (false, _) => "none",
        (true, true) => "password",
        (true, false) => "mtls",
    };
    let rule = match &*options.text("authType").unwrap_or(implied).to_lowercase() {
        "none" => return rule,
        "password" => {
            let mechanism = match options.text("saslMechanism").unwrap_or_default() {
                name if name.ends_with("256") => "scram_sha256",
                name if name.ends_with("512") => "scram_sha512",
                _ => "plaintext",
            };
            let rule = rule.signs_in("sasl", Some(mechanism.into()));
            rule.signs_in("username", options.value("saslUsername")).signs_in("password", options.value("saslPassword"))
        }
        "oidc" => (rule.signs_in("sasl", Some("oauthbearer".into())))
            .signs_in("username", options.value("oidcClientID"))
            .signs_in("password", options.value("oidcClientSecret"))
            .signs_in("oauthTokenEndpointUri", options.value("oidcTokenEndpoint"))
            .signs_in("scopes", options.value("oidcScopes").or(Some("openid".into()))),
        "mtls" | "certificate" => rule,
        _ => {
            let problem = "KEDA's kafka scaler cannot sign in with this authType; use password, oidc or mtls";
            rule.signs_in("sasl", Some(RuleValue::Lacking(problem.into())))
        }
    };
    if options.is_on("disableTls") {
        return rule;
    }
    rule.signs_in("tls", Some("enable".into()))
        .with("unsafeSsl", KeyUse::Sets, options.is_on("skipVerify").then(|| "true".into()))
        .signs_in("ca", options.value("caCert"))
        .signs_in("cert", options.value("clientCert"))
        .signs_in("key", options.value("clientKey"))
}

fn blind_spot(trigger: &Options) -> Option<BlindSpot> {
    let remedy = "remove excludePersistentLag, which takes a long job for a stuck partition";
    (trigger.get("excludePersistentLag").and_then(parse_flag) == Some(true))
        .then_some(BlindSpot { misses_running: true, remedy })
}
