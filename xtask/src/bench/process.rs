//! The processes of one run, and what they cost. Each is killed when it is dropped.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pillion_testkit::free_port;
use rustix::process::{Pid, Signal, kill_process};

use super::publisher::Api;
use super::scenario::{APP_ID, Feature, Protocol, Scenario, TOKEN};

/// The unit of CPU time in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Process(Child);

impl Process {
    pub fn has_exited(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    pub fn terminate(&mut self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), Signal::TERM)?)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        cpu_time(self.0.id())
    }

    /// To the nanosecond, but only of the threads that still run.
    pub fn exact_cpu_time(&self) -> Result<Duration> {
        let of_thread = |thread: std::io::Result<fs::DirEntry>| {
            let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
            Ok(Duration::from_nanos(statistics.split(' ').next().unwrap_or_default().parse()?))
        };
        fs::read_dir(format!("/proc/{}/task", self.id()))?.map(of_thread).sum()
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

/// `field` is `VmRSS` for the resident memory, or `VmHWM` for its peak.
pub fn memory_mb(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
    Ok(kilobytes.context("the process has ended")?.trim().parse::<f64>()? / 1024.0)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// User and system time of all threads.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}

pub struct Sidecar {
    pub process: Process,
    pub api: Api,
    pub started: Instant,
}

impl Sidecar {
    pub const LOG: &str = "sidecar.log";

    pub fn start(binary: &Path, dir: &Path, scenario: &Scenario, component: String, app_port: u16) -> Result<Self> {
        fs::create_dir(dir.join("resources"))?;
        fs::write(dir.join("resources/bench.yaml"), scenario.resources(component))?;
        fs::write(dir.join("config.yaml"), scenario.configuration(app_port))?;
        let [http_port, grpc_port, internal_port, metrics_port] = std::array::from_fn(|_| free_port());

        let mut command = Command::new(binary);
        command.current_dir(dir).env_clear().env("DAPR_HOST_IP", "127.0.0.1");
        command.args(["--app-id", APP_ID, "--resources-path", "resources", "--config", "config.yaml"]);
        for flag in ["--dapr-listen-addresses", "--dapr-internal-grpc-listen-address", "--metrics-listen-address"] {
            command.args([flag, "127.0.0.1"]);
        }
        for (flag, port) in [
            ("--dapr-http-port", http_port),
            ("--dapr-grpc-port", grpc_port),
            ("--dapr-internal-grpc-port", internal_port),
            ("--metrics-port", metrics_port),
        ] {
            command.args([flag, &port.to_string()]);
        }
        let app_protocol = match scenario.protocol {
            Protocol::Http => Some("http"),
            Protocol::H2c => Some("h2c"),
            Protocol::Grpc => Some("grpc"),
            Protocol::Stream => None,
        };
        if let Some(protocol) = app_protocol {
            command.args(["--app-protocol", protocol, "--app-port", &app_port.to_string()]);
        }
        match scenario.feature {
            Feature::Tokens => command.env("DAPR_API_TOKEN", TOKEN).env("APP_API_TOKEN", TOKEN),
            Feature::UnixSocket => command.arg("--unix-domain-socket").arg(dir),
            _ => &mut command,
        };
        let log = File::create(dir.join(Self::LOG))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        let api = Api { http_port, grpc_port, http_socket: dir.join(format!("dapr-{APP_ID}-http.socket")) };
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot start {}", binary.display()))?;
        Ok(Self { process: Process(child), api, started })
    }
}
