//! The whole run: every sidecar first, then the apps, until all have ended.

use std::cell::RefCell;
use std::fs::{self, File, Permissions};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use pillion_config::RunApp;
use pillion_console::{Console, Settings};
use pillion_ops::{Fleet, RunFolder, RunRecord, RunningApp, Runs, Tracked};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::output::Notes;
use super::replica::Replica;
use super::signals::Shutdown;
use super::watchdog::Watchdog;
use super::{Plan, markers, ports, scaling};
use crate::drivers;

/// As a shell reports a command that Ctrl-C cut short.
const INTERRUPTED: u8 = 130;

/// What all replicas share.
pub struct Run {
    pub plan: Plan,
    pub pillion: PathBuf,
    pub notes: Notes,
    pub shutdown: Shutdown,
    pub watchdog: Watchdog,
    pub started: Timestamp,
    record: RefCell<RunRecord>,
    _alive: File,
    scratch: TempDir,
}

/// Returns the exit code.
pub async fn run(plan: Plan) -> Result<u8> {
    let run = Run::prepare(plan)?;
    let code = run.supervise().await;
    run.finish().await;
    code
}

impl Run {
    pub fn prepare(plan: Plan) -> Result<Self> {
        let shutdown = Shutdown::on_signals().context("cannot listen for signals")?;
        let pillion = std::env::current_exe().context("cannot find the pillion binary")?;
        // Private, since a daprd's resources may hold secrets.
        let scratch = tempfile::Builder::new()
            .prefix(RunFolder::PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary folder; check TMPDIR")?;
        let _alive = RunFolder(scratch.path().into()).claim().context("cannot write to the temporary folder")?;
        let watchdog = Watchdog::start(&pillion, scratch.path()).context("cannot start the watchdog")?;
        let running = |app: &RunApp| RunningApp {
            app_id: app.app_id.clone(),
            scale: app.scale.map(|scale| (scale.min_replicas, scale.max_replicas)),
            ..RunningApp::default()
        };
        let record = RefCell::new(RunRecord {
            working_dir: std::env::current_dir().unwrap_or_default(),
            project_dir: plan.apps[0].broker_dir.clone(),
            file_flags: plan.file_flags(),
            apps: plan.apps.iter().map(running).collect(),
        });
        let (notes, started) = (Notes::start()?, Timestamp::now());
        let run = Self { plan, pillion, notes, shutdown, watchdog, started, record, _alive, scratch };
        fs::create_dir(run.start_dir()).context("cannot write to the temporary folder")?;
        Ok(run)
    }

    pub async fn finish(self) {
        let Self { notes, shutdown, watchdog, .. } = self;
        watchdog.dismiss().await;
        shutdown.unless_hurried(notes.flush()).await;
    }

    /// A scaled app's first replica takes nothing until its subscriptions are known, and so whether it is needed.
    pub fn first_replicas(&self) -> Result<Vec<Replica<'_>>> {
        let specs = self.plan.apps.iter().zip(ports::choose(&self.plan.apps, self.plan.daprd.is_some())?);
        let is_held = |spec: &RunApp| spec.scale.is_some() || self.plan.is_introduction;
        Ok(specs.map(|(spec, ports)| Replica::new(self, spec.clone(), 1, ports, is_held(spec))).collect())
    }

    async fn supervise(&self) -> Result<u8> {
        let console = self.bind_console().await?;
        let mut replicas = self.first_replicas()?;
        let started = self.shutdown.requested.run_until_cancelled(self.start(&mut replicas)).await;
        if let Some(Err(error)) = &started {
            self.notes.say(format_args!("error: {error:#}"));
        }
        let Some(Ok(())) = started else {
            join_all(replicas.into_iter().map(Replica::stop)).await;
            return Ok(started.is_some().into());
        };
        let announce_stop = async {
            self.shutdown.requested.cancelled().await;
            self.notes.say("stopping: each sidecar drains, and then its app is stopped");
        };
        // It stays through the drain, when there is most reason to look at the running calls.
        let serve_console = async {
            let Some(console) = console else { return };
            self.notes.say(format_args!("console on {}", console.url()));
            console.serve(&CancellationToken::new()).await;
        };
        let meanwhile = async {
            tokio::join!(announce_stop, serve_console);
            std::future::pending().await
        };
        let codes: Vec<u8> = tokio::select! {
            biased;
            never = meanwhile => never,
            codes = join_all(self.plan.apps.iter().zip(replicas).map(|(spec, first)| self.supervise_app(spec, first))) => codes,
        };
        let interrupted = self.shutdown.hurried.is_cancelled().then_some(INTERRUPTED);
        Ok(codes.into_iter().find(|code| *code != 0).or(interrupted).unwrap_or(0))
    }

    async fn supervise_app<'a>(&'a self, spec: &'a RunApp, first: Replica<'a>) -> u8 {
        match spec.scale {
            Some(scale) => scaling::supervise(self, spec, scale, first).await,
            None => first.supervise().await,
        }
    }

    /// No app starts before every sidecar can keep what is published for its own.
    pub async fn start(&self, replicas: &mut [Replica<'_>]) -> Result<()> {
        for app in &self.plan.apps {
            File::create(self.start_marker(app)).with_context(|| format!("cannot make a file for {}", app.app_id))?;
        }
        replicas.iter_mut().try_for_each(Replica::start_sidecar)?;
        try_join_all(replicas.iter_mut().map(Replica::ready)).await?;
        replicas.iter_mut().try_for_each(Replica::start_app)
    }

    async fn bind_console(&self) -> Result<Option<Console>> {
        let Some(port) = self.plan.console_port else { return Ok(None) };
        let files = Tracked::new(self.plan.inputs(), None, drivers::loader);
        let settings =
            Settings { files, fleet: Fleet { named: Vec::new(), runs: Runs::Only(self.folder()) }, read_only: false };
        Ok(Some(Console::bind((Ipv4Addr::LOCALHOST, port).into(), settings).await?))
    }

    /// Changes what commands can learn of an app.
    pub fn record(&self, app_id: &str, change: impl FnOnce(&mut RunningApp)) {
        let mut record = self.record.borrow_mut();
        let app = record.apps.iter_mut().find(|app| app.app_id == app_id).expect("every app is in the record");
        let before = app.clone();
        change(app);
        if *app != before
            && !self.plan.is_introduction
            && let Err(error) = self.folder().write(&record)
        {
            self.notes.say(format_args!("warning: commands may not find this run's sidecars: {error}"));
        }
    }

    pub fn folder(&self) -> RunFolder {
        RunFolder(self.scratch.path().into())
    }

    pub fn start_dir(&self) -> PathBuf {
        self.scratch.path().join("start")
    }

    pub fn start_marker(&self, app: &RunApp) -> PathBuf {
        markers::starting(&self.start_dir(), &app.app_id, app.app_port.is_some())
    }
}
