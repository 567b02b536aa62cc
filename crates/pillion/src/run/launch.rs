//! The command line and environment of each child.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use pillion_config::{DEFAULT_EMBEDDED_PATH, Identity, RunApp, Sources};

use super::Plan;
use super::ports::{DaprdPorts, Ports, ServerPorts};
use super::supervisor::Run;
use crate::drivers;

const LOOPBACK: &str = "127.0.0.1";

/// `None` for a sidecar alone.
pub fn app(app: &RunApp, ports: ServerPorts) -> Option<Command> {
    let (program, args) = app.command.split_first()?;
    let mut command = Command::new(if program.contains('/') { app.dir.join(program) } else { program.into() });
    command.args(args).current_dir(&app.dir);
    // Behind a pipe Python holds its output back, and loses it when it is stopped.
    if std::env::var_os("PYTHONUNBUFFERED").is_none() {
        command.env("PYTHONUNBUFFERED", "1");
    }
    command
        .env("APP_ID", &app.app_id)
        .env("APP_PROTOCOL", app.app_protocol.as_deref().unwrap_or("http"))
        .env("APP_CHANNEL_ADDRESS", app.app_channel_address.as_deref().unwrap_or(LOOPBACK))
        .env("DAPR_HTTP_PORT", ports.http.to_string())
        .env("DAPR_GRPC_PORT", ports.grpc.to_string())
        .env("DAPR_METRICS_PORT", ports.metrics.to_string())
        .envs(app.app_port.map(|port| ("APP_PORT", port.to_string())))
        .envs(&app.env);
    Some(command)
}

pub fn sidecar(run: &Run, app: &RunApp, ports: Ports, held_while: Option<&Path>) -> Command {
    let (pillion, plan) = (&run.pillion, &run.plan);
    let caps = plan.max_calls.map(u32::from).into_iter().chain(app.scale.map(|scale| scale.message_count));
    // A scaled app is idle when its subscriptions are, which no one replica can tell.
    let idle_limit = plan.job.exit_when_idle.filter(|_| app.scale.is_none());
    let embedded = app.broker_dir.join(DEFAULT_EMBEDDED_PATH);
    let forward_to = |DaprdPorts { server, .. }| format!("{LOOPBACK}:{},{LOOPBACK}:{}", server.http, server.grpc);
    let mut flags = Flags::for_both(pillion, plan, app, ports.sidecar);
    flags
        .each("resources-path", &app.resource_paths)
        .each("component", plan.components.iter().map(|(name, file)| format!("{name}={}", file.display())))
        .each("dapr-listen-addresses", &app.listen_addresses)
        .each("unix-domain-socket", &app.unix_domain_socket)
        .each("embed-all", plan.embedded.then_some(&embedded))
        .set("embed-default", &embedded)
        .set("broker-dir", &app.broker_dir)
        .set("start-dir", run.start_dir())
        .set("run-dir", run.folder().0)
        .each("held-while", held_while)
        .number("max-calls", caps.min())
        .number("max-messages", plan.job.max_messages)
        .each("exit-when-idle", idle_limit.map(pillion_core::duration::format))
        .switch("fail-on-dead-letter", plan.job.fail_on_dead_letter)
        .each("forward-to", ports.daprd.map(forward_to));
    flags.0
}

/// It gets a copy of the resources, in `folder`, without pub/sub: daprd would subscribe beside the sidecar.
pub fn daprd(program: &Path, plan: &Plan, app: &RunApp, ports: DaprdPorts, folder: &Path) -> Result<Command> {
    // The sidecar reads the same files, and reports what is wrong with them.
    let named_components = plan.components.clone();
    let sources = Sources { named_components, ..app.sources() };
    let resources = drivers::loader(sources, Identity::from_env(&app.app_id)).load();
    resources.write_foreign(folder).context("cannot write daprd's resources to the temporary folder")?;
    let mut flags = Flags::for_both(program, plan, app, ports.server);
    flags
        .set("resources-path", folder)
        .set("disable-init-endpoints", "subscribe")
        .set("dapr-listen-addresses", LOOPBACK)
        .set("dapr-internal-grpc-listen-address", LOOPBACK)
        .number("dapr-internal-grpc-port", Some(ports.internal_grpc))
        .each("placement-host-address", &app.placement_host_address)
        .each("scheduler-host-address", &app.scheduler_host_address);
    Ok(flags.0)
}

struct Flags(Command);

impl Flags {
    /// What a sidecar and a daprd are told alike.
    fn for_both(program: &Path, plan: &Plan, app: &RunApp, ports: ServerPorts) -> Self {
        let mut flags = Self(Command::new(program));
        flags.0.current_dir(&app.dir);
        flags
            .set("app-id", &app.app_id)
            .number("dapr-http-port", Some(ports.http))
            .number("dapr-grpc-port", Some(ports.grpc))
            .number("metrics-port", Some(ports.metrics))
            .set("metrics-listen-address", LOOPBACK)
            .each("config", &app.config_file)
            .number("app-port", app.app_port)
            .each("app-protocol", &app.app_protocol)
            .each("app-channel-address", &app.app_channel_address)
            .switch("app-ssl", app.app_ssl)
            .number("app-max-concurrency", app.app_max_concurrency)
            .each("max-body-size", &app.max_body_size)
            .each("read-buffer-size", &app.read_buffer_size)
            .switch("enable-app-health-check", app.enable_app_health_check)
            .each("app-health-check-path", &app.app_health_check_path)
            .number("app-health-probe-interval", app.app_health_probe_interval)
            .number("app-health-probe-timeout", app.app_health_probe_timeout)
            .number("app-health-threshold", app.app_health_threshold)
            .each("log-level", &app.log_level)
            .switch("log-as-json", plan.log_as_json)
            .switch("enable-api-logging", app.enable_api_logging);
        flags
    }

    /// As one word, so that no value can pass for a flag.
    fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        let mut flag = OsString::from(format!("--{name}="));
        flag.push(value);
        self.0.arg(flag);
        self
    }

    fn each(&mut self, name: &str, values: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        values.into_iter().fold(self, |flags, value| flags.set(name, value))
    }

    fn number(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        self.each(name, value.map(|number| number.to_string()))
    }

    fn switch(&mut self, name: &str, on: bool) -> &mut Self {
        self.each(name, on.then_some("true"))
    }
}
