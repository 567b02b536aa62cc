//! `pillion manifest`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser as Name;
use clap::{Args, Subcommand, ValueEnum, value_parser};
use pillion_config::{Blueprint, Pod, RunApp, Scale, Severity, Workloads, printable};
use pillion_core::duration;
use pillion_scale::{Apps, Cluster, ContainerApp, Deployment, Existing, Ingress};

use super::files::FileArgs;
use super::print::{self, Page};
use crate::drivers;

#[derive(Subcommand)]
pub enum ManifestCommand {
    /// A Deployment or a ScaledJob with its sidecar, its resources and a KEDA scaler
    #[command(after_help = "Examples:
  pillion manifest kubernetes --resources-path components --app-id worker --app-port 8000 | kubectl apply -f -
  pillion manifest kubernetes --resources-path exported --app-id worker --patch deployment.yaml")]
    Kubernetes {
        /// [default: that of the components, or default]
        #[arg(short = 'n', long, value_name = "NAME", value_parser = Name::new())]
        namespace: Option<String>,
        /// The image that Pillion's Dockerfile builds [default: a placeholder]
        #[arg(long, value_name = "IMAGE", value_parser = Name::new())]
        pillion_image: Option<String>,
        /// For the app's pods and the scaler's
        #[arg(long, value_name = "NAME", value_parser = Name::new())]
        service_account: Option<String>,
        /// Change a Deployment that is on Dapr's injector; with its YAML, its annotations are carried over
        #[arg(long, value_name = "FILE", conflicts_with_all = ["job", "image"])]
        patch: Option<Option<PathBuf>>,
        /// The app's container in that Deployment [default: its only one, or its name]
        #[arg(long, value_name = "NAME", requires = "patch")]
        container: Option<String>,
        #[command(flatten)]
        app: AppArgs,
    },
    /// An Azure container app or event-driven job, with its broker's own scale rules
    #[command(after_help = "Example:
  pillion manifest containerapp --component jobs=pubsub.yaml --resources-path subscriptions \\
      --app-id worker --app-port 8000 -- python app.py")]
    Containerapp {
        #[arg(long, default_value = "bicep")]
        format: Format,
        /// The app takes requests, which also wake it
        #[arg(long, conflicts_with = "job")]
        ingress: Option<Reach>,
        #[command(flatten)]
        app: AppArgs,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Bicep,
    Yaml,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Reach {
    Internal,
    External,
}

#[derive(Args)]
#[command(next_help_heading = "The app (defaults come from the run file, if there is one)")]
pub struct AppArgs {
    /// The app's image [default: a placeholder]
    #[arg(long, value_name = "IMAGE", value_parser = Name::new())]
    image: Option<String>,
    /// The name on the platform [default: the app id]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// The port that the app listens on [default: 8080 for a subscriber]
    #[arg(short = 'p', long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    app_port: Option<u16>,
    /// [default: http]
    #[arg(short = 'P', long, value_name = "PROTOCOL", value_parser = ["http", "https", "h2c", "grpc", "grpcs"])]
    app_protocol: Option<String>,
    /// Run a job for each --message-count messages, in place of lasting replicas
    #[arg(long)]
    job: bool,
    /// [default: 0]
    #[arg(long, value_name = "N")]
    min_replicas: Option<u32>,
    /// [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    max_replicas: Option<u32>,
    /// The messages for each replica, and its most calls at once [default: 5, or 1 for a job]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    message_count: Option<u32>,
    /// How long the last replica stays without work [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    cooldown_period: Option<Duration>,
    /// One more word for the sidecar's command line, such as --sidecar-arg=--log-as-json
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    sidecar_arg: Vec<String>,
    /// The app's command, after --
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    files: FileArgs,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    duration::parse_or_count(text, Duration::from_secs(1)).ok_or("write seconds, or a duration such as 5m")
}

impl ManifestCommand {
    pub fn execute(self) -> Result<ExitCode> {
        let manifest = match self {
            Self::Kubernetes { namespace, pillion_image, service_account, patch, container, app } => {
                let pod = patch.clone().flatten().map(|file| deployment_in(file, &app)).transpose()?;
                let (deployment, blueprint) = app.read(false)?;
                let patch = patch.map(|_| Existing { container, pod });
                Cluster { namespace, pillion_image, service_account, patch }.manifest(deployment, blueprint)
            }
            Self::Containerapp { format, ingress, app } => {
                let (deployment, blueprint) = app.read(true)?;
                let ingress =
                    ingress.map(|it| if it == Reach::External { Ingress::External } else { Ingress::Internal });
                ContainerApp { is_bicep: format == Format::Bicep, ingress }.manifest(deployment, blueprint)
            }
        };
        let manifest = manifest.map_err(|error| anyhow!(printable(&error.to_string())))?;
        manifest.notes.iter().for_each(|note| print::remark(format_args!("note: {note}")));
        Page::escaped(manifest.text).print().map(|()| ExitCode::SUCCESS)
    }
}

fn deployment_in(file: PathBuf, app: &AppArgs) -> Result<Pod> {
    let Workloads { pods, diagnostics, .. } = Workloads::read(&[file], &[]);
    diagnostics.iter().for_each(print::diagnostic);
    ensure!(diagnostics.iter().all(|found| found.severity < Severity::Error), "the Deployment's file cannot be used");
    let is_meant = |pod: &Pod| pod.app_id.as_deref().or(Some(&pod.owner)) == app.files.app_id();
    pods.into_iter().find(is_meant).context("no Deployment in that file has this app's dapr.io/app-id; check --app-id")
}

impl AppArgs {
    /// A run file's command is for this machine, so it is used only where a command is `needed`.
    fn read(self, needs_command: bool) -> Result<(Deployment, Blueprint)> {
        let apps = Apps::new(&self.files.usable_inputs()?, drivers::loader);
        let app_id = self.files.app_id().context("name the app with --app-id")?.to_owned();
        let blueprint = apps.blueprint(&app_id).map_err(|cause| anyhow!(printable(&cause)))?;
        blueprint.resources.diagnostics.iter().for_each(print::diagnostic);
        ensure!(blueprint.resources.severity() < Some(Severity::Error), "nothing is written, as the files have errors");

        let listed = apps.in_run_file(&app_id);
        let mut run = listed.cloned().unwrap_or_default();
        if !run.env.is_empty() {
            print::remark("note: The run file's env is not carried over, as it may hold secrets.");
        }
        run.app_protocol = self.app_protocol.or(run.app_protocol);
        let usual = if self.job { Scale { message_count: 1, ..Scale::default() } } else { Scale::default() };
        let scale = run.scale.unwrap_or(usual);
        let app_port = self.app_port.or(run.app_port);
        let deployment = Deployment {
            app_id,
            name: self.name,
            image: self.image,
            app_port,
            listens: listed.map(|_| app_port.is_some()),
            scale: Scale {
                min_replicas: self.min_replicas.unwrap_or(scale.min_replicas),
                max_replicas: self.max_replicas.unwrap_or(scale.max_replicas),
                message_count: self.message_count.unwrap_or(scale.message_count),
                cooldown_period: self.cooldown_period.unwrap_or(scale.cooldown_period),
            },
            is_job: self.job,
            sidecar_args: [flags_of(&run), self.sidecar_arg].concat(),
            command: if self.command.is_empty() && needs_command { run.command } else { self.command },
        };
        Ok((deployment, blueprint))
    }
}

/// The run file's settings that hold wherever the app runs.
fn flags_of(app: &RunApp) -> Vec<String> {
    let number = |value: Option<u32>| value.map(|value| value.to_string());
    let switch = |is_on: bool| is_on.then(|| "true".to_owned());
    let settings = [
        ("app-protocol", app.app_protocol.clone()),
        ("app-ssl", switch(app.app_ssl)),
        ("app-max-concurrency", number(app.app_max_concurrency)),
        ("max-body-size", app.max_body_size.clone()),
        ("read-buffer-size", app.read_buffer_size.clone()),
        ("enable-app-health-check", switch(app.enable_app_health_check)),
        ("app-health-check-path", app.app_health_check_path.clone()),
        ("app-health-probe-interval", number(app.app_health_probe_interval)),
        ("app-health-probe-timeout", number(app.app_health_probe_timeout)),
        ("app-health-threshold", number(app.app_health_threshold)),
    ];
    settings.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))).collect()
}
