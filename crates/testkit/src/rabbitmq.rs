//! RabbitMQ servers, as `scripts/setup/rabbitmq.sh` installs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::{Backend, Certificates, Needs, Process, Proxy, Quirks, Settings, TestBroker, free_port, scratch_folder};

/// After this long a shared server closes a channel that holds a message. Its own default is 30 minutes.
pub const CONSUMER_TIMEOUT: Duration = Duration::from_secs(5);
/// The most that a shared server takes in one message.
pub const MAX_MESSAGE_SIZE: usize = 2 << 20;
/// This user, whose password is its name, may create nothing, and may use only names that end in `jobs`.
pub const NARROW_USER: &str = "narrow";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Three,
    Four,
}

/// RabbitMQ 4 as it comes, on a server of its own.
pub async fn broker() -> TestBroker {
    TestBroker::on(Rabbit::alone(Version::Four).await)
}

/// One test's part of a server.
pub struct Rabbit {
    server: Place,
    prefix: String,
    proxy: Option<Proxy>,
}

enum Place {
    Own(Box<Server>),
    Shared(&'static Server),
}

impl Rabbit {
    pub async fn for_case(version: Version, needs: Needs) -> Self {
        // A lease is lost only with its connection, so more cases need a proxy than say so.
        if needs.restarts { Self::alone(version).await } else { Self::shared(version).await.behind_proxy() }
    }

    pub async fn alone(version: Version) -> Self {
        Self { server: Place::Own(Box::new(Server::start(version, false).await)), prefix: String::new(), proxy: None }
    }

    /// This server also has TLS, the consistent-hash exchange, and the limits and the user named above.
    pub async fn shared(version: Version) -> Self {
        static SERVERS: [OnceCell<Server>; 2] = [const { OnceCell::const_new() }; 2];
        let server = SERVERS[version as usize].get_or_init(|| Server::start(version, true)).await;
        Self { server: Place::Shared(server), prefix: format!("t{:08x}-", fastrand::u32(..)), proxy: None }
    }

    pub fn behind_proxy(mut self) -> Self {
        self.proxy = Some(Proxy::to(self.server().port));
        self
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("a proxy in front of the server")
    }

    pub fn version(&self) -> Version {
        self.server().version
    }

    /// The server's own port, past any proxy.
    pub fn port(&self) -> u16 {
        self.server().port
    }

    pub fn tls_port(&self) -> u16 {
        self.server().tls_port
    }

    pub fn certificates(&self) -> &Certificates {
        &self.server().certificates
    }

    /// What the server has logged, which includes each connection and each channel error.
    pub fn log(&self) -> String {
        self.server().process.log()
    }

    /// Runs `rabbitmqctl` with these words, and returns the lines of its output that hold this test's prefix.
    pub async fn control(&self, words: &str) -> Vec<String> {
        let server = &self.server().command;
        let mut command = Command::new(Path::new(server.get_program()).with_file_name("rabbitmqctl"));
        command.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let node_port = free_port().to_string();
        command.env("RABBITMQ_CTL_DIST_PORT_MIN", &node_port).env("RABBITMQ_CTL_DIST_PORT_MAX", &node_port);
        command.env("RABBITMQ_CTL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none");
        let process = Process::spawn("rabbitmqctl", command.arg("--silent").args(words.split(' ')));
        assert!(process.exited().await.success(), "rabbitmqctl {words} failed");
        let mut lines = Vec::from_iter(
            process.log().lines().filter(|line| line.contains(&self.prefix)).map(|line| line.replace(&self.prefix, "")),
        );
        lines.sort();
        lines
    }

    fn server(&self) -> &Server {
        match &self.server {
            Place::Own(server) => server,
            Place::Shared(server) => server,
        }
    }

    fn own_server(&mut self) -> &mut Server {
        match &mut self.server {
            Place::Own(server) => server,
            Place::Shared(_) => panic!("a shared server must stay up"),
        }
    }
}

impl Drop for Rabbit {
    fn drop(&mut self) {
        if let Place::Shared(server) = self.server {
            server.process.show_log_on_failure();
        }
    }
}

#[async_trait(?Send)]
impl Backend for Rabbit {
    fn component_type(&self) -> &'static str {
        "pubsub.rabbitmq"
    }

    fn settings(&self) -> Settings {
        let port = self.proxy.as_ref().map_or(self.port(), Proxy::port);
        vec![("connectionString", format!("amqp://guest:guest@127.0.0.1:{port}"))]
    }

    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn quirks(&self) -> Quirks {
        Quirks {
            holds_by_connection: true,
            requeues_failures_last: true,
            crash_undoes_last_acks: true,
            ..Quirks::default()
        }
    }

    fn server_pid(&self) -> Option<u32> {
        Some(self.server().process.id())
    }

    fn go_down(&mut self) {
        self.own_server().process.kill();
    }

    async fn come_up(&mut self) {
        let server = self.own_server();
        server.process = launch(&mut server.command).await;
    }

    async fn drop_connections(&self) {
        self.proxy().drop_connections();
    }
}

struct Server {
    version: Version,
    process: Process,
    command: Command,
    port: u16,
    tls_port: u16,
    certificates: Certificates,
    /// Erlang's name service. Without ours, the node would start one that outlives it.
    _epmd: Process,
    _folder: TempDir,
}

impl Server {
    async fn start(version: Version, equipped: bool) -> Self {
        let (folder, certificates) = (scratch_folder(), Certificates::generate());
        let [port, tls_port, epmd_port, node_port] = std::array::from_fn(|_| free_port());
        let file = |name: &str, text: &str| {
            let path = folder.path().join(name);
            std::fs::write(&path, text).expect("a configuration file");
            path
        };
        let mut config = format!("listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n");
        let (mut plugins, mut advanced) = ("[].", "[].");
        if equipped {
            config += &equipment(tls_port, &certificates, &file("definitions.json", &definitions()));
            plugins = "[rabbitmq_auth_mechanism_ssl, rabbitmq_consistent_hash_exchange].";
            advanced = "[{rabbit, [{channel_tick_interval, 1000}]}].";
        }

        let (erlang, rabbitmq) = installation(version);
        let mut epmd = Command::new(erlang.join("epmd"));
        let epmd = Process::spawn_server("epmd", epmd.args(["-address", "127.0.0.1", "-port", &epmd_port.to_string()]));
        let mut command = Command::new(rabbitmq.join("rabbitmq-server"));
        command
            .current_dir(&folder)
            .env("PATH", format!("{}:/usr/bin:/bin", erlang.display()))
            .env("HOME", folder.path())
            .env("LANG", "C.UTF-8")
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", epmd_port.to_string())
            .env("RABBITMQ_NODENAME", "rabbit@localhost")
            .env("RABBITMQ_DIST_PORT", node_port.to_string())
            .env("RABBITMQ_CONF_ENV_FILE", folder.path().join("none"))
            .env("RABBITMQ_CONFIG_FILE", file("rabbitmq.conf", &config))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config", advanced))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", file("enabled_plugins", plugins))
            .env("RABBITMQ_MNESIA_BASE", folder.path().join("data"))
            .env("RABBITMQ_LOG_BASE", folder.path())
            .env("RABBITMQ_LOGS", "-")
            // The script then becomes the server, instead of waiting for it.
            .env("RUNNING_UNDER_SYSTEMD", "true")
            // Idle schedulers spin by default, which starves the other processes of a small machine.
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u");
        let process = launch(&mut command).await;
        Self { version, process, command, port, tls_port, certificates, _epmd: epmd, _folder: folder }
    }
}

async fn launch(command: &mut Command) -> Process {
    let process = Process::spawn_server("rabbitmq-server", command);
    // A start takes several seconds of CPU, so on a busy machine each half gets its own patience.
    process.logged("Starting RabbitMQ").await;
    process.logged("Server startup complete").await;
    process
}

/// The folders of Erlang's programs and of RabbitMQ's.
fn installation(version: Version) -> (PathBuf, PathBuf) {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/rabbitmq");
    let (erlang, rabbitmq): (PathBuf, PathBuf) = match version {
        Version::Three => ("/usr/bin".into(), "/usr/lib/rabbitmq/bin".into()),
        Version::Four => (tools.join("bin"), tools.join("lib/rabbitmq/sbin")),
    };
    assert!(rabbitmq.exists(), "RabbitMQ is not installed: run scripts/setup/rabbitmq.sh");
    (erlang, rabbitmq)
}

fn equipment(tls_port: u16, certificates: &Certificates, definitions: &Path) -> String {
    [
        format!("consumer_timeout = {}", CONSUMER_TIMEOUT.as_millis()),
        format!("max_message_size = {MAX_MESSAGE_SIZE}"),
        format!("load_definitions = {}", definitions.display()),
        format!("listeners.ssl.1 = 127.0.0.1:{tls_port}"),
        format!("ssl_options.cacertfile = {}", certificates.authority.path),
        format!("ssl_options.certfile = {}", certificates.server_cert.path),
        format!("ssl_options.keyfile = {}", certificates.server_key.path),
        "ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = false".into(),
        "ssl_cert_login_from = common_name".into(),
        "auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = AMQPLAIN\nauth_mechanisms.3 = EXTERNAL\n".into(),
    ]
    .join("\n")
}

/// `app` is the name in the client certificate.
fn definitions() -> String {
    let users = [("guest", ".*", ".*"), ("app", ".*", ".*"), (NARROW_USER, "^$", "^t.*jobs$")];
    json!({
        "vhosts": [{ "name": "/" }],
        "users": users.map(|(name, ..)| json!({ "name": name, "password": name, "tags": "" })),
        "permissions": users.map(|(user, configure, usable)| {
            json!({ "user": user, "vhost": "/", "configure": configure, "write": usable, "read": usable })
        }),
    })
    .to_string()
}
