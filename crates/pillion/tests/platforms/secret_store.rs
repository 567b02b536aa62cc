//! The `kubernetes` secret store, and resources as kubectl prints them.

use pillion_testkit::{RedisServer, Sidecar, TestApp};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::{Folder, Output, PILLION, SECRET, component, jobs};

fn store(name: &str, kubeconfig: &std::path::Path) -> String {
    let options = json!([{"name": "kubeconfigPath", "value": kubeconfig}]);
    let spec = json!({"type": "secretstores.kubernetes", "version": "v1", "metadata": options});
    json!({"apiVersion": "dapr.io/v1alpha1", "kind": "Component", "metadata": {"name": name}, "spec": spec}).to_string()
}

#[tokio::test]
async fn what_kubectl_prints_runs_with_the_clusters_secrets() {
    let (cluster, redis) = (Cluster::start().await, RedisServer::start_with(&["--requirepass", SECRET]).await);
    cluster.define("dapr.io", "v1alpha1", "Component").await;
    cluster.define("dapr.io", "v2alpha1", "Subscription").await;
    cluster
        .kubectl(&format!("create secret generic redis --from-literal password={SECRET} --from-literal User=é"))
        .exits(0);
    let secret =
        |n| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("more-{n}")}}).to_string();
    let mut pubsub: Value = component("redis", &[("redisHost", &redis.address())]).parse().unwrap();
    let reference = json!({"name": "redisPassword", "secretKeyRef": {"name": "redis", "key": "password"}});
    pubsub["spec"]["metadata"].as_array_mut().unwrap().push(reference);
    cluster.apply("", &[pubsub.to_string(), jobs()].into_iter().chain((0..25).map(secret)).collect::<String>());
    let exported = cluster.kubectl("get components,subscriptions -o yaml").exits(0).out;

    let [admin, nobody] = ["admin", "nobody"].map(|user| cluster.folder.path(user));
    let mut by_plugin: Value = std::fs::read_to_string(&admin).unwrap().parse().unwrap();
    by_plugin["users"][0]["user"] =
        json!({"exec": {"command": "echo", "args": [r#"{"status": {"token": "admin-token"}}"#]}});
    let app = TestApp::start([]).await;
    let sidecar = (Sidecar::builder(PILLION, "worker").app(&app).env("KUBECONFIG", &admin))
        .resource("exported.yaml", &exported)
        .resource("a.yaml", store("mine", &cluster.folder.write("plugin", &by_plugin.to_string())))
        .resource("b.yaml", store("denied", &nobody))
        .start()
        .await;
    sidecar.publish("jobs", 7).await;
    assert_eq!(app.next_call().await.data(), 7);

    let entries = json!({"password": SECRET, "User": "é"});
    assert_eq!(sidecar.get("/v1.0/secrets/mine/redis").await.json(), entries);
    let all = sidecar.get("/v1.0/secrets/mine/bulk").await.json();
    assert_eq!((&all["redis"], all.as_object().unwrap().len()), (&entries, 26));
    for (path, cause) in [
        ("mine/absent", "not found"),
        ("mine/redis?metadata.namespace=kube-system", "not found"),
        ("mine/redis?metadata.namespace=..%2Fx", "lower-case letters"),
        ("denied/redis", "forbidden"),
        ("kubernetes/redis", "ERR_SECRET_STORE_NOT_FOUND"),
    ] {
        let reply = sidecar.get(&format!("/v1.0/secrets/{path}")).await;
        assert!(reply.status >= 400 && reply.text().contains(cause), "{path}: {reply:?}");
    }
    assert!(!sidecar.log().contains(SECRET));

    let folder = Folder::of(&[&exported]);
    let check = |user| Output::of(folder.command(PILLION, "check --resources-path res").env("KUBECONFIG", user));
    check(&admin).exits(0).says("No problems found");
    check(&nobody).exits(1).says("forbidden");
    // A manifest needs no cluster, and refers to the Secret that is there.
    let manifest = folder.manifest("kubernetes").exits(0).says("name: redis\n").says("key: password\n");
    assert!(!manifest.out.contains("last-applied"));
}
