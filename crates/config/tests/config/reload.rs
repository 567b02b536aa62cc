//! Reading the same files again.

use pillion_config::Resources;
use pillion_config::Severity::Error;

use crate::folder::{Folder, component, memory, redis, resiliency, routed};

fn topics(resources: &Resources) -> Vec<&str> {
    resources.subscriptions.iter().map(|subscription| subscription.topic.as_str()).collect()
}

#[test]
fn what_only_moved_is_equal_and_keeps_its_uuid() {
    let documents = |id: &str| memory("bus", &[&format!("consumerID, value: '{id}'")]) + "---\n" + &routed("s", "t");
    let folder = Folder::of(&[&documents("{uuid}")]);
    let mut loader = folder.loader();
    let first = loader.load();
    assert_eq!((first.pubsubs[0].consumer_id.len(), first.pubsubs[0].per_process), (36, true));
    assert_ne!(first.pubsubs, folder.load().pubsubs);

    std::fs::remove_file(folder.path("all.yaml")).unwrap();
    folder.write("moved.yaml", "# moved\n".to_owned() + &documents("{uuid}"));
    let second = loader.load();
    assert_eq!((&first.pubsubs, &first.subscriptions), (&second.pubsubs, &second.subscriptions));

    folder.write("moved.yaml", documents("{uuid}-2"));
    assert!(!loader.load().pubsubs[0].consumer_id.starts_with(&first.pubsubs[0].consumer_id));
}

#[test]
fn a_changed_subscription_goes_last_and_stays_there() {
    let folder = Folder::of(&[&memory("bus", &[])]);
    let mut loader = folder.loader();
    for (first_topic, expected) in [("a", ["a", "b"]), ("c", ["b", "c"]), ("c", ["b", "c"])] {
        folder.write("subs.yaml", routed("first", first_topic) + "---\n" + &routed("second", "b"));
        assert_eq!(topics(&loader.load()), expected);
    }
}

#[test]
fn whatever_breaks_keeps_its_last_good_version() {
    let pubsub = redis(&["redisPassword, secretKeyRef: {name: k}"]) + "auth: {secretStore: vault}";
    let policies = "policies: {timeouts: {short: 1s}}, targets: {components: {bus: {inbound: {timeout: short}}}}";
    let vault = component("vault", "secretstores.local.file", &["secretsFile, value: secrets.json"]);
    let good = [pubsub, vault, routed("s", "t"), resiliency(policies)].join("\n---\n");
    let folder = Folder::of(&[&good]);
    folder.write("secrets.json", r#"{"k": "v"}"#);
    let mut loader = folder.loader();
    let first = loader.load();
    assert_eq!((first.pubsubs.len(), first.diagnostics.len()), (1, 0));

    for broken in [
        "a: [".to_owned(),
        good.replace("kind: Component", "kind: Componnet"),
        good.replace("pubsub.redis", "pubsub.reddis"),
        good.replace("pubsub.redis", "pubsb.redis"),
        good.replace("{name: k}", "{name: absent}"),
        good.replace("secrets.json", "absent.json"),
        good.replace("default: /t", "rules: [{match: '(', path: /t}]"),
        good.replace("default: /t", ""),
        good.replace("pubsubname: bus", "pubsubname: buss"),
        good.replace("timeout: short", "timeout: shrot"),
        memory("bus", &[]) + "---\n" + &good,
    ] {
        folder.write("all.yaml", &broken);
        for next in [loader.load(), loader.load()] {
            assert_eq!(next.severity(), Some(Error), "{broken}");
            assert_eq!((&next.pubsubs, &next.subscriptions), (&first.pubsubs, &first.subscriptions), "{broken}");
            assert_eq!((&next.secret_stores, &next.resiliency_names), (&first.secret_stores, &first.resiliency_names));
        }
    }
    std::fs::remove_dir_all(folder.path("")).unwrap();
    assert_eq!(loader.load().pubsubs, first.pubsubs);
}

#[test]
fn removal_takes_effect_even_while_a_subscription_names_the_component() {
    let folder = Folder::of(&[&routed("s", "t")]);
    let mut loader = folder.loader();
    for gone in [String::new(), memory("bus", &[]) + "scopes: [other]"] {
        folder.write("bus.yaml", memory("bus", &[]));
        assert_eq!(loader.load().pubsubs.len(), 1);
        folder.write("bus.yaml", gone);
        let resources = loader.load();
        assert_eq!((resources.pubsubs.len(), topics(&resources)), (0, vec!["t"]));
    }
}

#[test]
fn a_thousand_components_load_in_order() {
    let folder = Folder::new();
    let names: Vec<_> = (0..1000).map(|index| format!("n{index:04} 世'")).collect();
    for name in &names {
        folder.write(&format!("{name}.yaml"), memory(&format!("\"{name}\""), &[]));
    }
    assert!(folder.load_clean().pubsubs.iter().map(|pubsub| &pubsub.name).eq(&names));
}
