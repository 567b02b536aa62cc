//! Google's Pub/Sub emulator, or a real project.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use async_trait::async_trait;
use pillion_core::duration;
use tokio::sync::OnceCell;

use crate::{Backend, Needs, Process, Proxy, Quirks, Settings, TestBroker, free_port};

const MISSING: &str = "Google's Pub/Sub emulator was not found: install the gcloud SDK's pubsub-emulator component, \
                       or set PUBSUB_EMULATOR_JAR to its jar";

static SHARED: OnceCell<Emulator> = OnceCell::const_new();

/// An emulator of its own, for the benchmark and for daprd.
pub async fn broker() -> TestBroker {
    let emulator = Emulator::start(jar().expect(MISSING), &[]).await;
    TestBroker::on(PubSub { port: Some(emulator.port), own: Some(emulator), ..PubSub::real("pillion-test".into()) })
}

/// Looks at files only, since running `gcloud` may reach the network.
fn jar() -> Option<PathBuf> {
    if let Some(jar) = env::var_os("PUBSUB_EMULATOR_JAR").filter(|jar| !jar.is_empty()) {
        return Some(jar.into());
    }
    let gcloud =
        env::split_paths(&env::var_os("PATH")?).find_map(|folder| folder.join("gcloud").canonicalize().ok())?;
    let files = fs::read_dir(gcloud.parent()?.parent()?.join("platform/pubsub-emulator/lib")).ok()?;
    files.flatten().map(|file| file.path()).filter(|path| path.extension().is_some_and(|kind| kind == "jar")).max()
}

struct Emulator {
    process: Process,
    port: u16,
}

impl Emulator {
    async fn start(jar: PathBuf, java_options: &[&str]) -> Self {
        let (port, mut java) = (free_port(), Command::new("java"));
        java.args(java_options).arg("-jar").arg(jar).args(["--host=127.0.0.1", &format!("--port={port}")]);
        let process = Process::spawn_server("the Pub/Sub emulator", &mut java);
        process.logged("Server started").await;
        Self { process, port }
    }
}

/// One test's part of a project. An emulator keeps nothing over a restart, and Google is never restarted, so an outage
/// is one of the network.
pub struct PubSub {
    project: String,
    prefix: String,
    /// The emulator's; `None` for a real project.
    port: Option<u16>,
    network: Option<Proxy>,
    own: Option<Emulator>,
}

impl PubSub {
    fn real(project: String) -> Self {
        Self { project, prefix: format!("t{:08x}-", fastrand::u32(..)), port: None, network: None, own: None }
    }

    /// The project in `PILLION_TEST_GCP_PROJECT`, with ambient credentials, unless the case breaks the network.
    /// Otherwise [`Self::emulated`].
    pub async fn for_case(needs: Needs) -> Option<Self> {
        let breaks = needs.restarts || needs.drops;
        if let Some(project) = env::var("PILLION_TEST_GCP_PROJECT").ok().filter(|id| !id.is_empty() && !breaks) {
            return Some(Self::real(project));
        }
        let emulated = Self::emulated().await?;
        Some(Self { network: emulated.port.filter(|_| breaks).map(Proxy::to), ..emulated })
    }

    /// Without the emulator this fails in CI. Elsewhere it says that the test is left out, and returns `None`.
    pub async fn emulated() -> Option<Self> {
        let Some(jar) = jar() else {
            assert!(!env::var("CI").is_ok_and(|ci| ci.eq_ignore_ascii_case("true")), "{MISSING}");
            let test = std::thread::current();
            // Not `eprintln!`, which a passing test would hide.
            writeln!(std::io::stderr(), "{} is LEFT OUT: {MISSING}", test.name().unwrap_or("a test")).expect("stderr");
            return None;
        };
        let emulator = SHARED.get_or_init(|| Emulator::start(jar, &["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]));
        Some(Self { port: Some(emulator.await.port), ..Self::real("pillion-test".into()) })
    }

    pub fn emulator_port(&self) -> Option<u16> {
        self.port
    }

    fn network(&self) -> &Proxy {
        self.network.as_ref().expect("a case that declared its need")
    }
}

#[async_trait(?Send)]
impl Backend for PubSub {
    fn component_type(&self) -> &'static str {
        "pubsub.gcp.pubsub"
    }

    fn settings(&self) -> Settings {
        let port = self.network.as_ref().map(Proxy::port).or(self.port);
        let endpoint = port.map(|port| ("endpoint", format!("127.0.0.1:{port}")));
        [("projectId", self.project.clone())].into_iter().chain(endpoint).collect()
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        vec![("ackDeadline", duration::format(lease))]
    }

    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn odd_names(&self) -> (&'static str, &'static str) {
        ("A-_.~+%41", "x%+~.y")
    }

    fn quirks(&self) -> Quirks {
        Quirks { forgets_failures: true, requeues_last: true, sees_only_waiting: true, ..Quirks::default() }
    }

    fn server_pid(&self) -> Option<u32> {
        self.own.as_ref().map(|emulator| emulator.process.id())
    }

    fn go_down(&mut self) {
        self.network().refuse(true);
    }

    async fn come_up(&mut self) {
        self.network().refuse(false);
    }

    async fn drop_connections(&self) {
        self.network().drop_connections();
    }
}
