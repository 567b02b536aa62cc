//! `pillion manifest containerapp`, judged by the Bicep compiler, and each driver's rules.

use std::fs;

use pillion_testkit::{PUBSUB, Process, TestApp, TestBroker, free_port};
use serde_json::{Value, json};

use crate::{Folder, ODD, Output, PILLION, SECRET, component, jobs, of_keda, subscription, tool};

/// A component's type and options, and for each of its rules the type and some of its metadata.
type Case = (&'static str, Vec<(&'static str, &'static str)>, Value);

fn cases() -> Vec<Case> {
    let connection = "Endpoint=sb://ns.servicebus.windows.net/;SharedAccessKeyName=k;SharedAccessKey=hunter2";
    let all = [
        (
            true,
            "redis",
            vec![("redisHost", "redis"), ("redisPassword", SECRET), ("enableTLS", "true")],
            json!([
                ["redis-streams", {"address": "redis:6379", "stream": "jobs", "consumerGroup": "worker", "lagCount": "5"}],
                ["redis-streams", {"stream": "jobs", "consumerGroup": "worker", "pendingEntriesCount": "5"}],
                ["redis-streams", {"stream": "pillion:v1:{jobs}:worker:replay", "consumerGroup": null}],
            ]),
        ),
        (
            cfg!(feature = "rabbitmq"),
            "rabbitmq",
            vec![("host", "amqp://me:hunter2@rabbit")],
            json!([
                ["rabbitmq", {"queueName": "worker-jobs", "protocol": "http", "value": "5"}],
            ]),
        ),
        (
            cfg!(feature = "kafka"),
            "kafka",
            vec![
                ("brokers", "k:9092"),
                ("consumerGroup", "{appID}-1"),
                ("authType", "password"),
                ("saslUsername", "me"),
                ("saslPassword", SECRET),
            ],
            json!([
                ["kafka", {"bootstrapServers": "k:9092", "topic": "jobs", "consumerGroup": "worker-1", "lagThreshold": "5"}],
                ["kafka", {"topic": "pillion.v1.jobs.worker-1.f80b96a8.replay", "offsetResetPolicy": "earliest"}],
            ]),
        ),
        (
            cfg!(feature = "jetstream"),
            "jetstream",
            vec![("natsURL", "nats://nats:4222"), ("streamName", "WORK"), ("token", SECRET)],
            json!([
                ["nats-jetstream", {"natsServerMonitoringEndpoint": "nats:8222", "stream": "WORK", "consumer": "worker_jobs"}],
                ["nats-jetstream", {"stream": "PILLION_V1_SIDE_WORK", "consumer": "replay_worker_jobs"}],
            ]),
        ),
        (
            cfg!(feature = "servicebus"),
            "azure.servicebus.topics",
            vec![("namespaceName", "ns.servicebus.windows.net"), ("azureClientId", "1")],
            json!([
                ["azure-servicebus", {"namespace": "ns", "topicName": "jobs", "subscriptionName": "worker", "messageCount": "5"}],
                ["azure-servicebus", {"queueName": "pillion-replay/jobs/worker"}],
            ]),
        ),
        (
            cfg!(feature = "servicebus"),
            "azure.servicebus.queues",
            vec![("connectionString", connection)],
            json!([
                ["azure-servicebus", {"queueName": "jobs", "namespace": null}],
            ]),
        ),
        (
            cfg!(feature = "eventhubs"),
            "azure.eventhubs",
            vec![("eventHubNamespace", "ns"), ("storageAccountName", "st"), ("storageContainerName", "marks")],
            json!([
                ["azure-eventhub", {"eventHubName": "jobs", "consumerGroup": "worker", "checkpointStrategy": "blobMetadata", "storageAccountName": "st"}],
                ["azure-blob", {"blobContainerName": "marks", "globPattern": "pillion/v1/*/jobs/worker/replay/*"}],
            ]),
        ),
        (
            cfg!(feature = "gcp"),
            "gcp.pubsub",
            vec![("projectId", "p")],
            json!([
                ["gcp-pubsub", {"subscriptionName": "projects/p/subscriptions/worker-jobs"}],
                ["gcp-pubsub", {"subscriptionName": "projects/p/subscriptions/pillion-v1-replay-worker-jobs"}],
            ]),
        ),
    ];
    all.into_iter().filter(|case| case.0).map(|(_, type_name, options, rules)| (type_name, options, rules)).collect()
}

/// The resource of each file, in ARM JSON. One run of the compiler builds them all, as modules.
fn compile(files: &[String]) -> Vec<Value> {
    let (folder, mut main) = (Folder::of(&[]), String::from("@secure()\nparam given string\n"));
    for (index, text) in files.iter().enumerate() {
        // The newest version that this compiler has types for. It lacks only the cooldown.
        folder.write(&format!("{index}.bicep"), &text.replace("@2025-01-01'", "@2024-02-02-preview'"));
        let required = text.lines().filter_map(|line| line.strip_prefix("param ")?.strip_suffix(" string"));
        let parameters: String = required.map(|name| format!("{name}: given\n")).collect();
        main += &format!("module m{index} '{index}.bicep' = {{\nname: 'm{index}'\nparams: {{\n{parameters}}}\n}}\n");
    }
    folder.write("main.bicep", &main);
    folder.write("bicepconfig.json", r#"{"analyzers": {"core": {"enabled": false}}}"#);
    let mut bicep = folder.command(tool("bin/bicep"), "build --no-restore --stdout main.bicep");
    bicep.env("CONDA_PREFIX", tool(""));
    bicep
        .env("DOTNET_ROOT", tool("lib/dotnet"))
        .env("DOTNET_ROLL_FORWARD", "Major")
        .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
    let output = Output::of(&mut bicep).exits(0);
    assert!(
        output.err.lines().all(|line| line.is_empty() || line.contains("\"cooldownPeriod\" is not allowed")),
        "{}",
        output.err
    );
    let modules = output.json()["resources"].take();
    modules.as_array().unwrap().iter().map(|module| module["properties"]["template"].clone()).collect()
}

fn rules_of(template: &Value) -> Vec<Value> {
    let rules = template["resources"][0]["properties"]["template"]["scale"]["rules"].as_array().unwrap();
    rules.iter().map(|rule| rule["custom"].clone()).collect()
}

fn folders() -> Vec<Folder> {
    cases().iter().map(|(type_name, options, _)| Folder::of(&[&component(type_name, options), &jobs()])).collect()
}

#[test]
fn bicep_compiles_with_each_brokers_rules_and_check_agrees() {
    let (folders, odd) = (
        folders(),
        Folder::of(&[&component("redis", &[]), &subscription("odd", ODD, json!({"expectedDuration": "1h"}))]),
    );
    let mut files =
        Vec::from_iter(folders.iter().map(|folder| folder.manifest("containerapp --ingress internal").exits(0).out));
    files.push(odd.manifest("containerapp --job --image worker -- python app.py").exits(0).out);
    let templates = compile(&files);
    for ((folder, template), (type_name, _, expected)) in folders.iter().zip(&templates).zip(cases()) {
        let (rules, expected) = (rules_of(template), expected.as_array().unwrap());
        assert_eq!(rules.len(), expected.len() + 1, "{type_name}");
        for (rule, expected) in rules.iter().zip(expected) {
            assert_eq!(rule["type"], expected[0]);
            for (key, value) in expected[1].as_object().unwrap() {
                assert_eq!(&rule["metadata"][key], value, "{type_name}: {key}");
            }
            assert!(rule["identity"].is_string() != rule["auth"].is_array() || type_name == "jetstream", "{rule}");
        }
        folder.write("app.json", &template.to_string());
        folder.write("app.yaml", &folder.manifest("containerapp --format yaml").exits(0).out);
        folder.write("job.yaml", &folder.manifest("containerapp --format yaml --job").exits(0).out);
        folder.write("cluster.yaml", &folder.manifest("kubernetes").exits(0).out);
        folder
            .run("check --resources-path res app.json app.yaml job.yaml cluster.yaml")
            .exits(0)
            .says("No problems found");
    }

    let job = &templates.last().unwrap()["resources"][0]["properties"];
    assert_eq!(job["configuration"]["replicaTimeout"], 2 * 3600 + 300);
    // In a template, a second bracket keeps text from being an expression.
    assert_eq!(
        job["configuration"]["eventTriggerConfig"]["scale"]["rules"][0]["metadata"]["stream"],
        format!("[{ODD}")
    );
    let args = job["template"]["containers"][0]["args"].as_array().unwrap();
    assert_eq!(
        (&args[0], &args[args.len() - 3..]),
        (&json!("run"), &[json!("--"), json!("python"), json!("app.py")][..])
    );
}

#[test]
#[ignore = "needs KEDA's source at PILLION_KEDA"]
fn every_trigger_key_is_in_kedas_schema() {
    let schema: Value = fs::read_to_string(of_keda("schema/generated/scalers-schema.json")).unwrap().parse().unwrap();
    // The schema leaves out the structure that holds most of this scaler's keys.
    let event_hub = fs::read_to_string(of_keda("pkg/scalers/azure/azure_eventhub.go")).unwrap();
    let files = Vec::from_iter(folders().iter().map(|folder| folder.manifest("containerapp").exits(0).out));
    for rule in compile(&files).iter().flat_map(rules_of) {
        let scaler =
            schema["scalers"].as_array().unwrap().iter().find(|scaler| scaler["type"] == rule["type"]).unwrap();
        let has = |key: &str, source: &str| {
            scaler["parameters"].as_array().unwrap().iter().any(|it| it["name"] == key && it[source] == true)
                || rule["type"] == "azure-eventhub" && event_hub.contains(&format!("name={key},"))
        };
        for key in rule["metadata"].as_object().unwrap().keys() {
            assert!(has(key, "metadataVariableReadable"), "{key} in {rule}");
        }
        for key in rule["auth"].as_array().into_iter().flatten().map(|it| it["triggerParameter"].as_str().unwrap()) {
            // Google's credentials are read apart from the schema's keys.
            assert!(
                has(key, "triggerAuthenticationVariableReadable") || key == "GoogleApplicationCredentials",
                "{key} in {rule}"
            );
        }
    }
}

#[test]
fn long_calls_need_a_job_and_a_publisher_stays_up() {
    let redis = component("redis", &[]);
    let lasting = |time: &str| Folder::of(&[&redis, &subscription("jobs", "jobs", json!({"expectedDuration": time}))]);
    lasting("2m").manifest("containerapp").exits(0).says("terminationGracePeriodSeconds: 150");
    lasting("11m").manifest("containerapp").exits(1).says("--job");
    let publisher = Folder::of(&[&redis]);
    publisher.manifest("containerapp").exits(0).says("minReplicas: 1");
    publisher.manifest("containerapp --ingress external").exits(0).says("minReplicas: 0");
}

#[test]
fn no_kind_of_secret_is_written_out() {
    let folder = Folder::of(&[&jobs()]);
    let options = "[{name: redisUsername, secretRef: user}, {name: redisPassword, envRef: ABSENT}, {name: redisHost, secretRef: user}]";
    folder.write(
        "res/pubsub.yaml",
        &format!("componentType: pubsub.redis\nmetadata: {options}\nsecrets: [{{name: user, value: {SECRET}}}]"),
    );
    let otel = format!("{{endpointAddress: 'otel:4317', protocol: grpc, headers: [{{name: key, value: {SECRET}}}]}}");
    folder.write("config.yaml", &format!("kind: Configuration\nspec: {{tracing: {{otel: {otel}}}}}"));
    for platform in ["kubernetes", "containerapp", "containerapp --format yaml"] {
        let output = folder.manifest(&format!("{platform} --config config.yaml")).exits(0);
        output.says("envRef: PILLION_PUBSUB_REDISUSERNAME").says("envRef: ABSENT").says("headers are left out");
    }
}

#[cfg(feature = "servicebus")]
#[test]
fn an_identity_is_told_its_roles() {
    let folder = Folder::of(&[
        &component("azure.servicebus.topics", &[("namespaceName", "ns.servicebus.windows.net")]),
        &jobs(),
    ]);
    folder
        .manifest("containerapp")
        .exits(0)
        .says("identity: 'system'")
        .says("// Give its identity the role Azure Service Bus Data Owner on ns.");
}

#[tokio::test]
async fn the_containers_command_runs_the_app() {
    let broker = TestBroker::redis().await;
    let folder = Folder::of(&[&broker.component(PUBSUB), &jobs()]);
    let mut app = TestApp::start([]).await;
    // `pillion run` wants the app's port free.
    app.stop().await;
    let bicep = folder.manifest(&format!("containerapp --job --app-port {} -- sleep 600", app.port())).exits(0).out;
    let properties = compile(&[bicep]).remove(0)["resources"][0]["properties"].take();
    folder.write("res/all.yaml", properties["configuration"]["secrets"][0]["value"].as_str().unwrap());
    let on_this_machine = |word: &Value| match word.as_str().unwrap() {
        "/etc/pillion" => "res".to_owned(),
        "3500" | "50001" => free_port().to_string(),
        other => other.to_owned(),
    };
    let args = properties["template"]["containers"][0]["args"].as_array().unwrap().iter().map(on_this_machine);
    folder.run("publish --resources-path res --app-id worker --topic jobs 7").exits(0);
    let job = Process::spawn_server("job", folder.command(PILLION, "").args(args));
    job.logged("waiting on port").await;
    app.restart().await;
    let call = app.next_call().await;
    assert_eq!(call.data(), 7);
    call.succeed();
    assert!(job.exited().await.success());
}
