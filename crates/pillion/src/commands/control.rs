//! `pillion pause`, `resume`, `cancel` and `drain`, which act on running sidecars.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::NonEmptyStringValueParser as Name;
use futures_util::future::try_join_all;
use pillion_activity::Scope;
use pillion_ops::{Done, Fleet, Sidecar};
use serde::Serialize;

use super::exit_code;
use super::files::runs_of;
use super::print::{self, Page};
use super::targets::SidecarArgs;

#[derive(Args)]
struct FleetArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only the sidecars under `pillion run` of this run file [default: of any run in this folder]
    #[arg(short = 'f', long, value_name = "FILE", conflicts_with = "named", help_heading = "Sidecars")]
    run_file: Option<PathBuf>,
    #[command(flatten)]
    sidecars: SidecarArgs,
}

impl FleetArgs {
    fn fleet(&self) -> Fleet {
        self.sidecars.or(runs_of(self.run_file.as_deref()))
    }

    fn report<T: Serialize>(&self, outcome: &Done<T>, describe: impl Fn(&T) -> String) -> Result<ExitCode> {
        let mut page = Page::default();
        outcome.done.iter().for_each(|done| page.line(describe(done)));
        if self.json {
            print::json(outcome)?
        } else {
            page.print()?
        }
        outcome.errors.iter().for_each(|error| print::remark(format_args!("error: {error}")));
        Ok(exit_code(outcome.errors.is_empty()))
    }
}

#[derive(Args)]
#[command(after_help = "A pause lasts until it is resumed, or the sidecar or the run ends. Running calls go on.

Examples:
  pillion pause --topic requested
  pillion resume --sidecar http://127.0.0.1:3500")]
pub struct PauseArgs {
    /// Only this app's subscriptions
    #[arg(short = 'a', long, value_name = "ID", value_parser = Name::new())]
    app_id: Option<String>,
    /// Only those on this pub/sub component
    #[arg(long, value_name = "NAME", value_parser = Name::new())]
    pubsub: Option<String>,
    /// Only those to this topic
    #[arg(long, value_name = "TOPIC", value_parser = Name::new())]
    topic: Option<String>,
    #[command(flatten)]
    fleet: FleetArgs,
}

impl PauseArgs {
    pub async fn execute(self, paused: bool) -> Result<ExitCode> {
        let Self { app_id, pubsub, topic, fleet } = self;
        let outcome = fleet.fleet().set_paused(Scope { app_id, pubsub, topic }, paused).await;
        fleet.report(&outcome, |name| format!("{} {name}", if paused { "Paused" } else { "Resumed" }))
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  pillion cancel 5f0c2a9e6a3b
  pillion cancel 5f0c2a9e6a3b --sidecar http://127.0.0.1:3500")]
pub struct CancelArgs {
    /// The call's id, as `pillion status` shows it, or its event's
    id: String,
    #[command(flatten)]
    fleet: FleetArgs,
}

impl CancelArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let outcome = self.fleet.fleet().cancel(&self.id).await;
        self.fleet.report(&outcome, |call| {
            format!("Cancelled call {}. Its message is parked, and the app may still be at work on it", call.id)
        })
    }
}

#[derive(Args)]
#[command(after_help = "The sidecar takes no message again, and serves publishes until it is stopped.

Example, as a container's preStop hook:
  pillion drain")]
pub struct DrainArgs {
    /// The sidecar's HTTP API; repeat it for more [default: the port in DAPR_HTTP_PORT, or 3500]
    #[arg(long, value_name = "URL")]
    sidecar: Vec<Sidecar>,
}

impl DrainArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let sidecars = if self.sidecar.is_empty() { vec![Sidecar::beside()] } else { self.sidecar };
        let drain = async |sidecar: &Sidecar| {
            sidecar.drain().await.with_context(|| format!("cannot drain the sidecar at {sidecar}"))
        };
        try_join_all(sidecars.iter().map(drain)).await?;
        Ok(ExitCode::SUCCESS)
    }
}
