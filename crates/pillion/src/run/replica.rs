//! One running copy of an app: the app, its sidecar and perhaps a daprd, from start to stop.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use pillion_config::RunApp;
use pillion_ops::Sidecar;
use tokio::time::{sleep, timeout};

use super::markers::Marker;
use super::output::{Log, Role};
use super::ports::Ports;
use super::process::{Exit, Process};
use super::signals::Shutdown;
use super::supervisor::Run;
use super::{health, launch};

const READY_WITHIN: Duration = Duration::from_secs(60);
/// An app that has shut its sidecar down is usually about to exit, with a code that matters.
const FOLLOW_SIDECAR_WITHIN: Duration = Duration::from_secs(2);
const FIRST_REMINDER: Duration = Duration::from_millis(300);
const REMIND_EVERY: Duration = Duration::from_secs(30);

pub struct Replica<'a> {
    run: &'a Run,
    /// With this replica's own ports.
    pub spec: RunApp,
    /// From 1.
    pub number: usize,
    hold: Option<Marker>,
    label: String,
    ports: Ports,
    /// In the order in which they stop: most apps die at once on SIGTERM, so the sidecar drains first.
    processes: Vec<Process>,
}

impl<'a> Replica<'a> {
    pub fn new(run: &'a Run, spec: RunApp, number: usize, ports: Ports, is_held: bool) -> Self {
        let label = if spec.scale.is_some() { format!("{}.{number}", spec.app_id) } else { spec.app_id.clone() };
        let hold = is_held.then(|| Marker::place(run.start_dir().join(format!("{label}.held"))));
        Self { run, spec, number, hold, label, ports, processes: Vec::new() }
    }

    /// The sidecar takes no message while this file exists.
    pub fn held_while(&self) -> Option<&Path> {
        self.hold.as_ref().map(|marker| &*marker.0)
    }

    pub fn sidecar(&self) -> Sidecar {
        health::endpoints(&self.spec, self.ports.sidecar.http).remove(0)
    }

    pub fn start_sidecar(&mut self) -> Result<()> {
        let Self { run, ports, .. } = *self;
        run.record(&self.spec.app_id, |app| app.sidecars.push(self.sidecar()));
        self.spawn(Role::Sidecar, launch::sidecar(run, &self.spec, ports, self.held_while()))?;
        if let (Some(program), Some(ports)) = (&run.plan.daprd, ports.daprd) {
            let folder = run.folder().0.join(format!("daprd-{}", self.label));
            self.spawn(Role::Daprd, launch::daprd(program, &run.plan, &self.spec, ports, &folder)?)?;
        }
        Ok(())
    }

    /// Waits until the app could publish in its first line.
    pub async fn ready(&mut self) -> Result<()> {
        let sidecar = (Role::Sidecar, health::endpoints(&self.spec, self.ports.sidecar.http));
        let daprd = self.ports.daprd.map(|ports| (Role::Daprd, vec![Sidecar::loopback(ports.server.http)]));
        for (role, endpoints) in [sidecar].into_iter().chain(daprd) {
            tokio::select! {
                biased;
                (role, exit) = self.first_exit() => bail!("{}", self.obituary(role, exit).await),
                answer = timeout(READY_WITHIN, health::ready(&endpoints)) => if answer.is_err() {
                    let limit = READY_WITHIN.as_secs();
                    bail!("{} was not ready after {limit} s{}", self.name(role), self.log_hint(role));
                },
            }
        }
        Ok(())
    }

    pub fn start_app(&mut self) -> Result<()> {
        let ports = self.ports.sidecar;
        let place = match &self.spec.unix_domain_socket {
            Some(folder) => format!("sockets in {folder:?}"),
            None => format!("HTTP port {}, gRPC port {}", ports.http, ports.grpc),
        };
        self.run.notes.say(format_args!("{}: sidecar on {place}, metrics port {}", self.label, ports.metrics));
        launch::app(&self.spec, ports).map_or(Ok(()), |command| self.spawn(Role::App, command))
    }

    /// Runs until one of its processes exits or the run ends, stops the rest, and returns an exit code.
    pub async fn supervise(mut self) -> u8 {
        let run = self.run;
        let code = match run.shutdown.requested.run_until_cancelled(self.first_exit()).await {
            Some((role, exit)) => self.after_exit(role, exit).await,
            None => 0,
        };
        let stopped_well = self.stop().await;
        if code == 0 && !stopped_well { 1 } else { code }
    }

    /// Starts what has not started, and returns when the start fails or a process exits.
    pub async fn live(&mut self) {
        if self.processes.is_empty()
            && let Err(error) = self.start().await
        {
            return self.run.notes.say(format_args!("error: {error:#}"));
        }
        let (role, exit) = self.first_exit().await;
        self.after_exit(role, exit).await;
    }

    async fn start(&mut self) -> Result<()> {
        self.start_sidecar()?;
        self.ready().await?;
        self.start_app()
    }

    /// Waits until one of its processes exits, and tells of that.
    pub async fn ending(&mut self) -> String {
        let (role, exit) = self.first_exit().await;
        self.obituary(role, exit).await
    }

    async fn after_exit(&mut self, mut role: Role, mut exit: Exit) -> u8 {
        if role == Role::Sidecar
            && exit.0.success()
            && let Some(app) = self.processes.iter_mut().find(|process| process.role == Role::App)
            && let Ok(app_exit) = timeout(FOLLOW_SIDECAR_WITHIN, app.exited()).await
        {
            (role, exit) = (Role::App, app_exit);
        }
        let severity = if exit.0.success() { "" } else { "error: " };
        self.run.notes.say(format_args!("{severity}{}", self.obituary(role, exit).await));
        if role == Role::App { exit.code() } else { exit.code().min(1) }
    }

    /// False if the sidecar failed while it drained.
    pub async fn stop(mut self) -> bool {
        let (notes, Shutdown { requested, hurried }) = (&self.run.notes, &self.run.shutdown);
        // The other sidecars need not hold their publishes for an app that will not come.
        let marker = self.run.start_marker(&self.spec);
        let _ = std::fs::remove_file(&marker);
        // Nor need they stay for the work of a sidecar that was killed.
        let _ = std::fs::remove_file(marker.with_extension("busy"));
        let mut drained = true;
        for index in 0..self.processes.len() {
            let role = self.processes[index].role;
            let name = self.name(role);
            let process = &mut self.processes[index];
            let was_running = timeout(Duration::ZERO, process.exited()).await.is_err();
            let remind = async {
                let duty = if role == Role::Sidecar { "finish its running calls" } else { "exit" };
                sleep(FIRST_REMINDER).await;
                loop {
                    let hint = if requested.is_cancelled() { "; Ctrl-C again stops it at once" } else { "" };
                    notes.say(format_args!("waiting for {name} to {duty}{hint}"));
                    sleep(REMIND_EVERY).await;
                }
            };
            let ended = tokio::select! { ended = process.stop(hurried) => ended, never = remind => never };
            if !ended {
                notes.say(format_args!("killed {name}, which did not end on SIGTERM"));
            } else if role == Role::Sidecar && was_running && !hurried.is_cancelled() {
                let exit = process.exited().await;
                if exit.0.code().is_some_and(|code| code != 0) {
                    notes.say(format_args!("error: {}", self.obituary(role, exit).await));
                    drained = false;
                }
            }
        }
        self.run.record(&self.spec.app_id, |app| app.sidecars.retain(|sidecar| *sidecar != self.sidecar()));
        for process in &self.processes {
            self.run.shutdown.unless_hurried(process.output.flushed()).await;
        }
        drained
    }

    fn spawn(&mut self, role: Role, command: Command) -> Result<()> {
        let log = Log::open(self.run, &self.spec, &self.label, role)?;
        let program = command.get_program().to_owned();
        let process = Process::spawn(command, role, log, &self.run.watchdog)
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => anyhow!("{program:?} was not found; check its name, its folder and PATH"),
                _ => anyhow!("{program:?} cannot be run: {error}"),
            })
            .with_context(|| format!("cannot start {}", self.name(role)))?;
        // The app starts last, but stops before a daprd, which may be passing it calls.
        let place = if role == Role::App { 1 } else { self.processes.len() };
        self.processes.insert(place, process);
        Ok(())
    }

    async fn first_exit(&mut self) -> (Role, Exit) {
        let exits = self.processes.iter_mut().map(|process| Box::pin(async { (process.role, process.exited().await) }));
        futures_util::future::select_all(exits).await.0
    }

    /// Waits a little for the process's own last words, so that this comes after them.
    async fn obituary(&self, role: Role, exit: Exit) -> String {
        if let Some(process) = self.process(role) {
            let _ = timeout(FIRST_REMINDER, process.output.flushed()).await;
        }
        let hint = if exit.0.success() { String::new() } else { self.log_hint(role) };
        format!("{} {exit}{hint}", self.name(role))
    }

    fn log_hint(&self, role: Role) -> String {
        let file = self.process(role).and_then(|process| process.output.file.as_ref());
        file.map(|path| format!("; its log is {path:?}")).unwrap_or_default()
    }

    fn process(&self, role: Role) -> Option<&Process> {
        self.processes.iter().find(|process| process.role == role)
    }

    fn name(&self, role: Role) -> String {
        let id = &self.label;
        if role == Role::App { format!("app {id}") } else { format!("the {role} of {id}") }
    }
}
