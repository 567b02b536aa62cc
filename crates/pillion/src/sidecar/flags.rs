//! daprd's flags in all their spellings, and the few that are Pillion's own.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};
use pillion_api::{ForwardTo, Protocol};
use pillion_telemetry::{LogLevel, LogOutput};

/// Launchers pass these for Dapr's other building blocks and its control plane. They have no effect.
const IGNORED: &[&str] = &[
    "actors-disseminate-timeout",
    "actors-placement-startup-timeout",
    "actors-service",
    "app-binding-options-timeout",
    "control-plane-address",
    "control-plane-namespace",
    "control-plane-trust-domain",
    "dapr-internal-grpc-listen-address",
    "dapr-internal-grpc-port",
    "placement-host-address",
    "profile-port",
    "reminders-service",
    "scheduler-host-address",
    "scheduler-job-streams",
    "sentry-address",
    "sentry-request-jwt-audiences",
];
const IGNORED_SWITCHES: &[&str] =
    &["disable-builtin-k8s-secret-store", "enable-mtls", "enable-profiling", "log-file-compression"];
/// A user who writes one of these expects something of it, and is told that it does nothing.
const UNSUPPORTED: &[&str] = &["log-file-max-age", "log-file-max-backups", "log-file-max-size", "log-timestamp-format"];

/// The sidecar. It takes daprd's flags, with one dash or two.
#[derive(Parser, Debug)]
#[command(name = "pillion", args_override_self = true, allow_negative_numbers = true)]
pub struct Flags {
    /// The app's name, and by default its consumer group
    #[arg(long, default_value = "", hide_default_value = true)]
    pub app_id: String,
    /// The port that the app listens on; without one it only publishes and streams
    #[arg(long, value_parser = optional_port, default_value = "0")]
    pub app_port: u16,
    /// http, https, h2c, grpc or grpcs
    #[arg(long, default_value = "http")]
    pub app_protocol: Protocol,
    /// The app's host
    #[arg(long, default_value = "127.0.0.1")]
    pub app_channel_address: String,
    #[arg(long, hide = true)]
    pub app_ssl: bool,
    /// Calls at once across all subscriptions; 0 or less means no such limit
    #[arg(long, default_value_t = -1)]
    pub app_max_concurrency: i64,
    /// Another such limit, for a scale rule's message count. It never raises a lower one
    #[arg(long, value_name = "N")]
    pub max_calls: Option<NonZeroUsize>,

    /// Folders of Components, Subscriptions and Resiliency
    #[arg(long, value_delimiter = ',', value_name = "DIR")]
    pub resources_path: Vec<String>,
    #[arg(long, hide = true)]
    pub components_path: Option<String>,
    /// A component file in the Azure Container Apps form, and its name
    #[arg(long, value_parser = crate::run::paths::named_component, value_name = "NAME=FILE")]
    pub component: Vec<(String, PathBuf)>,
    /// Configuration files
    #[arg(long, value_delimiter = ',', value_name = "FILE")]
    pub config: Vec<String>,
    /// How often resources are read again although no file seems changed [default: 60s]
    #[arg(long, value_parser = go_duration, value_name = "DURATION")]
    pub hot_reload_reconcile_interval: Option<Duration>,
    #[arg(long, hide = true, default_value = "standalone")]
    pub mode: String,
    /// With `subscribe`, the app is not asked for its subscriptions
    #[arg(long, value_delimiter = ',', value_parser = ["config", "subscribe", ""], ignore_case = true, hide_possible_values = true)]
    pub disable_init_endpoints: Vec<String>,

    #[arg(long, default_value_t = 3500)]
    pub dapr_http_port: u16,
    #[arg(long, default_value_t = 50001)]
    pub dapr_grpc_port: u16,
    /// Where the two API ports listen, separated by commas [default: loopback]
    #[arg(long, default_value = "", hide_default_value = true)]
    pub dapr_listen_addresses: String,
    /// A folder for two sockets that replace the API ports
    #[arg(long, default_value = "", hide_default_value = true, value_name = "DIR")]
    pub unix_domain_socket: String,
    /// A port for health and metadata, without a token
    #[arg(long, value_parser = optional_port, default_value = "0")]
    pub dapr_public_port: u16,
    /// [default: all interfaces]
    #[arg(long, default_value = "", hide_default_value = true)]
    pub dapr_public_listen_address: String,
    /// A daprd that serves the other building blocks
    #[arg(long, value_name = "HTTP_ADDRESS,GRPC_ADDRESS")]
    pub forward_to: Option<ForwardTo>,
    /// The largest request, such as 16Mi; 0 means no limit [default: 4Mi]
    #[arg(long, value_parser = quantity, value_name = "SIZE")]
    pub max_body_size: Option<i64>,
    /// The largest URL and headers of a request [default: 64Ki]
    #[arg(long, value_parser = quantity, value_name = "SIZE")]
    pub read_buffer_size: Option<i64>,
    #[arg(long, hide = true)]
    pub dapr_http_max_request_size: Option<i32>,
    #[arg(long, hide = true)]
    pub dapr_http_read_buffer_size: Option<i32>,
    /// Origins that browsers may call from, or *
    #[arg(long, default_value = "", hide_default_value = true)]
    pub allowed_origins: String,

    /// Probe the app, and pause fetching while it is unhealthy
    #[arg(long)]
    pub enable_app_health_check: bool,
    #[arg(long, default_value = "/healthz")]
    pub app_health_check_path: String,
    #[arg(long, default_value_t = 5, value_name = "SECONDS")]
    pub app_health_probe_interval: i32,
    #[arg(long, default_value_t = 500, value_name = "MILLISECONDS")]
    pub app_health_probe_timeout: i32,
    /// Failed probes in a row that make the app unhealthy
    #[arg(long, default_value_t = 3)]
    pub app_health_threshold: i32,

    /// How long a shutdown waits for running calls; 0 or less means until they end
    #[arg(long, default_value_t = -1, value_name = "SECONDS")]
    pub dapr_graceful_shutdown_seconds: i32,
    /// Keep the API up this long after a signal, or until the app is unhealthy
    #[arg(long, value_parser = go_duration, value_name = "DURATION")]
    pub dapr_block_shutdown_duration: Option<Duration>,

    #[command(flatten)]
    pub job: super::JobFlags,

    /// debug, info, warn, error or fatal
    #[arg(long, default_value = "info")]
    pub log_level: LogLevel,
    #[arg(long)]
    pub log_as_json: bool,
    /// Append logs here in place of standard output
    #[arg(long, default_value = "", hide_default_value = true, value_name = "FILE")]
    pub log_file: String,
    /// stdout, stderr and files, separated by commas
    #[arg(long, value_delimiter = ',')]
    pub log_outputs: Vec<LogOutput>,
    /// Log each API call [default: as the Configuration says]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = switch)]
    pub enable_api_logging: Option<bool>,
    #[arg(long, default_value_t = true)]
    pub enable_metrics: bool,
    #[arg(long, default_value_t = 9090)]
    pub metrics_port: u16,
    #[arg(long, default_value = "0.0.0.0")]
    pub metrics_listen_address: String,

    /// Print the version
    #[arg(long)]
    pub version: bool,
    #[arg(long, hide = true)]
    pub build_info: bool,
    /// Wait up to 60 s until the sidecar on --dapr-http-port can publish, then exit
    #[arg(long)]
    pub wait: bool,

    // `pillion run` tells its sidecars these.
    #[arg(long, hide = true)]
    pub embed_all: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub embed_default: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub broker_dir: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub start_dir: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub run_dir: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub held_while: Option<PathBuf>,

    /// daprd ignores them too, such as the `false` of `--enable-metrics false`.
    #[arg(hide = true)]
    pub stray_words: Vec<OsString>,
    #[arg(skip)]
    pub unsupported: Vec<&'static str>,
}

impl Flags {
    /// Exits with 2 on a mistake. `arguments` starts with the program's name.
    pub fn read(arguments: impl Iterator<Item = OsString>) -> Self {
        let hidden = |name: &&'static str| Arg::new(name).long(name).hide(true);
        let command = Self::command()
            .args(IGNORED.iter().chain(UNSUPPORTED).map(hidden))
            .args(IGNORED_SWITCHES.iter().map(|name| hidden(name).action(ArgAction::SetTrue)))
            .mut_args(|arg| match arg.get_action() {
                // As in Go: `--name` or `--name=false`, and the next word is never the value.
                ArgAction::SetTrue => {
                    let off = arg.get_default_values().is_empty().then_some("false");
                    let arg =
                        arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true");
                    off.into_iter()
                        .fold(arg, Arg::default_value)
                        .value_parser(switch)
                        .value_name("BOOL")
                        .required(false)
                }
                _ => arg,
            });
        let arguments: Vec<_> = arguments.map(|word| with_two_dashes(word, &command)).collect();
        let matches = command.get_matches_from(arguments);
        let flags = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        Self { unsupported: UNSUPPORTED.iter().copied().filter(|name| matches.contains_id(name)).collect(), ..flags }
    }
}

fn with_two_dashes(word: OsString, command: &clap::Command) -> OsString {
    let name = word.to_str().and_then(|word| word.strip_prefix('-')?.split('=').next());
    let is_flag =
        name.is_some_and(|name| name == "help" || command.get_arguments().any(|arg| arg.get_long() == Some(name)));
    if is_flag { ["-".as_ref(), word.as_os_str()].into_iter().collect() } else { word }
}

fn switch(text: &str) -> Result<bool, &'static str> {
    pillion_core::parse_flag(text).ok_or("use true or false")
}

fn optional_port(text: &str) -> Result<u16, &'static str> {
    if matches!(text, "" | "-1") { Ok(0) } else { text.parse().map_err(|_| "use a port from 1 to 65535") }
}

pub fn go_duration(text: &str) -> Result<Duration, &'static str> {
    pillion_core::duration::parse(text).ok_or("use a duration with a unit, such as 30s or 5m")
}

/// A Kubernetes quantity of bytes. Below 0 means the default.
fn quantity(text: &str) -> Result<i64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| known.eq_ignore_ascii_case(prefix) && unit != "m" && unit != "i");
    let bytes = number.parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
    bytes.map(|bytes| bytes.ceil() as i64).ok_or("use a size such as 4Mi, 512Ki or 1000000")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Flags {
        Flags::read(["daprd"].into_iter().chain(line.split(' ')).map(OsString::from))
    }

    #[test]
    fn reads_every_spelling_that_go_does() {
        let flags = read(
            "-app-id a --app-id=b -app-port=0 --app-max-concurrency -1 --profile-port -1 --enable-mtls --max-body-size -1 \
             --enable-metrics=false --log-as-json stray -resources-path x,y --resources-path z --app-protocol GRPC \
             --placement-host-address a --placement-host-address b --log-file-max-size 5",
        );
        assert_eq!((&*flags.app_id, flags.app_port, flags.app_protocol), ("b", 0, Protocol::Grpc));
        assert_eq!((flags.enable_metrics, flags.log_as_json, flags.app_ssl), (false, true, false));
        assert_eq!(flags.resources_path, ["x", "y", "z"]);
        assert_eq!((flags.max_body_size, flags.unsupported), (Some(-1), vec!["log-file-max-size"]));
        assert!(read("--app-id a").enable_metrics);
    }

    #[test]
    fn sizes_are_kubernetes_quantities() {
        let sizes = ["4Mi", "4M", "1.5Ki", "100", "0"].map(|text| quantity(text).unwrap());
        assert_eq!(sizes, [4 << 20, 4_000_000, 1536, 100, 0]);
        assert!(["4MB", "Mi", "4m", ""].iter().all(|text| quantity(text).is_err()));
    }
}
