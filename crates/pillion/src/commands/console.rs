//! `pillion console`.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use pillion_console::{Console, Settings};

use super::files::FileArgs;
use super::print;
use super::targets::{SidecarArgs, tracked};
use crate::run::signals::Shutdown;

#[derive(Args)]
#[command(after_help = "If PILLION_CONSOLE_TOKEN or else DAPR_API_TOKEN is set, the page asks for it.
Any address but loopback needs one of them.

Examples:
  pillion console -f dapr.yaml
  pillion console --resources-path components --sidecar http://127.0.0.1:3500 --read-only")]
pub struct ConsoleArgs {
    /// The address and port to listen on; port 0 means a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3600")]
    listen: SocketAddr,
    /// Show everything, and refuse to publish, replay, pause or cancel
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    sidecars: SidecarArgs,
}

impl ConsoleArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let (files, fleet) = (tracked(&self.files)?, self.sidecars.or(self.files.runs()));
        let console = Console::bind(self.listen, Settings { files, fleet, read_only: self.read_only }).await?;
        let shutdown = Shutdown::on_signals().context("cannot listen for signals")?;
        print::remark(format_args!("console on {}; Ctrl-C stops it", console.url()));
        shutdown.hurried.run_until_cancelled(console.serve(&shutdown.requested)).await;
        Ok(ExitCode::SUCCESS)
    }
}
