//! `pillion manifest kubernetes`, judged by a real API server.

use std::fs;

use bytes::Bytes;
use http::Request;
use pillion_testkit::{Process, RedisServer, TestApp, eventually, free_port, send};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::{Folder, ODD, PILLION, SECRET, component, jobs, of_keda, subscription};

const INJECTED: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: old}
spec:
  selector: {matchLabels: {app: old}}
  template:
    metadata:
      labels: {app: old}
      annotations:
        dapr.io/enabled: 'true'
        dapr.io/app-id: worker
        dapr.io/app-port: '7000'
        dapr.io/app-protocol: grpc
        dapr.io/api-token-secret: api-token
    spec:
      containers: [{name: main, image: old, env: [{name: KEPT, value: kept}]}]
";

fn on_redis(address: &str, topic: &str) -> Folder {
    let pubsub = component("redis", &[("redisHost", address), ("redisPassword", SECRET), ("redisPasword", SECRET)]);
    Folder::of(&[&pubsub, &subscription("jobs", topic, json!({"expectedDuration": "20m"}))])
}

fn words(container: &Value) -> Vec<&str> {
    container["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

/// Starts a container as the kubelet would, but for its paths and ports.
fn start(cluster: &Cluster, container: &Value, changes: &[(&str, String)], more: &str) -> Process {
    let change =
        |word: &str| changes.iter().find(|(old, _)| *old == word).map_or(word.to_owned(), |(_, new)| new.clone());
    let mut command = cluster.folder.command(PILLION, "");
    command.args(words(container).into_iter().map(change)).args(more.split_whitespace());
    for variable in container["env"].as_array().unwrap() {
        let is_secret = variable["valueFrom"]["secretKeyRef"]["name"] == "worker-pillion";
        command.env(variable["name"].as_str().unwrap(), if is_secret { SECRET } else { "default" });
    }
    Process::spawn(container["name"].to_string(), &mut command)
}

async fn get(port: u16, path: &Value) -> Option<pillion_testkit::Reply> {
    send(port, Request::get(path.as_str().unwrap()).body(Bytes::new()).unwrap())
        .await
        .ok()
        .filter(|reply| reply.status < 300)
}

/// Runs what the cluster has stored: the sidecar and the scaler, with their files, probes and hooks.
async fn runs_and_drains(cluster: &Cluster) {
    for (name, text) in cluster.get("configmap worker-pillion")["data"].as_object().unwrap() {
        fs::write(cluster.folder.path("res").join(name), text.as_str().unwrap()).unwrap();
    }
    let [pod, scaler] = ["worker", "worker-scaler"]
        .map(|name| cluster.get(&format!("deployment {name}"))["spec"]["template"]["spec"].take());
    assert_eq!(pod["terminationGracePeriodSeconds"], 20 * 60 + 30);
    let (sidecar, app, [http, grpc, public, signal]) =
        (&pod["initContainers"][0], TestApp::start([]).await, [(); 4].map(|()| free_port()));
    let changes = [
        ("/etc/pillion", "res".to_owned()),
        ("8080", app.port().to_string()),
        ("3501", public.to_string()),
        ("0.0.0.0:9500", format!("127.0.0.1:{signal}")),
    ];
    let own = format!(
        "--dapr-http-port {http} --dapr-grpc-port {grpc} --enable-metrics=false --dapr-public-listen-address 127.0.0.1"
    );
    let running = [start(cluster, sidecar, &changes, &own), start(cluster, &scaler["containers"][0], &changes, "")];
    for (port, probe) in [
        (public, &sidecar["startupProbe"]),
        (public, &sidecar["readinessProbe"]),
        (signal, &scaler["containers"][0]["readinessProbe"]),
    ] {
        eventually("a probe to pass", async || get(port, &probe["httpGet"]["path"]).await.is_some()).await;
    }
    for _ in 0..3 {
        let publish = Request::post("/v1.0/publish/pubsub/007").body("{}").unwrap();
        assert_eq!(send(http, publish).await.unwrap().status, 204);
    }
    let calls = [app.next_call().await, app.next_call().await];
    assert_eq!(get(signal, &json!("/signal")).await.unwrap().json()["value"], 3);

    let hook = &sidecar["lifecycle"]["preStop"]["exec"]["command"];
    let drain = Process::spawn(
        "hook",
        cluster.folder.command(PILLION, hook[1].as_str().unwrap()).env("DAPR_HTTP_PORT", http.to_string()),
    );
    running[0].logged("draining").await;
    let path = pod["containers"][0]["lifecycle"]["preStop"]["httpGet"]["path"].clone();
    let app_hook = tokio::spawn(async move { get(public, &path).await.is_some() });
    app.expect_no_call(std::time::Duration::from_millis(300)).await;
    assert!(!app_hook.is_finished() && drain.exit_status().is_none());
    calls.into_iter().for_each(pillion_testkit::Call::succeed);
    assert!(app_hook.await.unwrap() && drain.exited().await.success());
    assert_eq!(app.most_at_once(), 2);
}

async fn accepts_every_form(cluster: &Cluster) {
    let redis = RedisServer::start_with(&["--requirepass", SECRET]).await;
    let folder = on_redis(&redis.address(), "007");
    cluster
        .apply("", &folder.manifest("kubernetes --message-count 2").exits(0).says("PILLION_PUBSUB_REDISPASSWORD").out);
    let metadata = json!({"appId": "worker", "messageCount": "2", "scalerAddress": "worker-scaler.default.svc:9500"});
    assert_eq!(
        cluster.get("scaledobject worker")["spec"]["triggers"],
        json!([{"type": "external-push", "metadata": metadata}])
    );
    runs_and_drains(cluster).await;

    let odd = on_redis("redis", ODD);
    let mut command =
        odd.command(PILLION, "manifest kubernetes --resources-path res --app-id worker --name odd --job --");
    cluster.apply("", &crate::Output::of(command.arg(ODD)).exits(0).out);
    let job = cluster.get("scaledjob odd")["spec"]["jobTargetRef"].take();
    let pod = &job["template"]["spec"];
    assert_eq!(pod["initContainers"][0]["command"], json!([ODD.replace('$', "$$")]));
    assert!(words(&pod["containers"][0]).join(" ").contains("--max-messages 1"));
    assert_eq!(job["activeDeadlineSeconds"], 2 * 20 * 60 + 300);
    // A custom resource's schema does not hold a pod to all the rules that a Job does.
    let as_job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "odd"}, "spec": job});
    cluster.apply("--dry-run=server", &as_job.to_string());
    odd.write("res/all.yaml", cluster.get("configmap odd-pillion")["data"]["pillion-resources.yaml"].as_str().unwrap());
    let checked = crate::Output::of(
        odd.command(PILLION, "check --json --resources-path res -a worker").env("PILLION_PUBSUB_REDISPASSWORD", "x"),
    );
    assert_eq!(checked.exits(0).json()["subscriptions"][0]["topic"], ODD);

    cluster.apply("", INJECTED);
    folder.write("old.yaml", &cluster.kubectl("get deployment old -o yaml").out);
    let patch = folder.manifest("kubernetes --patch old.yaml").exits(0).out;
    cluster.apply("--server-side --field-manager pillion --force-conflicts", &patch);
    let template = cluster.get("deployment old")["spec"]["template"].take();
    let (app, sidecar) = (&template["spec"]["containers"][0], &template["spec"]["initContainers"][0]);
    assert_eq!(
        (&template["metadata"]["annotations"]["dapr.io/enabled"], &app["image"]),
        (&json!("false"), &json!("old"))
    );
    assert!(["KEPT", "DAPR_HTTP_PORT", "api-token"].iter().all(|name| app["env"].to_string().contains(name)));
    assert!(sidecar["env"].to_string().contains("DAPR_API_TOKEN"));
    assert!(["7000", "--app-protocol=grpc"].iter().all(|word| words(sidecar).contains(word)));
}

#[tokio::test]
async fn the_api_server_accepts_manifests_and_their_containers_run() {
    let cluster = Cluster::start().await;
    for kind in ["ScaledObject", "ScaledJob"] {
        cluster.define("keda.sh", "v1alpha1", kind).await;
    }
    accepts_every_form(&cluster).await;
}

#[tokio::test]
#[ignore = "needs KEDA's source at PILLION_KEDA"]
async fn kedas_own_definitions_accept_manifests() {
    let cluster = Cluster::start().await;
    for plural in ["scaledobjects", "scaledjobs"] {
        cluster.apply(
            "--server-side",
            &fs::read_to_string(of_keda(&format!("config/crd/bases/keda.sh_{plural}.yaml"))).unwrap(),
        );
        cluster.until(&format!("get {plural}")).await;
    }
    accepts_every_form(&cluster).await;
}

#[test]
fn a_publisher_keeps_one_replica_and_is_told_of_export() {
    let folder = Folder::of(&[&component("redis", &[])]);
    let output = folder.manifest("kubernetes").exits(0).says("replicas: 1").says("subscriptions export");
    assert!(!output.out.contains("Scaled") && !output.out.contains("- --app-port"));
    folder.manifest("kubernetes --job").exits(1).says("subscriptions export");
}

#[test]
fn refuses_what_cannot_work_in_a_cluster() {
    Folder::of(&[&component("sqlite", &[]), &jobs()]).manifest("kubernetes").exits(1).says("embedded broker");
    let folder = on_redis("redis", "jobs");
    folder.manifest("kubernetes --name Bad_Name").exits(1).says("--name");
    folder.manifest("kubernetes --min-replicas 3 --max-replicas 2").exits(1).says("more than the most");
    folder.write("res/broken.yaml", "kind: [");
    assert_eq!(folder.manifest("kubernetes").exits(1).says("broken.yaml:").out, "");
}

#[test]
fn a_run_file_gives_the_defaults() {
    let folder = on_redis("redis", "jobs");
    let app =
        "{appID: worker, appDirPath: ., resourcesPath: res, appPort: 7001, scale: {maxReplicas: 7, messageCount: 30}}";
    folder.write("dapr.yaml", &format!("version: 1\napps: [{app}]"));
    let output = folder.run("manifest kubernetes -f dapr.yaml --app-id worker --message-count 9").exits(0);
    output.says("maxReplicaCount: 7").says("messageCount: \"9\"").says("\"7001\"");
}
