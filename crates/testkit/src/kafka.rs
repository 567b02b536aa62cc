//! Apache Kafka in KRaft mode, as `scripts/setup/kafka.sh` installs it.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use pillion_core::duration;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use crate::{Backend, Certificates, Needs, Process, Proxy, Quirks, Settings, TestBroker};
use crate::{free_port, scratch_folder, within};

const LIBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools/kafka/libs");
/// The user `app` has this password with every mechanism, and the user `limited` with PLAIN.
pub const PASSWORD: &str = "s3cret";

pub struct KafkaServer {
    process: Mutex<Arc<Process>>,
    folder: TempDir,
    port: u16,
    /// Only the shared server has these.
    pub doors: Option<Doors>,
}

/// Other ways in than plain text.
pub struct Doors {
    pub certificates: Certificates,
    /// SASL without TLS: PLAIN, SCRAM, and OAUTHBEARER with unsigned tokens.
    pub sasl: u16,
    /// TLS, and then PLAIN.
    pub sasl_tls: u16,
    /// TLS that demands a client certificate.
    pub mutual_tls: u16,
    /// Its faults strike every test that uses it, so only one may.
    proxy: Proxy,
}

/// One test's part of a server.
pub struct Kafka {
    pub server: Arc<KafkaServer>,
    prefix: String,
    proxied: bool,
}

/// A server of the caller's own.
pub async fn broker() -> TestBroker {
    TestBroker::on(Kafka::alone().await)
}

impl Kafka {
    pub async fn for_case(needs: Needs) -> Self {
        match needs {
            Needs { restarts: true, drops, .. } => {
                Self { server: KafkaServer::start(drops).await, prefix: String::new(), proxied: drops }
            }
            Needs { drops, .. } => Self { proxied: drops, ..Self::shared().await },
        }
    }

    pub async fn shared() -> Self {
        static SERVER: OnceCell<Arc<KafkaServer>> = OnceCell::const_new();
        let server = SERVER.get_or_init(|| KafkaServer::start(true)).await.clone();
        Self { server, prefix: format!("t{:08x}-", fastrand::u32(..)), proxied: false }
    }

    /// Unlike the shared server, it makes no topic on first use.
    pub async fn alone() -> Self {
        Self { server: KafkaServer::start(false).await, prefix: String::new(), proxied: false }
    }
}

#[async_trait(?Send)]
impl Backend for Kafka {
    fn component_type(&self) -> &'static str {
        "pubsub.kafka"
    }

    fn settings(&self) -> Settings {
        let port = if self.proxied { self.server.doors().proxy.port() } else { self.server.port };
        // A JVM that has just started on a busy machine is slow, and the suite sends a message of a whole MiB.
        let room = [("metadataTimeout", "30s"), ("maxMessageBytes", "2000000"), ("authType", "none")];
        room.into_iter()
            .map(|(name, value)| (name, value.into()))
            .chain([("brokers", format!("127.0.0.1:{port}"))])
            .collect()
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        vec![("sessionTimeout", duration::format(lease.max(Duration::from_secs(3))))]
    }

    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn odd_names(&self) -> (&'static str, &'static str) {
        ("A_b.-9", "x:y %'z/é")
    }

    fn quirks(&self) -> Quirks {
        Quirks { added_metadata: &["__topic", "__partition", "__offset", "__timestamp"], ..Quirks::default() }
    }

    async fn create_topic(&self, topic: &str, partitions: u32) {
        self.server.create_topic(topic, partitions).await;
    }

    fn server_pid(&self) -> Option<u32> {
        Some(self.server.process().id())
    }

    fn go_down(&mut self) {
        assert!(self.prefix.is_empty(), "other tests use this server");
        self.server.process().kill();
    }

    async fn come_up(&mut self) {
        self.server.process().kill();
        *self.server.process.lock() = launch(&self.server.folder).await;
    }

    async fn drop_connections(&self) {
        assert!(self.proxied, "this test has no proxy");
        self.server.doors().proxy.drop_connections();
    }
}

impl KafkaServer {
    async fn start(with_doors: bool) -> Arc<Self> {
        let (folder, port, controller) = (scratch_folder(), free_port(), free_port());
        let mut listeners =
            vec![("PLAIN", "PLAINTEXT", port, port), ("CONTROLLER", "PLAINTEXT", controller, controller)];
        let mut config = format!("{PROPERTIES}controller.quorum.voters=1@127.0.0.1:{controller}\n");
        config += &format!("auto.create.topics.enable={with_doors}\n");
        let doors = with_doors.then(|| {
            let ([behind, sasl, sasl_tls, mutual_tls], certificates) =
                ([(); 4].map(|()| free_port()), Certificates::generate());
            let proxy = Proxy::to(behind);
            listeners.extend([
                ("PROXIED", "PLAINTEXT", behind, proxy.port()),
                ("SASL", "SASL_PLAINTEXT", sasl, sasl),
                ("SASLTLS", "SASL_SSL", sasl_tls, sasl_tls),
                ("MTLS", "SSL", mutual_tls, mutual_tls),
            ]);
            let keys = format!("{}{}", certificates.server_key.text, certificates.server_cert.text);
            std::fs::write(folder.path().join("keys.pem"), keys).expect("a key store");
            config += &format!(
                "ssl.truststore.location={}\n{}",
                certificates.authority.path,
                SECURITY.replace("SECRET", PASSWORD)
            );
            Doors { certificates, sasl, sasl_tls, mutual_tls, proxy }
        });
        let list = |show: fn(&(&str, &str, u16, u16)) -> String| Vec::from_iter(listeners.iter().map(show)).join(",");
        config += &format!(
            "listeners={}\nadvertised.listeners={}\nlistener.security.protocol.map={}\n",
            list(|(name, _, port, _)| format!("{name}://127.0.0.1:{port}")),
            list(|(name, _, _, port)| format!("{name}://127.0.0.1:{port}")),
            list(|(name, protocol, ..)| format!("{name}:{protocol}")),
        );
        std::fs::write(folder.path().join("server.properties"), config).expect("the server's properties");

        let mut format = java(&folder, "kafka.tools.StorageTool");
        format.args(["format", "--cluster-id", "cGlsbGlvbi10ZXN0cy0wMQ", "--config", "server.properties"]);
        for bits in [256, 512].into_iter().filter(|_| with_doors) {
            format.args(["--add-scram", &format!("SCRAM-SHA-{bits}=[name=app,password={PASSWORD}]")]);
        }
        let format = Process::spawn_server("Kafka's storage tool", &mut format);
        assert!(format.exited().await.success(), "formatting failed");
        Arc::new(Self { process: launch(&folder).await.into(), folder, port, doors })
    }

    pub fn process(&self) -> Arc<Process> {
        self.process.lock().clone()
    }

    pub fn doors(&self) -> &Doors {
        self.doors.as_ref().expect("the shared server")
    }

    pub async fn create_topic(&self, topic: &str, partitions: u32) {
        let mut body = one_named(topic);
        body.put_u32(partitions);
        body.put_i16(1); // replicas
        body.put_u64(0); // no assignments and no settings
        self.administer(19, 4, body, true).await;
    }

    /// Raises the topic's number of partitions to `partitions`.
    pub async fn grow_topic(&self, topic: &str, partitions: u32) {
        let mut body = one_named(topic);
        body.put_u32(partitions);
        body.put_i32(-1); // no assignments
        self.administer(37, 1, body, true).await;
    }

    /// Denies the user `limited` everything on topics whose names start with `prefix`.
    pub async fn deny_limited(&self, prefix: &str) {
        let mut body = vec![0, 0, 0, 1, 2]; // one rule, on topics
        put_text(&mut body, prefix);
        body.put_u8(4); // by prefix
        put_text(&mut body, "User:limited");
        put_text(&mut body, "*");
        body.extend([2, 2]); // all operations, denied
        self.administer(30, 1, body, false).await;
    }

    /// Sends a request of Kafka's protocol about one thing, whose answer must be a success.
    async fn administer(&self, api: i16, version: i16, mut body: Vec<u8>, is_about_a_topic: bool) {
        if is_about_a_topic {
            body.put_i32(60_000); // timeout
            body.put_u8(0); // not only validating
        }
        let mut request = Vec::from(u32::to_be_bytes(10 + body.len() as u32));
        [api, version, 0, 0, -1].into_iter().for_each(|field| request.put_i16(field)); // no correlation or client id
        request.extend(body);
        let exchange = async {
            let mut socket = TcpStream::connect(("127.0.0.1", self.port)).await?;
            socket.write_all(&request).await?;
            let mut answer = vec![0; socket.read_u32().await? as usize];
            socket.read_exact(&mut answer).await.map(|_| Bytes::from(answer))
        };
        // The correlation id, the throttle time and the count of results come first.
        let mut answer = within("Kafka to answer", exchange).await.expect("Kafka's answer").split_off(12);
        if is_about_a_topic {
            let name = answer.get_u16();
            answer.advance(name.into());
        }
        assert_eq!(answer.get_i16(), 0, "Kafka refused: {answer:?}");
    }
}

fn one_named(name: &str) -> Vec<u8> {
    let mut body = vec![0, 0, 0, 1];
    put_text(&mut body, name);
    body
}

fn put_text(body: &mut Vec<u8>, text: &str) {
    body.put_u16(text.len() as u16);
    body.extend(text.bytes());
}

fn java(folder: &TempDir, class: &str) -> Command {
    assert!(std::fs::exists(LIBS).is_ok_and(|exists| exists), "Kafka is missing: run scripts/setup/kafka.sh");
    let mut java = Command::new("java");
    // The quick compiler alone starts sooner, and reaches its full speed at once.
    java.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    java.args([
        "-Djava.net.preferIPv4Stack=true",
        "-Djava.io.tmpdir=.",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    ]);
    java.arg("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info");
    java.args(["-cp", &format!("{LIBS}/*"), class]).current_dir(folder);
    java
}

async fn launch(folder: &TempDir) -> Arc<Process> {
    let process = Process::spawn_server("Kafka", java(folder, "kafka.Kafka").arg("server.properties"));
    process.logged("Kafka Server started").await;
    Arc::new(process)
}

const PROPERTIES: &str = "\
process.roles=broker,controller
node.id=1
log.dirs=data
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAIN
num.network.threads=1
num.io.threads=2
message.max.bytes=4000000
log.index.size.max.bytes=1000000
log.cleaner.dedupe.buffer.size=4000000
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
";

const SECURITY: &str = r#"
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
super.users=User:ANONYMOUS;User:app
ssl.keystore.type=PEM
ssl.keystore.location=keys.pem
ssl.truststore.type=PEM
listener.name.mtls.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN
listener.name.sasl.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl.connections.max.reauth.ms=3600000
listener.name.sasltls.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_app="SECRET";
listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
  user_app="SECRET" user_limited="SECRET";
listener.name.sasl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
  unsecuredLoginStringClaim_sub="broker";
"#;
