//! The command line: a subcommand, or daprd's flags for the sidecar.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "pillion", about)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run apps with their sidecars, as `dapr run` does
    Run(Box<crate::run::RunArgs>),
}

impl Cli {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        match self.command {
            None => Ok(ExitCode::SUCCESS),
            Some(Command::Run(args)) => args.execute().await,
        }
    }
}
