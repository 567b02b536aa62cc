//! The flags of `dapr run`, and ours.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use pillion_config::{RunApp, RunFile};

use super::Plan;
use super::paths::{installed, named_component};

#[derive(Args)]
#[command(
    args_override_self = true,
    after_help = "Examples:
  pillion run -f dapr.yaml
  pillion run -f . --embedded --exit-when-idle 5s
  pillion run --app-id worker --app-port 8000 -- python3 app.py"
)]
pub struct RunArgs {
    /// A Dapr multi-app run file, a folder that holds dapr.yaml, or - for standard input
    #[arg(short = 'f', long, value_name = "FILE", conflicts_with = "AppArgs")]
    run_file: Option<PathBuf>,
    /// Put every pub/sub component on the embedded broker, whatever its type
    #[arg(long)]
    embedded: bool,
    /// Start this daprd beside each sidecar, for state, invocation and Dapr's other building blocks
    #[arg(long, value_name = "PATH")]
    daprd: Option<PathBuf>,
    /// A component file that has no name of its own, as Azure Container Apps writes them
    #[arg(long, value_name = "NAME=FILE", value_parser = named_component)]
    component: Vec<(String, PathBuf)>,
    /// The sidecars' log level: debug, info, warn, error or fatal
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// Sidecars log in JSON
    #[arg(long)]
    log_as_json: bool,
    /// The most calls that a sidecar makes at once, for a scale rule's message count. It never raises a lower limit
    #[arg(long, value_name = "N")]
    max_calls: Option<NonZeroU32>,
    /// The web console's port, on loopback [default: a free one]
    #[arg(long, value_name = "PORT")]
    console_port: Option<u16>,
    /// Serve no web console
    #[arg(long, conflicts_with = "console_port")]
    no_console: bool,
    #[command(flatten)]
    job: crate::sidecar::JobFlags,
    /// How a run starts the process that tidies up if the run is killed
    #[arg(long, hide = true, exclusive = true)]
    pub(super) watchdog: Option<PathBuf>,
    #[command(flatten, next_help_heading = "One app, without a run file")]
    app: AppArgs,
}

/// Dapr's flags take 0 or -1 for "not set".
#[derive(Clone, Copy, Default)]
struct Setting<T>(Option<T>);

fn port(text: &str) -> Result<Setting<u16>, &'static str> {
    setting(text).ok_or("a port is a number from 1 to 65535")
}

fn count(text: &str) -> Result<Setting<u32>, &'static str> {
    setting(text).ok_or("it must be a whole number")
}

fn setting<T: std::str::FromStr>(text: &str) -> Option<Setting<T>> {
    if matches!(text, "0" | "-1") { Some(Setting(None)) } else { text.parse().ok().map(Some).map(Setting) }
}

/// Makes a flag take `--name` or `--name=false`, and a number take `-1` as a separate word.
fn as_dapr_reads_it(arg: clap::Arg) -> clap::Arg {
    let id = arg.get_id().as_str();
    if id.starts_with("enable_") || id == "app_ssl" {
        let arg = arg.action(clap::ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
        arg.default_missing_value("true").value_parser(BoolishValueParser::new())
    } else if arg.get_action().takes_values() {
        arg.allow_negative_numbers(true)
    } else {
        arg
    }
}

#[derive(Args)]
#[command(mut_args(as_dapr_reads_it))]
struct AppArgs {
    /// The app's id, which is also its consumer group
    #[arg(short = 'a', long, value_name = "ID")]
    app_id: Option<String>,
    /// The port that the app listens on
    #[arg(short = 'p', long, value_name = "PORT", value_parser = port)]
    app_port: Option<Setting<u16>>,
    /// http, https, h2c, grpc or grpcs
    #[arg(short = 'P', long, value_name = "PROTOCOL")]
    app_protocol: Option<String>,
    /// The app's host [default: 127.0.0.1]
    #[arg(long, value_name = "HOST")]
    app_channel_address: Option<String>,
    /// Calls to the app at once, across all subscriptions
    #[arg(long, value_name = "N", value_parser = count)]
    app_max_concurrency: Option<Setting<u32>>,
    /// A folder of components, subscriptions and resiliency policies [default: ~/.dapr/components]
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    resources_path: Vec<PathBuf>,
    /// The older name of --resources-path
    #[arg(short = 'd', long, value_name = "DIR")]
    components_path: Option<PathBuf>,
    /// A Configuration file [default: ~/.dapr/config.yaml]
    #[arg(short = 'c', long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder that holds .dapr [default: $DAPR_RUNTIME_PATH, or the home folder]
    #[arg(long, value_name = "DIR")]
    runtime_path: Option<PathBuf>,
    /// The sidecar's HTTP port [default: a free one]
    #[arg(short = 'H', long, value_name = "PORT", value_parser = port)]
    dapr_http_port: Option<Setting<u16>>,
    /// The sidecar's gRPC port [default: a free one]
    #[arg(short = 'G', long, value_name = "PORT", value_parser = port)]
    dapr_grpc_port: Option<Setting<u16>>,
    /// The sidecar's metrics port, on loopback [default: a free one]
    #[arg(short = 'M', long, value_name = "PORT", value_parser = port)]
    metrics_port: Option<Setting<u16>>,
    /// Where the sidecar listens, separated by commas [default: loopback]
    #[arg(long, value_name = "ADDRESSES")]
    dapr_listen_addresses: Option<String>,
    /// Serve on Unix sockets in this folder, in place of ports
    #[arg(short = 'u', long, value_name = "DIR")]
    unix_domain_socket: Option<PathBuf>,
    /// The largest request body [default: 4Mi]
    #[arg(long, value_name = "SIZE")]
    max_body_size: Option<String>,
    /// The most bytes of request headers
    #[arg(long, value_name = "SIZE")]
    read_buffer_size: Option<String>,
    /// Deliver only while the app passes its health check
    #[arg(long)]
    enable_app_health_check: Option<bool>,
    /// [default: /healthz]
    #[arg(long, value_name = "PATH")]
    app_health_check_path: Option<String>,
    /// [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = count)]
    app_health_probe_interval: Option<Setting<u32>>,
    /// [default: 500]
    #[arg(long, value_name = "MILLISECONDS", value_parser = count)]
    app_health_probe_timeout: Option<Setting<u32>>,
    /// Failed probes in a row that make the app unhealthy [default: 3]
    #[arg(long, value_name = "N", value_parser = count)]
    app_health_threshold: Option<Setting<u32>>,
    /// Log each call to the sidecar
    #[arg(long)]
    enable_api_logging: Option<bool>,
    /// For --daprd: the port on which it serves other daprds [default: a free one]
    #[arg(short = 'I', long, value_name = "PORT", value_parser = port)]
    dapr_internal_grpc_port: Option<Setting<u16>>,
    /// For --daprd: the placement service, which actors need
    #[arg(long, value_name = "ADDRESS")]
    placement_host_address: Option<String>,
    /// For --daprd: the scheduler service, which jobs and workflows need
    #[arg(long, value_name = "ADDRESS")]
    scheduler_host_address: Option<String>,
    #[arg(long, hide = true)]
    app_ssl: Option<bool>,
    #[arg(long, hide = true, value_parser = count)]
    dapr_http_max_request_size: Option<Setting<u32>>,
    #[arg(long, hide = true, value_parser = count)]
    dapr_http_read_buffer_size: Option<Setting<u32>>,
    #[arg(long, hide = true)]
    enable_profiling: Option<bool>,
    #[arg(long, hide = true, value_parser = port)]
    profile_port: Option<Setting<u16>>,
    /// The app, after --. Without one, the sidecar runs alone
    command: Vec<String>,
}

impl RunArgs {
    pub(super) fn into_plan(self) -> Result<Plan> {
        let mut apps = match &self.run_file {
            Some(path) => read_run_file(path)?,
            None => vec![self.app.into_app()?],
        };
        for app in &mut apps {
            // The id goes into file names and onto the terminal.
            let id = &app.app_id;
            ensure!(
                !id.is_empty() && !id.contains(|c: char| c.is_control() || "./".contains(c)),
                "{id:?} cannot be an app id: give the app one that has no dots or slashes"
            );
            ensure!(
                app.scale.is_none() || self.job.max_messages.is_none(),
                "--max-messages is for one sidecar, and {id:?} is scaled; use --exit-when-idle"
            );
            app.log_level = self.log_level.clone().or(app.log_level.take());
        }
        // Children run in their apps' folders, where a relative path would mean another file.
        let daprd = self.daprd.map(|path| if path.components().count() > 1 { absolute(path) } else { Ok(path) });
        Ok(Plan {
            apps,
            run_file: self.run_file,
            embedded: self.embedded,
            components: self.component,
            daprd: daprd.transpose()?,
            log_as_json: self.log_as_json,
            job: self.job,
            max_calls: self.max_calls,
            console_port: (!self.no_console).then(|| self.console_port.unwrap_or(0)),
            is_introduction: false,
        })
    }
}

fn read_run_file(path: &Path) -> Result<Vec<RunApp>> {
    let loaded = RunFile::load(path);
    for diagnostic in loaded.as_ref().map_or_else(|errors| errors, |file| &file.warnings) {
        super::output::print_note(&diagnostic.to_string());
    }
    let Ok(file) = loaded else { bail!("nothing was started, as the run file cannot be used") };
    Ok(file.apps)
}

fn existing(flag: &str, path: PathBuf) -> Result<PathBuf> {
    path.metadata().and_then(|_| absolute(&path)).with_context(|| format!("{flag} {path:?} cannot be used"))
}

impl AppArgs {
    fn into_app(self) -> Result<RunApp> {
        let app_id = self.app_id.context(
            "say what to run: `pillion run -f dapr.yaml` for a run file, or `pillion run --app-id ID -- COMMAND`",
        )?;
        let dir = std::env::current_dir().context("cannot find the working directory")?;
        let installed = |name| installed(self.runtime_path.clone(), name);
        let mut resource_paths = self.resources_path;
        if resource_paths.is_empty() {
            resource_paths.extend(self.components_path.or_else(|| installed("components")));
        }
        let size = |units: Option<Setting<u32>>, unit| Some(format!("{}{unit}", value(units)?));
        Ok(RunApp {
            app_id,
            broker_dir: dir.clone(),
            dir,
            command: self.command,
            resource_paths: resource_paths
                .into_iter()
                .map(|path| existing("--resources-path", path))
                .collect::<Result<_>>()?,
            config_file: self
                .config
                .or_else(|| installed("config.yaml"))
                .map(|path| existing("--config", path))
                .transpose()?,
            app_port: value(self.app_port),
            app_protocol: self.app_protocol,
            app_ssl: self.app_ssl == Some(true),
            app_channel_address: self.app_channel_address,
            app_max_concurrency: value(self.app_max_concurrency),
            http_port: value(self.dapr_http_port),
            grpc_port: value(self.dapr_grpc_port),
            internal_grpc_port: value(self.dapr_internal_grpc_port),
            metrics_port: value(self.metrics_port),
            unix_domain_socket: self.unix_domain_socket.map(|dir| existing("--unix-domain-socket", dir)).transpose()?,
            listen_addresses: self.dapr_listen_addresses,
            max_body_size: self.max_body_size.or_else(|| size(self.dapr_http_max_request_size, "Mi")),
            read_buffer_size: self.read_buffer_size.or_else(|| size(self.dapr_http_read_buffer_size, "Ki")),
            enable_app_health_check: self.enable_app_health_check == Some(true),
            app_health_check_path: self.app_health_check_path,
            app_health_probe_interval: value(self.app_health_probe_interval),
            app_health_probe_timeout: value(self.app_health_probe_timeout),
            app_health_threshold: value(self.app_health_threshold),
            enable_api_logging: self.enable_api_logging == Some(true),
            placement_host_address: self.placement_host_address,
            scheduler_host_address: self.scheduler_host_address,
            ..RunApp::default()
        })
    }
}

fn value<T>(setting: Option<Setting<T>>) -> Option<T> {
    setting?.0
}
