//! KEDA's rules for a group: the events past its checkpoints, and the blobs of its replayed messages.

use pillion_core::{Group, KeyUse, KnownOptions, Rule, RuleValue, Scaling, Work};

const TRIGGER: &str = "azure-eventhub";

pub static SCALING: Scaling = Scaling {
    triggers: &[TRIGGER],
    topic_key: Some("eventHubName"),
    rules,
    canonical: str::to_lowercase,
    azure_roles,
    ..Scaling::PLAIN
};

fn rules(options: &KnownOptions, group: &Group) -> Vec<Rule> {
    let Group { topic, consumer_id: name, .. } = group;
    let lacking = |problem: &str| RuleValue::Lacking(problem.into());
    let container = options.value("storageContainerName").unwrap_or_else(|| lacking("write storageContainerName"));
    let name_for_keda = match *name == name.to_lowercase() {
        true => name.into(),
        false => lacking("KEDA looks for checkpoints under the consumer group's name in lower case; name it so"),
    };
    let events = Rule::new(TRIGGER, Work::Backlog, "unprocessedEventThreshold")
        .with("eventHubName", KeyUse::MayName, Some(topic.into()))
        .names("consumerGroup", name_for_keda)
        .names("blobContainer", container.clone())
        .names("checkpointStrategy", "blobMetadata");
    let events = match options.value("eventHubNamespace") {
        Some(host) => events.in_azure_namespace("eventHubNamespace", host),
        None => events.signs_in("connection", options.value("connectionString")),
    };
    // The namespace's host is part of the path, and may be known only from a secret.
    let replays = (Rule::new("azure-blob", Work::Replayed, "blobCount").names("blobContainerName", container))
        .sets("globPattern", format!("pillion/v1/*/{topic}/{name}/replay/*"));

    let account = options.value("storageAccountName");
    let connection = options.value("storageConnectionString");
    if events.uses_identity && connection.is_none() {
        let cloud = events.keys.iter().find(|(key, ..)| *key == "cloud").map(|(.., cloud)| cloud.clone());
        let replays = replays.with("accountName", KeyUse::Sets, account.clone()).with("cloud", KeyUse::Sets, cloud);
        return vec![events.with("storageAccountName", KeyUse::Sets, account), replays.with_identity()];
    }
    let connection = connection.or(Some(RuleValue::Asked("the connection string of the checkpoints' storage account")));
    vec![events.signs_in("storageConnection", connection.clone()), replays.signs_in("connection", connection)]
}

fn azure_roles(options: &KnownOptions) -> Vec<String> {
    let mut roles = Vec::new();
    let has_namespace = options.has("eventHubNamespace");
    if has_namespace {
        let namespace = options.text("eventHubNamespace").unwrap_or("the namespace");
        roles.extend(["Sender", "Receiver"].map(|role| format!("Azure Event Hubs Data {role} on {namespace}")));
        roles.extend(options.is_on("enableEntityManagement").then(|| format!("Contributor on {namespace}")));
    }
    let has_storage_key = options.has("storageAccountKey") && !has_namespace;
    if options.has("storageAccountName") && !options.has("storageConnectionString") && !has_storage_key {
        let account = options.text("storageAccountName").unwrap_or("the storage account");
        roles.push(format!("Storage Blob Data Contributor on {account}"));
    }
    roles
}
