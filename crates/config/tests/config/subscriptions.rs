//! Subscriptions from files and from apps.

use std::sync::Arc;
use std::time::Duration;

use pillion_config::Severity::{Error, Fatal, Warning};
use pillion_config::{Bulk, Origin, Settings, SubscriptionSpec};

use crate::folder::{Folder, assert_reports, memory, routed, subscription};

#[test]
fn reads_every_field() {
    let spec = "pubsubname: bus, topic: t, deadLetterTopic: dead, bulkSubscribe: {enabled: true}, \
                metadata: {rawPayload: true, maxConcurrency: 2, maxattempts: '0', expectedDuration: 1h}, \
                routes: {default: /rest, rules: [{match: 'event.type == \"a\"', path: /a}]}";
    let v1 = subscription("old", "pubsubname: bus, topic: u, route: /u").replace("v2alpha1", "v1alpha1");
    let subscriptions = Folder::of(&[&memory("bus", &[]), &subscription("new", spec), &v1]).load_clean().subscriptions;
    let new = &subscriptions[0];
    assert_eq!(Vec::from_iter(new.routes.iter()), [("event.type == \"a\"", "/a"), ("", "/rest")]);
    assert_eq!((new.dead_letter_topic.as_deref(), new.raw_payload), (Some("dead"), true));
    assert_eq!(new.bulk, Some(Bulk { max_messages: 100, max_wait: Duration::from_secs(1) }));
    let expected_duration = Some(Duration::from_secs(3600));
    assert_eq!(
        new.settings,
        Settings { max_concurrency: Some(2), max_attempts: Some(0), expected_duration, ..Settings::default() }
    );
    assert_eq!(Vec::from_iter(subscriptions[1].routes.iter()), [("", "/u")]);
}

#[test]
fn one_that_cannot_run_is_reported_and_stays_listed() {
    let bus = memory("bus", &["subscriptionScopes, value: 'app=t'", "publishingScopes, value: 'app=t'"]);
    let private = memory("private", &[]) + "scopes: [ingest]";
    let with = |rest: &str| routed("s", "t").replace("topic:", &format!("{rest}, topic:"));
    for (document, expected) in [
        (routed("s", "t").replace("bus", "buss"), &[(Error, "did you mean \"bus\"?")][..]),
        (routed("s", "t").replace("bus", "private"), &[(Error, "(now: ingest)")]),
        (routed("s", "u"), &[(Error, "does not let this app subscribe to \"u\"")]),
        (with("deadLetterTopic: dead"), &[(Error, "publish to the dead-letter topic")]),
        (with("deadLetterTopic: t"), &[(Warning, "its own topic")]),
        (with("metadata: {idempotencyKey: event.id, unwrap: false}"), &[(Error, "set claimStore")]),
        (with("metadata: {rateLimit: 5/s, claimStore: nope}"), &[(Error, "claimStore \"nope\" is not")]),
        (with("metadata: {idempotencyTTL: 1h}"), &[(Warning, "without an idempotencyKey")]),
        (with("metadata: {isRawPayload: true}"), &[(Warning, "did you mean \"rawPayload\"?")]),
        (routed("s", "t").replace("default: /t", "rules: [{match: evnt.a, path: /a}]"), &[(Error, "name \"evnt\"")]),
        (
            subscription("s", "pubsubname: bus, topic: t, route: /t"),
            &[(Warning, "ignored"), (Error, "no usable route")],
        ),
    ] {
        let resources = Folder::of(&[&bus, &private, &document]).load();
        assert_reports(&resources.diagnostics, expected);
        assert_eq!(resources.subscriptions.len(), 1);
    }
}

#[test]
fn invalid_ones_are_left_out_and_only_bad_cel_is_fatal() {
    let rule = "pubsubname: bus, topic: t, routes: {rules: [{match: 'event.type ==', path: /a}]}";
    let limit = "pubsubname: bus, topic: t, routes: {default: /a}, metadata: {maxConcurrency: 0}";
    for (spec, expected) in [
        (rule, (Fatal, "routing rule 1 is not valid CEL")),
        (limit, (Error, "maxConcurrency has an invalid value")),
        ("pubsubname: bus, routes: {default: /a}", (Error, "topic is missing")),
    ] {
        let resources = Folder::of(&[&memory("bus", &[]), &subscription("s", spec)]).load();
        assert_reports(&resources.diagnostics, &[expected]);
        assert!(resources.subscriptions.is_empty());
    }
}

#[test]
fn says_which_of_several_does_not_run() {
    let documents = [memory("bus", &[]), routed("twin", "gone"), routed("twin", "t"), routed("late", "t")];
    let resources = Folder::of(&documents.each_ref().map(String::as_str)).load();
    assert_eq!(Vec::from_iter(resources.subscriptions.iter().map(|it| &it.topic)), ["t", "t"]);
    assert_reports(&resources.diagnostics, &[(Error, "has the same name"), (Warning, "\"late\": it does not run")]);

    let routes = vec![(String::new(), "/t".into())];
    let spec = SubscriptionSpec { pubsub: "bus".into(), topic: "t".into(), routes, ..SubscriptionSpec::default() };
    let [in_code, stream] =
        [Origin::Programmatic, Origin::Streaming].map(|it| Arc::new(spec.clone().check(it).unwrap()));
    let diagnostics = resources.diagnose(&[resources.subscriptions[0].clone(), in_code, stream]);
    assert_reports(&diagnostics, &[(Warning, "\"twin\": it does not run, as another in the app's code")]);
}

#[test]
fn reads_the_answers_of_the_sdks() {
    let body = br#"[
        {"pubsubName": "bus", "topic": "a", "route": "/a", "routes": null, "metadata": null, "extra": 1},
        {"pubsubname": "bus", "Topic": "b", "route": "/unused", "metadata": {"rawPayload": "true"},
         "routes": {"rules": [{"match": "true", "path": "/r"}], "default": "/b"},
         "bulkSubscribe": {"enabled": true, "maxMessagesCount": 5, "maxAwaitDurationMs": null}},
        {"pubsubname": "bus", "topic": ["c"]}
    ]"#;
    let [first, second, third] = SubscriptionSpec::list_from_json(body).unwrap().try_into().unwrap();
    assert_eq!(first.unwrap().routes, [(String::new(), "/a".into())]);
    let second = second.unwrap().check(Origin::Programmatic).unwrap();
    assert_eq!(Vec::from_iter(second.routes.iter()), [("true", "/r"), ("", "/b")]);
    assert_eq!((second.raw_payload, second.bulk), (true, Some(Bulk::new(5, 0))));
    assert_reports(&[third.unwrap_err()], &[(Error, "entry 3 of /dapr/subscribe: topic has an invalid value")]);

    for empty in ["", " \n", "null", "[]"] {
        assert!(SubscriptionSpec::list_from_json(empty.as_bytes()).unwrap().is_empty());
    }
    for wrong in ["<html>", "{}"] {
        assert!(SubscriptionSpec::list_from_json(wrong.as_bytes()).is_err());
    }
}

#[test]
fn rates_and_keys_are_checked_where_they_are_written() {
    let read = |key: &str, value: &str| {
        let metadata = [(key.to_owned(), value.to_owned())].into();
        let spec = pillion_config::SubscriptionSpec {
            pubsub: "bus".into(),
            topic: "t".into(),
            metadata,
            ..Default::default()
        };
        spec.check(pillion_config::Origin::Programmatic).map_err(|found| found[0].to_line())
    };
    for (rate, milliseconds) in [("60/m", 1000), (" 10 / Second", 100), ("5/10s", 2000), ("24/d", 3_600_000)] {
        assert_eq!(read("ratelimit", rate).unwrap().settings.call_interval.unwrap().as_millis(), milliseconds);
    }
    for (key, value, cause) in [
        ("rateLimit", "60", "such as 10/s"),
        ("rateLimit", "0/s", "such as 10/s"),
        ("idempotencyKey", "data.jobId", "unknown name \"data\""),
        ("idempotencyKey", "'jobId'", "all messages would count as one"),
        ("idempotencyKey", "event.(", "not valid CEL"),
        ("idempotencyTTL", "24", "with a unit"),
    ] {
        assert!(read(key, value).unwrap_err().contains(cause), "{value}");
    }
}
