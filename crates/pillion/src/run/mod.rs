//! `pillion run`: apps with their sidecars, started and stopped in the order that loses nothing.
//!
//! `args` makes a [`Plan`]. The `supervisor` runs one `replica` of each app, or as many as `scaling` finds work for:
//! the app, its sidecar and perhaps a daprd, each a `process` in a group of its own, with the command line that
//! `launch` makes.

mod args;
pub mod health;
mod init;
mod introduce;
mod launch;
pub mod markers;
mod output;
pub mod paths;
mod ports;
mod process;
mod replica;
mod scaling;
pub mod signals;
mod supervisor;
mod watchdog;

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use pillion_config::RunApp;
use pillion_ops::Inputs;

pub use args::RunArgs;
pub use introduce::introduce;

/// What to run, from a run file or from flags.
#[derive(Default)]
struct Plan {
    apps: Vec<RunApp>,
    /// Without a run file, logs go to the console alone.
    run_file: Option<PathBuf>,
    embedded: bool,
    /// `--component NAME=FILE`.
    components: Vec<(String, PathBuf)>,
    daprd: Option<PathBuf>,
    log_as_json: bool,
    job: crate::sidecar::JobFlags,
    max_calls: Option<NonZeroU32>,
    console_port: Option<u16>,
    /// The apps are only asked for their subscriptions, and standard output is for the answer.
    is_introduction: bool,
}

impl Plan {
    fn inputs(&self) -> Inputs {
        Inputs::of_apps(self.apps.clone(), &self.components, self.embedded)
    }

    /// What a command would be given to read the same files.
    fn file_flags(&self) -> Vec<OsString> {
        let flag = |name: &str, path: &PathBuf| [name.into(), std::path::absolute(path).unwrap_or_default().into()];
        let mut flags: Vec<OsString> = match &self.run_file {
            Some(path) if path == "-" => return Vec::new(),
            Some(path) => flag("--run-file", path).into(),
            None => self.apps[0].resource_paths.iter().flat_map(|path| flag("--resources-path", path)).collect(),
        };
        flags
            .extend(self.components.iter().map(|(name, file)| format!("--component={name}={}", file.display()).into()));
        flags.extend(self.embedded.then(|| "--embedded".into()));
        flags
    }
}

impl RunArgs {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        if let Some(scratch) = &self.watchdog {
            watchdog::keep_watch(scratch);
            return Ok(ExitCode::SUCCESS);
        }
        if init::is_first_process() {
            return init::run_as_child().await.map(ExitCode::from);
        }
        supervisor::run(self.into_plan()?).await.map(ExitCode::from)
    }
}
