//! `pillion check` on scale rules that users wrote.

use serde_json::{Value, json};

use crate::{Folder, component, jobs};

const LAG: &str = "{type: redis-streams, metadata: {stream: jobs, consumerGroup: worker, lagCount: '5'}}";
const PENDING: &str = "{type: redis-streams, metadata: {stream: jobs, consumerGroup: worker}}";

fn scaled_object(triggers: &[&str]) -> String {
    let triggers: String = triggers.iter().map(|trigger| format!("    - {trigger}\n")).collect();
    format!(
        "apiVersion: keda.sh/v1alpha1\nkind: ScaledObject\nspec:\n  scaleTargetRef: {{name: worker}}\n  triggers:\n{triggers}"
    )
}

fn container_app(configuration: Value, scale: Value) -> Value {
    json!({"type": "Microsoft.App/containerApps", "name": "ca", "properties": {"configuration": configuration, "template": {"scale": scale}}})
}

/// The errors and warnings about `definition`, each as `SEVERITY LINE CAUSE; REMEDY`.
fn findings(folder: &Folder, definition: &str) -> Vec<String> {
    folder.write("definition", definition);
    let report = folder.run("check --resources-path res --json definition").json();
    let line = |it: &Value| {
        let [severity, cause, remedy] = ["severity", "cause", "remedy"].map(|key| it[key].as_str().unwrap());
        (severity != "notice").then(|| format!("{severity} {} {cause}; {remedy}", it["line"]))
    };
    report["findings"].as_array().unwrap().iter().filter_map(line).collect()
}

#[track_caller]
fn assert_finds(folder: &Folder, definition: &str, parts: &[&str]) {
    let found = findings(folder, definition);
    assert_eq!(found.len(), usize::from(!parts.is_empty()), "{found:#?}");
    assert!(parts.iter().all(|part| found[0].contains(part)), "{found:#?}");
}

#[test]
fn a_scaled_object_is_held_against_the_subscription() {
    let folder = Folder::of(&[&component("redis", &[]), &jobs()]);
    let cron = "{type: cron, metadata: {start: '0 6 * * *'}}";
    for (triggers, parts) in [
        (&[LAG, PENDING][..], &[][..]),
        (&["{type: external-push, metadata: {appId: worker}}"], &[]),
        (&["{type: metrics-api, metadata: {url: 'http://s/signal?appId=worker&topic=jobs'}}"], &[]),
        (&["{type: external, metadata: {appId: worker, topic: jbos}}"], &["error 6", "no subscription of this app"]),
        (&[cron], &["error 4", "can reach zero", "redis-streams with", "consumerGroup: \"worker\""]),
        (&[LAG], &["warning 6", "blind to running work", "pendingEntriesCount"]),
        (&[PENDING], &["error 6", "blind to waiting", "lagCount"]),
        (
            &[cron, &LAG.replace("worker", "workers")],
            &["error 7", "consumerGroup is \"workers\"", "write consumerGroup: \"worker\""],
        ),
        (&[&LAG.replace("}}", ", activationLagCount: 1}}"), PENDING], &["warning 6", "lone message"]),
    ] {
        assert_finds(&folder, &scaled_object(triggers), parts);
    }
    assert_finds(&folder, &(scaled_object(&[cron]) + "  minReplicaCount: '1'"), &[]);
    assert_finds(&folder, "kind: Service", &["error null", "holds no ScaledObject"]);

    folder.write("res/scale.yaml", &scaled_object(&[LAG, PENDING]));
    folder.run("check --resources-path res").exits(0).says("replayed will not wake it").says("\n1 notice.");
}

#[test]
fn a_deployment_tells_which_app_is_scaled() {
    let folder = Folder::of(&[&component("redis", &[]), &jobs()]);
    let annotations = "{dapr.io/app-id: worker, dapr.io/app-port: '80'}";
    let deployment = format!(
        "---\nkind: Deployment\nmetadata: {{name: web}}\nspec: {{template: {{metadata: {{annotations: {annotations}}}}}}}"
    );
    let of_web = scaled_object(&["{type: cpu}"]).replace("worker", "web");
    let for_app = |id: &str| folder.run(&format!("check --resources-path res --app-id {id} definition"));
    folder.write("definition", &of_web);
    for_app("worker").exits(1).says("can reach zero");
    folder.write("definition", &scaled_object(&["{type: cpu}"]));
    for_app("ingest").exits(0).says("it is for app \"worker\"");
    assert_finds(&folder, &(of_web + &deployment), &["app \"worker\"", "can reach zero"]);
}

#[test]
fn a_publisher_without_ingress_needs_a_replica() {
    let folder = Folder::of(&[&component("redis", &[]), &jobs()]);
    let dapr = json!({"enabled": true, "appId": "checkout"});
    let app = |configuration, scale| container_app(configuration, scale).to_string();
    assert_finds(&folder, &app(json!({"dapr": dapr}), json!({})), &["error", "never woken", "minReplicas: 1"]);
    assert_finds(&folder, &app(json!({"dapr": dapr}), json!({"minReplicas": 1})), &[]);
    let saved = app(json!({"dapr": dapr, "note": "http://a/*"}), json!({})).replace("/*", r"/*\ud83d\ude00");
    assert_finds(&folder, &format!("\u{feff}// it's \"ours\r\n/* a\r\nb */\r\n{saved}"), &["error 4 ", "never woken"]);
    assert_finds(&folder, &app(json!({"dapr": dapr, "ingress": {"targetPort": 80}}), json!({})), &[]);
}

#[cfg(feature = "servicebus")]
#[test]
fn a_subscription_name_must_be_the_consumer_id() {
    let pubsub = component("azure.servicebus.topics", &[("namespaceName", "ns.servicebus.windows.net")]);
    let template = |name: &str| {
        let rule = json!({"name": "r", "custom": {"type": "azure-servicebus", "metadata": {"topicName": "Jobs", "subscriptionName": name}}});
        let app = container_app(
            json!({"dapr": {"enabled": true, "appId": "[variables('id')]", "appPort": 80}}),
            json!({"rules": [rule]}),
        );
        format!(
            "{:#}",
            json!({"parameters": {"given": {"type": "string"}}, "variables": {"id": "worker"}, "resources": [app]})
        )
    };
    // The subscription is in the files, or only in the app's code.
    for folder in [Folder::of(&[&pubsub, &jobs()]), Folder::of(&[&pubsub])] {
        let wrong = template("membership-orders");
        let line = wrong.lines().position(|line| line.contains("membership")).unwrap() + 1;
        assert_finds(&folder, &wrong, &[&format!("error {line} "), "write subscriptionName: \"worker\""]);
        assert_finds(&folder, &template("[variables('id')]"), &[]);
        assert_finds(&folder, &template("[parameters('given')]"), &[]);
    }
}

#[cfg(all(feature = "rabbitmq", feature = "kafka"))]
#[test]
fn rules_that_miss_running_work_are_named() {
    let rabbit = Folder::of(&[&component("rabbitmq", &[]), &jobs()]);
    let queue =
        |more: &str| scaled_object(&[&format!("{{type: rabbitmq, metadata: {{queueName: worker-jobs, {more}}}}}")]);
    assert_finds(&rabbit, &queue("hostFromEnv: HOST"), &["blind to running", "protocol: http"]);
    assert_finds(&rabbit, &queue("protocol: http, excludeUnacknowledged: 'true'"), &["remove excludeUnacknowledged"]);
    assert_finds(&rabbit, &queue("host: 'https://rabbit'"), &[]);

    let kafka = Folder::of(&[&component("kafka", &[("brokers", "k:9092"), ("authType", "none")]), &jobs()]);
    let lag = "{type: kafka, metadata: {consumerGroup: worker, topic: jobs, excludePersistentLag: 'true'}}";
    assert_finds(&kafka, &scaled_object(&[lag]), &["remove excludePersistentLag"]);
}
