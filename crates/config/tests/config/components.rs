//! Pub/sub components, and those of other building blocks.

use std::os::unix::fs::PermissionsExt;

use pillion_config::Loader;
use pillion_config::Severity::{Error, Fatal, Notice, Warning};
use pillion_core::{Descriptor, Drivers, Metadata, OptionDoc};

use crate::folder::{Folder, assert_reports, component, memory, redis, resiliency, routed};

#[test]
fn values_stay_as_typed() {
    for (typed, value, daprd_differs) in [
        ("007", "007", true),
        ("1.50", "1.50", true),
        ("0x10", "0x10", true),
        ("1e3", "1e3", true),
        ("'007'", "007", false),
        ("12", "12", false),
        ("no", "no", false),
        ("'\"a\"'", "\"a\"", false),
        ("{b: [1, yes], a: '2'}", r#"{"a":"2","b":[1,true]}"#, false),
        ("{appID}", "app", false),
    ] {
        let resources = Folder::of(&[&redis(&[&format!("redisPassword, value: {typed}")])]).load();
        assert_eq!(resources.pubsubs[0].options.get("redisPassword"), Some(value));
        assert_reports(&resources.diagnostics, if daprd_differs { &[(Warning, "used as typed")] } else { &[] });
    }
}

#[test]
fn a_number_that_the_driver_cannot_read_as_typed_is_read_as_daprd_does() {
    for typed in ["1_000", "1e3", "1000.0"] {
        let resources = Folder::of(&[&redis(&[&format!("concurrency, value: {typed}")])]).load_clean();
        assert_eq!(resources.pubsubs[0].options.get("concurrency"), Some("1000"));
    }
}

#[test]
fn templates_decide_the_group_and_the_prefix() {
    let mut folder = Folder::of(&[
        &memory("plain", &[]),
        &memory("spaced", &["consumerID, value: ' {namespace} '"]),
        &memory("own", &["consumerId, value: '{appID}-{podName}'"]),
    ]);
    assert_reports(&folder.load().diagnostics, &[(Fatal, "POD_NAME is not set")]);
    (folder.identity.namespace, folder.identity.pod_name) = (Some("prod".into()), Some("pod1".into()));
    let groups: Vec<_> = folder.load_clean().pubsubs.iter().map(|pubsub| pubsub.group("t", &Metadata::new())).collect();
    let groups: Vec<_> = groups.iter().map(|group| (&*group.topic, &*group.consumer_id, group.per_process)).collect();
    assert_eq!(groups, [("t", "app", false), ("prodt", "prod.app", false), ("t", "app-pod1", true)]);
}

#[test]
fn only_what_stops_daprd_is_fatal() {
    for (document, severity, text) in [
        (component("a", "pubsub.reddis", &[]), Fatal, "did you mean \"pubsub.redis\"?"),
        (component("a", "pubsub.pulsar", &[]), Fatal, "known: pubsub.in-memory, pubsub.redis"),
        (component("a", "pubsub.Kafka", &[]), Fatal, "cargo build --release --features kafka"),
        (component("a", "pubsub.rabitmq", &[]), Fatal, "did you mean \"pubsub.rabbitmq\"?"),
        (component("a", "pubsb.redis", &[]), Fatal, "did you mean \"pubsub.redis\"?"),
        (component("a", "pubsub.pulsar", &[]) + "  ignoreErrors: true", Error, "pubsub.pulsar"),
        (memory("a", &[]).replace("version: v1", "version: v2"), Fatal, "write `version: v1`"),
        (redis(&["redisDB, value: one"]), Fatal, "option redisDB must be"),
        (redis(&["useOIDC, value: true"]), Error, "option useOIDC is not supported"),
        (redis(&["maxConcurrency, value: many"]), Error, "option maxConcurrency must be"),
    ] {
        let resources = Folder::of(&[&document]).load();
        assert_reports(&resources.diagnostics, &[(severity, text)]);
        assert!(resources.pubsubs.is_empty());
    }
}

#[test]
fn nats_streaming_is_shown_as_jetstream_without_its_secrets() {
    let shown = |options: &[&str]| {
        let diagnostics = Folder::of(&[&component("bus", "pubsub.natsstreaming", options)]).load().diagnostics;
        assert_reports(&diagnostics, &[(Fatal, "type: pubsub.jetstream")]);
        diagnostics[0].example.join("\n")
    };
    let options = [
        "natsURL, value: 'nats://nats.local:4222'",
        "natsStreamingClusterID, value: main",
        "ackWaitTime, value: 5m",
        "maxInFlight, value: 1",
        "deliverAll, value: true",
    ];
    let expected = r#"spec:
  type: pubsub.jetstream
  version: v1
  metadata:
    - {name: natsURL, value: "nats://nats.local:4222"}
    - {name: durableName, value: "{appID}"}
    - {name: queueGroupName, value: "{appID}"}
    - {name: deliverPolicy, value: "all"}
    - {name: ackWait, value: "5m"}
    - {name: concurrencyMode, value: "parallel"}
    - {name: maxConcurrency, value: "1"}"#;
    assert_eq!(shown(&options), expected);
    for url in ["nats://me:hunter2@host", "nats://hunter2@host", "nats://host?token=hunter2", "hunter2"] {
        let options = [&format!("natsURL, value: '{url}'"), "ackWaitTime, value: hunter2", "token, value: hunter2"];
        assert!(!shown(&options).contains("hunter2"), "{url}");
    }
}

#[test]
fn a_drivers_own_options_come_before_the_sidecars() {
    static DRIVER: Descriptor = Descriptor {
        scaling: None,
        options: &[OptionDoc::honoured("consumerGroup", "", ""), OptionDoc::honoured("rateLimit", "", "")],
        ..pillion_memory::DESCRIPTOR
    };
    static DRIVERS: Drivers = &[&DRIVER];
    for (group, id, per_process) in [("crew", "'{uuid}'", false), ("crew-{uuid}", "fixed", true)] {
        let options =
            [&format!("consumerGroup, value: '{group}'"), &format!("consumerID, value: {id}"), "rateLimit, value: 9"];
        let folder = Folder::of(&[&memory("bus", &options)]);
        let resources = Loader::new(folder.sources.clone(), folder.identity.clone(), DRIVERS).load();
        assert_reports(&resources.diagnostics, &[]);
        assert!(resources.pubsubs[0].consumer_id.starts_with("crew"));
        assert_eq!(resources.pubsubs[0].per_process, per_process);
    }
}

#[test]
fn an_app_that_every_pubsub_leaves_out_is_told() {
    let folder = Folder::of(&[&(memory("bus", &[]) + "scopes: [App, other]")]);
    assert_reports(&folder.load().diagnostics, &[(Warning, "(now: App, other)")]);
}

#[test]
fn doubtful_options_are_reported_and_the_component_runs() {
    let options = [
        "redisPasword, value: x",
        "maxLenApprox, value: 10",
        "failover, value: false",
        "redisType, value: node",
        "maxAttempts, value: 3",
    ];
    let resources = Folder::of(&[&redis(&options)]).load();
    assert_eq!(resources.pubsubs[0].defaults.max_attempts, Some(3));
    assert_reports(&resources.diagnostics, &[(Warning, "\"redisPassword\"?"), (Warning, "with option maxLenApprox, ")]);
}

#[test]
fn a_name_may_repeat_only_for_different_apps() {
    let scoped = |apps| memory("bus", &[]) + "scopes: " + apps;
    let mut folder = Folder::of(&[&scoped("[app]"), &scoped("[b, c]"), &(routed("s", "t") + "scopes: [c]")]);
    assert_eq!(folder.load_clean().pubsubs.len(), 1);
    folder.identity.app_id.clear();
    let resources = folder.load_clean();
    assert_eq!((resources.pubsubs.len(), resources.subscriptions.len()), (2, 1));
    assert_eq!(Vec::from_iter(resources.app_ids.into_keys()), ["app", "b", "c"]);
    folder.write("more.yaml", component("bus", "state.redis", &[]) + "scopes: [c]");
    assert_reports(&folder.load().diagnostics, &[(Fatal, "has the same name")]);
}

#[test]
fn a_component_of_another_namespace_is_skipped() {
    let mut folder = Folder::of(&[&memory("bus\n  namespace: prod", &[])]);
    for (namespace, count) in [(None, 1), (Some("prod"), 1), (Some("test"), 0)] {
        folder.identity.namespace = namespace.map(Into::into);
        assert_eq!(folder.load_clean().pubsubs.len(), count);
    }
}

#[test]
fn topic_scopes_follow_the_first_rule_that_applies() {
    let mut folder = Folder::of(&[&memory(
        "bus",
        &[
            "allowedTopics, value: 'a, b, secret'",
            "protectedTopics, value: secret",
            "PublishingScopes, value: 'one=a,other; none=; one = secret'",
            "subscriptionScopes, value: 'one=b'",
        ],
    )]);
    for (app, publishes, subscribes) in [("one", "a secret", "b"), ("none", "", "a b"), ("unnamed", "a b", "a b")] {
        folder.identity.app_id = app.into();
        let scopes = &folder.load_clean().pubsubs[0].scopes;
        let those = |may: &dyn Fn(&str) -> bool| {
            Vec::from_iter(["a", "b", "secret", "other"].into_iter().filter(|topic| may(topic))).join(" ")
        };
        assert_eq!(those(&|topic| scopes.may_publish(topic)), publishes);
        assert_eq!(those(&|topic| scopes.may_subscribe(topic)), subscribes);
    }
}

#[test]
fn the_embedded_broker_starts_at_the_broker_folder() {
    let sqlite = |name, options| component(name, "pubsub.sqlite", options);
    let mut folder =
        Folder::of(&[&sqlite("a", &[]), &sqlite("b", &["path, value: b.db"]), &sqlite("c", &["path, value: /c.db"])]);
    folder.sources.broker_dir = Some("/project".into());
    let resources = folder.load_clean();
    let paths: Vec<_> = resources.pubsubs.iter().filter_map(|pubsub| pubsub.options.get("path")).collect();
    assert_eq!(paths, ["/project/.pillion/broker.db", "/project/b.db", "/c.db"]);
}

#[test]
fn embedding_everything_needs_no_broker_or_secret() {
    let options =
        ["saslPassword, secretKeyRef: {name: absent}", "consumerID, value: group", "maxConcurrency, value: 2"];
    let mut folder = Folder::of(&[&component("bus", "pubsub.kafka", &options)]);
    folder.sources.embed_all = Some("/all.db".into());
    let pubsub = &folder.load_clean().pubsubs[0];
    assert_eq!((pubsub.driver, pubsub.options.get("path")), (&pillion_sqlite::DESCRIPTOR, Some("/all.db")));
    assert_eq!((&*pubsub.consumer_id, pubsub.defaults.max_concurrency), ("group", Some(2)));
}

#[test]
fn the_default_pubsub_never_stands_in_for_a_broken_one() {
    let mut folder = Folder::new();
    folder.sources.embed_default = Some("/default.db".into());
    let pubsub = &folder.load_clean().pubsubs[0];
    assert_eq!((&*pubsub.name, pubsub.options.get("path")), ("pubsub", Some("/default.db")));
    for content in ["a: [".into(), component("bus", "pubsub.pulsar", &[]), memory("bus", &[]) + "scopes: [other]"] {
        folder.write("a.yaml", content);
        assert!(folder.load().pubsubs.is_empty());
    }
}

#[test]
fn a_daprd_gets_other_blocks_and_nothing_to_subscribe_with() {
    let state = component("state", "state.redis", &["ttl, value: 010", "note, value: \"é\\n\\\"\""]);
    let folder = Folder::of(&[
        &(state + "auth: {secretStore: used}"),
        &component("used", "secretstores.local.env", &[]),
        &component("unused", "secretstores.local.env", &[]),
        &(component("others", "state.redis", &[]) + "scopes: [other]"),
        &memory("bus", &[]),
        &routed("s", "t"),
        &resiliency(""),
    ]);
    let resources = folder.load();
    assert_reports(&resources.diagnostics, &[(Notice, "does not serve state.redis")]);
    assert_eq!((&*resources.foreign[0].name, &resources.foreign[0].file), ("state", &folder.path("all.yaml")));

    let target = Folder::new();
    target.write("for-daprd-00009.yaml", memory("stale", &[]));
    resources.write_foreign(&target.path("")).unwrap();
    let written = target.load();
    assert_eq!(Vec::from_iter(written.declared.iter().map(|component| &component.name)), ["state", "used"]);
    assert_eq!((written.resiliency_names.len(), written.subscriptions.len()), (1, 0));
    let state = &written.foreign[0].file;
    assert_eq!(state.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let text = std::fs::read_to_string(state).unwrap();
    assert!(text.contains(r#""value": 010"#) && text.contains(r#""\U000000e9\U0000000a\"""#), "{text}");
}
