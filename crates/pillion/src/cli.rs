//! The subcommands. The sidecar is not one of them: it is started by daprd's flags alone.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{CheckArgs, DeadCommand, ProvisionArgs, StatusArgs};
use crate::run::RunArgs;

const USAGE: &str = "pillion <COMMAND>
       pillion --app-id ID [FLAGS]...";
const SIDECAR: &str = "The sidecar:
  pillion --app-id ID ...    Serve one app, with daprd's flags
  pillion --app-id x --help  List those flags";

#[derive(Parser)]
#[command(name = "pillion", about, override_usage = USAGE, after_help = SIDECAR)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run apps with their sidecars, as `dapr run` does
    Run(Box<RunArgs>),
    /// Report every problem in the files, and which promises hold for each subscription
    Check(CheckArgs),
    /// Create subscriptions at their brokers, so that messages wait for the first replica
    Provision(ProvisionArgs),
    /// Show each subscription's backlog and dead letters
    Status(StatusArgs),
    /// List or replay dead letters
    #[command(subcommand)]
    Dead(DeadCommand),
}

impl Cli {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Run(args) => args.execute().await,
            Command::Check(args) => args.execute().await,
            Command::Provision(args) => args.execute().await,
            Command::Status(args) => args.execute().await,
            Command::Dead(command) => command.execute().await,
        }
    }
}
