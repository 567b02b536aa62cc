//! Secret stores, and references to secrets and variables.

use std::collections::BTreeMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use pillion_config::SecretStore;
use pillion_config::Severity::{Error, Fatal, Notice};

use crate::folder::{Folder, assert_reports, component, redis};

const SECRETS: &str = r#"{"db": {"user": "u", "tls": {"ca": "c"}}, "k": "v", "pin": 1.50, "list": [true], "none": ""}"#;

fn file_store(options: &[&str]) -> String {
    component("vault", "secretstores.local.file", &[&["secretsFile, value: secrets.json"], options].concat())
}

/// A local store answers without waiting.
fn at_once<T>(answer: impl Future<Output = T>) -> T {
    let Poll::Ready(answer) = pin!(answer).poll(&mut Context::from_waker(Waker::noop())) else { panic!("it waits") };
    answer
}

fn get(store: &SecretStore, name: &str) -> Result<BTreeMap<String, String>, String> {
    at_once(store.get(name, &BTreeMap::new()))
}

fn all(store: &SecretStore) -> BTreeMap<String, BTreeMap<String, String>> {
    at_once(store.all(|_| true, &BTreeMap::new())).unwrap()
}

fn with_secrets(documents: &[&str]) -> Folder {
    let folder = Folder::of(documents);
    folder.write("secrets.json", format!("\u{feff}{SECRETS}"));
    folder
}

fn entries(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

#[test]
fn a_file_is_flattened_or_grouped() {
    let flat = &with_secrets(&[&file_store(&[])]).load_clean().secret_stores[0];
    assert_eq!(Vec::from_iter(all(flat).into_keys()), ["db:tls:ca", "db:user", "k", "list:0", "none", "pin"]);
    assert_eq!(get(flat, "pin"), Ok(entries(&[("pin", "1.50")])));
    assert_eq!(get(flat, "db"), Err("secret db not found".into()));

    let store = file_store(&["multiValued, value: true", "nestedSeparator, value: '.'"]);
    let grouped = &with_secrets(&[&store]).load_clean().secret_stores[0];
    assert_eq!(get(grouped, "db"), Ok(entries(&[("user", "u"), ("tls.ca", "c")])));
    assert_eq!(get(grouped, "k"), Ok(entries(&[("k", "v")])));
}

#[test]
fn a_bad_secrets_file_is_fatal_and_not_quoted() {
    let folder = Folder::of(&[&file_store(&[])]);
    assert_reports(&folder.load().diagnostics, &[(Fatal, "cannot be read")]);
    let deep = format!("{{\"a\": {}{}}}", "[".repeat(50), "]".repeat(50));
    let wide = format!("{{\"a\": [{}0]}}", "0,".repeat(100_000));
    for (content, cause) in
        [("\"hunter2\"", "not a JSON object (line 1"), (&deep, "32 levels"), (&wide, "100000 entries")]
    {
        folder.write("secrets.json", content);
        let diagnostics = folder.load().diagnostics;
        assert_reports(&diagnostics, &[(Fatal, cause)]);
        assert!(!diagnostics[0].to_line().contains("hunter2"));
    }
}

#[test]
fn the_environment_store_hides_the_sidecars_tokens() {
    let store = |name, options| component(name, "secretstores.local.env", options);
    let mut folder = Folder::of(&[&store("all", &[]), &store("some", &["prefix, value: APP_"])]);
    for variable in ["APP_KEY", "APP_API_TOKEN", "dapr_api_token"] {
        folder.set(variable, "x");
    }
    let stores = folder.load_clean().secret_stores;
    assert_eq!(all(&stores[1]).get("KEY"), Some(&entries(&[("KEY", "x")])));
    for (store, name) in [(0, "APP_API_TOKEN"), (0, "dapr_api_token"), (1, "API_TOKEN"), (1, "UNSET")] {
        assert_eq!(get(&stores[store], name), Ok(entries(&[(name, "")])));
        assert!(!all(&stores[store]).contains_key(name));
    }
}

#[test]
fn references_resolve_whatever_the_order_of_files() {
    let options = ["redisUsername, secretKeyRef: {name: db, key: user}", "redisPassword, envRef: PASSWORD"];
    let vault = ["secretsFile, secretKeyRef: {name: FILE}", "multiValued, value: true"];
    let mut folder = with_secrets(&[
        &(redis(&options) + "auth: {secretStore: vault}"),
        &(component("vault", "secretstores.local.file", &vault) + "auth: {secretStore: env}"),
        &component("env", "secretstores.local.env", &[]),
    ]);
    folder.set("FILE", "secrets.json");
    folder.set("PASSWORD", "'p'");
    let options = &folder.load_clean().pubsubs[0].options;
    assert_eq!((options.get("redisUsername"), options.get("redisPassword")), (Some("u"), Some("'p'")));
}

#[test]
fn a_component_does_not_start_without_its_secret() {
    let load = |reference: &str, store: &str| {
        let pubsub = redis(&[&format!("redisPassword, {reference}")]) + &format!("auth: {{secretStore: {store}}}");
        let (env, cloud) =
            (component("env", "secretstores.local.env", &[]), component("cloud", "secretstores.azure.keyvault", &[]));
        let mut resources = with_secrets(&[&pubsub, &file_store(&[]), &env, &cloud]).load();
        resources.diagnostics.retain(|found| found.severity > Notice);
        resources
    };
    for (reference, store, text) in [
        ("secretKeyRef: {name: 'db:usr'}", "vault", "did you mean \"db:user\"?"),
        ("secretKeyRef: {name: k, key: other}", "vault", "has no key \"other\""),
        ("secretKeyRef: {name: k}", "", "add `auth.secretStore`"),
        ("secretKeyRef: {name: k}", "valut", "did you mean \"vault\"?"),
        ("secretKeyRef: {name: k}", "cloud", "cannot read secrets from"),
        ("secretKeyRef: {name: PILLION_UNSET}", "env", "finds no variable PILLION_UNSET"),
        ("envRef: PILLION_UNSET", "", "is not set"),
        ("envRef: APP_API_TOKEN", "", "may not read"),
    ] {
        let resources = load(reference, store);
        assert_reports(&resources.diagnostics, &[(Error, text)]);
        assert!(resources.pubsubs.is_empty());
    }
    let on_purpose = load("secretKeyRef: {name: none}", "vault");
    assert_eq!((on_purpose.pubsubs.len(), on_purpose.diagnostics.len()), (1, 0));
    let with_value = load("value: x, secretKeyRef: {name: absent}", "vault");
    assert_eq!(with_value.pubsubs[0].options.get("redisPassword"), Some("x"));
    assert_reports(&with_value.diagnostics, &[(Error, "its written value is used")]);
}

#[test]
fn container_apps_files_bring_their_secrets_or_name_a_store() {
    let file = |rest: &str| {
        "componentType: pubsub.redis\nversion: v1\nscopes: [app]\nmetadata:\n- {name: redisHost, value: 'localhost:1'}\n\
         - {name: redisPassword, secretRef: k}\n"
            .to_owned()
            + rest
    };
    let mut folder = with_secrets(&[&file_store(&[])]);
    folder.write("jobs.yaml", file("secrets: [{name: k, value: own}]"));
    folder.sources.named_components =
        vec![("named".into(), folder.write("x.yaml", file("secretStoreComponent: vault")))];
    let resources = folder.load_clean();
    let loaded: Vec<_> = resources.pubsubs.iter().map(|it| (&*it.name, it.options.get("redisPassword"))).collect();
    assert_eq!(loaded, [("jobs", Some("own")), ("named", Some("v"))]);

    folder.write("jobs.yaml", file("secrets: [{name: k, keyVaultUrl: x}]"));
    assert_reports(&folder.load().diagnostics, &[(Error, "jobs.yaml:6:36")]);
}
