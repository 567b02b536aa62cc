//! `pillion run`: apps with their sidecars, started and stopped in the order that loses nothing.
//!
//! `args` makes a [`Plan`]. The `supervisor` runs one `replica` of each app: the app, its sidecar and
//! perhaps a daprd, each a `process` in a group of its own, with the command line that `launch` makes.

mod args;
pub mod health;
mod launch;
mod output;
pub mod paths;
mod ports;
mod process;
mod replica;
pub mod signals;
mod supervisor;
mod watchdog;

use std::path::PathBuf;
use std::process::ExitCode;

use pillion_config::RunApp;

pub use args::RunArgs;

/// What to run, from a run file or from flags.
struct Plan {
    apps: Vec<RunApp>,
    /// Without a run file, logs go to the console alone.
    from_file: bool,
    embedded: bool,
    /// `--component NAME=FILE`.
    components: Vec<(String, PathBuf)>,
    daprd: Option<PathBuf>,
    log_as_json: bool,
    job: crate::sidecar::JobFlags,
}

impl RunArgs {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        if let Some(scratch) = &self.watchdog {
            watchdog::keep_watch(scratch);
            return Ok(ExitCode::SUCCESS);
        }
        supervisor::run(self.into_plan()?).await.map(ExitCode::from)
    }
}
