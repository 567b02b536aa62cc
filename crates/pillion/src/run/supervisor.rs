//! The whole run: every sidecar first, then the apps, until all have ended.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use pillion_config::RunApp;
use tempfile::TempDir;

use super::output::Notes;
use super::ports::Ports;
use super::replica::Replica;
use super::signals::Shutdown;
use super::watchdog::Watchdog;
use super::{Plan, ports};

pub const SCRATCH_PREFIX: &str = "pillion-run-";
/// As a shell reports a command that Ctrl-C cut short.
const INTERRUPTED: u8 = 130;

/// What all replicas share.
pub struct Run {
    pub plan: Plan,
    pub pillion: PathBuf,
    pub notes: Notes,
    pub shutdown: Shutdown,
    pub watchdog: Watchdog,
    scratch: TempDir,
}

/// Returns the exit code.
pub async fn run(plan: Plan) -> Result<u8> {
    let ports = ports::choose(&plan.apps, plan.daprd.is_some())?;
    let run = Run::prepare(plan)?;
    let code = run.supervise(ports).await;
    let Run { notes, shutdown, watchdog, .. } = run;
    watchdog.dismiss().await;
    shutdown.unless_hurried(notes.flush()).await;
    Ok(code)
}

impl Run {
    fn prepare(plan: Plan) -> Result<Self> {
        let shutdown = Shutdown::on_signals().context("cannot listen for signals")?;
        let pillion = std::env::current_exe().context("cannot find the pillion binary")?;
        // Private, since a daprd's resources may hold secrets.
        let scratch = tempfile::Builder::new()
            .prefix(SCRATCH_PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary folder; check TMPDIR")?;
        let watchdog = Watchdog::start(&pillion, scratch.path()).context("cannot start the watchdog")?;
        Ok(Self { plan, pillion, notes: Notes::start()?, shutdown, watchdog, scratch })
    }

    async fn supervise(&self, ports: Vec<Ports>) -> u8 {
        let specs = self.plan.apps.iter().zip(ports);
        let mut replicas: Vec<_> = specs.map(|(spec, ports)| Replica::new(self, spec, ports)).collect();
        let started = self.shutdown.requested.run_until_cancelled(self.start(&mut replicas)).await;
        if let Some(Err(error)) = &started {
            self.notes.say(format_args!("error: {error:#}"));
        }
        let Some(Ok(())) = started else {
            join_all(replicas.into_iter().map(Replica::stop)).await;
            return started.is_some().into();
        };
        let announce_stop = async {
            self.shutdown.requested.cancelled().await;
            self.notes.say("stopping: each sidecar drains, and then its app is stopped");
            std::future::pending().await
        };
        let codes: Vec<u8> = tokio::select! {
            biased;
            never = announce_stop => never,
            codes = join_all(replicas.into_iter().map(Replica::supervise)) => codes,
        };
        let interrupted = self.shutdown.hurried.is_cancelled().then_some(INTERRUPTED);
        codes.into_iter().find(|code| *code != 0).or(interrupted).unwrap_or(0)
    }

    /// No app starts before every sidecar can keep what is published for its own.
    async fn start(&self, replicas: &mut [Replica<'_>]) -> Result<()> {
        fs::create_dir(self.start_dir()).context("cannot write to the temporary folder")?;
        for app in &self.plan.apps {
            File::create(self.start_marker(app)).with_context(|| format!("cannot make a file for {}", app.app_id))?;
        }
        replicas.iter_mut().try_for_each(Replica::start_sidecar)?;
        try_join_all(replicas.iter_mut().map(Replica::ready)).await?;
        replicas.iter_mut().try_for_each(Replica::start_app)
    }

    pub fn start_dir(&self) -> PathBuf {
        self.scratch.path().join("start")
    }

    /// The app's sidecar removes this file once it knows its subscriptions. Until then the others hold
    /// their publishes, unless the app has no port to be asked on.
    pub fn start_marker(&self, app: &RunApp) -> PathBuf {
        let state = if app.app_port.is_some() { "pending" } else { "portless" };
        self.start_dir().join(format!("{}.{state}", app.app_id))
    }

    pub fn daprd_dir(&self, app: &RunApp) -> PathBuf {
        self.scratch.path().join(format!("daprd-{}", app.app_id))
    }
}
