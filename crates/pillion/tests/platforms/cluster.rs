//! A real API server, with no nodes and no controllers.

use pillion_testkit::{Certificates, Process, eventually, free_port};
use serde_json::{Value, json};

use crate::{Folder, Output, tool};

pub struct Cluster {
    _servers: [Process; 2],
    pub folder: Folder,
}

impl Cluster {
    /// Its folder has a kubeconfig for each of the users `admin` and `nobody`.
    pub async fn start() -> Self {
        let (folder, pki, [client, peer, port]) =
            (Folder::of(&[]), Certificates::generate(), [(); 3].map(|()| free_port()));
        let etcd = format!(
            "--data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:{client} \
             --advertise-client-urls http://127.0.0.1:{client} --listen-peer-urls http://127.0.0.1:{peer}"
        );
        let etcd = Process::spawn_server("etcd", &mut folder.command(tool("bin/etcd"), &etcd));
        folder.write("tokens", "admin-token,admin,1,system:masters\nnobody-token,nobody,2\n");
        let [certificate, key] = [&pki.server_cert, &pki.server_key].map(|pem| &pem.path);
        let flags = format!(
            "--etcd-servers http://127.0.0.1:{client} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
             --secure-port {port} --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
             --tls-cert-file {certificate} --tls-private-key-file {key} --token-auth-file tokens --authorization-mode RBAC \
             --service-account-issuer test --service-account-key-file {certificate} --service-account-signing-key-file {key}"
        );
        let api = Process::spawn_server("kube-apiserver", &mut folder.command(tool("bin/kube-apiserver"), &flags));
        folder.write("authority.pem", &pki.authority.text);
        for user in ["admin", "nobody"] {
            let cluster =
                json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "authority.pem"});
            let config = json!({
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": user, "user": {"token": format!("{user}-token")}}],
            });
            folder.write(user, &config.to_string());
        }
        api.logged("Serving securely").await;
        let cluster = Self { _servers: [api, etcd], folder };
        cluster.until("get namespace default").await;
        cluster
    }

    pub fn kubectl(&self, words: &str) -> Output {
        Output::of(&mut self.folder.command(tool("bin/kubectl"), &format!("--kubeconfig admin {words}")))
    }

    pub async fn until(&self, words: &str) {
        eventually(words, async || self.kubectl(words).code == Some(0)).await;
    }

    /// Unknown fields are refused.
    #[track_caller]
    pub fn apply(&self, flags: &str, text: &str) {
        self.folder.write("applied.yaml", text);
        self.kubectl(&format!("apply --validate=strict {flags} -f applied.yaml")).exits(0);
    }

    pub fn get(&self, object: &str) -> Value {
        self.kubectl(&format!("get {object} -o json")).exits(0).json()
    }

    /// Custom resources of any shape.
    pub async fn define(&self, group: &str, version: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        self.apply("--server-side", &definition.to_string());
        self.until(&format!("get {plural}")).await;
    }
}
