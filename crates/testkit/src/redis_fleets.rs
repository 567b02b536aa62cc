//! Redis under Sentinel, and Redis Cluster.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::sync::OnceCell;

use crate::redis_server::lease_settings;
use crate::{Backend, Certificates, Needs, RedisServer, Settings, eventually, free_port};

/// A replica's first sync otherwise waits 5 s for others to join it.
const QUICK_SYNC: [&str; 2] = ["--repl-diskless-sync-delay", "0"];

/// Makes a server speak TLS on a second port.
pub fn tls_arguments<'a>(port: &'a str, certificates: &'a Certificates) -> Vec<&'a str> {
    let Certificates { authority, server_cert, server_key, .. } = certificates;
    let files = [("--tls-cert-file", server_cert), ("--tls-key-file", server_key), ("--tls-ca-cert-file", authority)];
    files.into_iter().flat_map(|(flag, pem)| [flag, &pem.path]).chain(["--tls-port", port]).collect()
}

async fn has_synced(replica: &RedisServer) {
    let is_up = async || replica.command::<String>(&["INFO", "replication"]).await.contains("master_link_status:up");
    eventually("a replica's first sync", is_up).await;
}

/// A primary named `main` and its sentinel. Sidecars reach both over TLS, with a client certificate.
pub struct RedisSentinel {
    pub primary: RedisServer,
    pub sentinel: RedisServer,
    pub sentinel_tls_port: u16,
    primary_tls_port: u16,
    certificates: Certificates,
}

impl RedisSentinel {
    pub async fn start() -> Self {
        let (certificates, primary_tls_port, sentinel_tls_port) = (Certificates::generate(), free_port(), free_port());
        let primary = Self::member(&certificates, primary_tls_port, "", &QUICK_SYNC).await;
        let watch = format!("sentinel monitor main 127.0.0.1 {primary_tls_port} 1\n");
        let sentinel = Self::member(&certificates, sentinel_tls_port, &watch, &["--sentinel"]).await;
        Self { primary, sentinel, sentinel_tls_port, primary_tls_port, certificates }
    }

    /// Returns once the sentinel could promote it.
    pub async fn add_replica(&self) -> RedisServer {
        let follow = format!("replicaof 127.0.0.1 {}\n", self.primary_tls_port);
        let replica = Self::member(&self.certificates, free_port(), &follow, &[]).await;
        has_synced(&replica).await;
        // It would look again only after 10 s.
        self.sentinel.command::<()>(&["SENTINEL", "RESET", "main"]).await;
        let is_ready = |replica: &Vec<String>| replica.windows(2).any(|pair| pair == ["master-link-status", "ok"]);
        let replicas = async || self.sentinel.command::<Vec<Vec<String>>>(&["SENTINEL", "REPLICAS", "main"]).await;
        eventually("the sentinel to know the replica", async || replicas().await.iter().any(is_ready)).await;
        replica
    }

    async fn member(certificates: &Certificates, tls_port: u16, file: &str, arguments: &[&str]) -> RedisServer {
        let port = tls_port.to_string();
        let arguments = [&tls_arguments(&port, certificates), &["--tls-replication", "yes"][..], arguments];
        RedisServer::start_with_file(file, &arguments.concat()).await
    }
}

#[async_trait(?Send)]
impl Backend for RedisSentinel {
    fn component_type(&self) -> &'static str {
        self.primary.component_type()
    }

    fn settings(&self) -> Settings {
        vec![
            ("redisHost", format!("127.0.0.1:{}", self.sentinel_tls_port)),
            ("failover", "true".into()),
            ("sentinelMasterName", "main".into()),
            ("enableTLS", "true".into()),
            // Roots come from the environment, which a test cannot change for itself.
            ("insecureSkipTLSVerify", "true".into()),
            ("clientCert", self.certificates.client_cert.text.clone()),
            ("clientKey", self.certificates.client_key.text.clone()),
        ]
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        lease_settings(lease)
    }

    fn go_down(&mut self) {
        self.primary.go_down();
    }

    async fn come_up(&mut self) {
        self.primary.come_up().await;
    }

    async fn drop_connections(&self) {
        self.primary.drop_connections().await;
    }
}

/// Three primaries, which tests may share.
pub struct RedisCluster {
    pub nodes: Arc<Vec<RedisServer>>,
    prefix: String,
}

impl RedisCluster {
    pub async fn start() -> Self {
        let nodes = join_all([(); 3].map(|()| Self::node())).await;
        for (at, slots) in [["0", "5460"], ["5461", "10922"], ["10923", "16383"]].into_iter().enumerate() {
            nodes[at].command::<()>(&["CLUSTER", "ADDSLOTSRANGE", slots[0], slots[1]]).await;
            nodes[at].command::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(at + 1).to_string()]).await;
        }
        for at in 0..nodes.len() {
            meet(&nodes[at], &nodes[(at + 1) % nodes.len()]).await;
        }
        let cluster = Self { nodes: nodes.into(), prefix: String::new() };
        cluster.is_ready().await;
        cluster
    }

    /// A node serves only 2 s after its start, so cases share a cluster if they can.
    pub async fn for_case(needs: Needs) -> Self {
        static SHARED: OnceCell<RedisCluster> = OnceCell::const_new();
        if needs.restarts || needs.drops {
            return Self::start().await;
        }
        let nodes = SHARED.get_or_init(Self::start).await.nodes.clone();
        Self { nodes, prefix: format!("case{}-", fastrand::u32(..)) }
    }

    /// Returns once every node knows it.
    pub async fn add_replica(&self, primary: &RedisServer) -> RedisServer {
        let replica = Self::node().await;
        for node in self.nodes.iter() {
            meet(&replica, node).await;
            meet(node, &replica).await;
        }
        replica.command::<()>(&["CLUSTER", "REPLICATE", &id(primary).await]).await;
        has_synced(&replica).await;
        replica
    }

    async fn node() -> RedisServer {
        let bus_port = free_port().to_string();
        RedisServer::start_with(&[&["--cluster-enabled", "yes", "--cluster-port", &bus_port][..], &QUICK_SYNC].concat())
            .await
    }

    async fn is_ready(&self) {
        for node in self.nodes.iter() {
            let is_ok = async || node.command::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok");
            eventually("a working cluster", is_ok).await;
        }
    }
}

async fn id(node: &RedisServer) -> String {
    node.command(&["CLUSTER", "MYID"]).await
}

/// Returns once `node` knows `other`.
async fn meet(node: &RedisServer, other: &RedisServer) {
    let (_, bus_port): (String, String) = other.command(&["CONFIG", "GET", "cluster-port"]).await;
    node.command::<()>(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string(), &bus_port]).await;
    let line = format!("{} 127.0.0.1:", id(other).await);
    eventually("nodes to meet", async || node.command::<String>(&["CLUSTER", "NODES"]).await.contains(&line)).await;
}

#[async_trait(?Send)]
impl Backend for RedisCluster {
    fn component_type(&self) -> &'static str {
        self.nodes[0].component_type()
    }

    fn settings(&self) -> Settings {
        vec![("redisHost", self.nodes[0].address()), ("redisType", "cluster".into())]
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        lease_settings(lease)
    }

    fn prefix(&self) -> &str {
        &self.prefix
    }

    /// A brace that starts no hash tag.
    fn odd_names(&self) -> (&'static str, &'static str) {
        ("a b:c}/'é\"", "x:{y} %'z")
    }

    fn go_down(&mut self) {
        self.nodes.iter().for_each(|node| node.process().kill());
    }

    async fn come_up(&mut self) {
        join_all(Arc::get_mut(&mut self.nodes).expect("a cluster of its own").iter_mut().map(RedisServer::restart))
            .await;
        self.is_ready().await;
    }

    async fn drop_connections(&self) {
        join_all(self.nodes.iter().map(Backend::drop_connections)).await;
    }
}
