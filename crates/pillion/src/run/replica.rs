//! One running copy of an app: the app, its sidecar and perhaps a daprd, from start to stop.

use std::io;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use pillion_config::RunApp;
use tokio::time::{sleep, timeout};

use super::health::{self, Endpoint};
use super::launch;
use super::output::{Log, Role};
use super::ports::Ports;
use super::process::{Exit, Process};
use super::supervisor::Run;

const READY_WITHIN: Duration = Duration::from_secs(60);
/// An app that has shut its sidecar down is usually about to exit, with a code that matters.
const FOLLOW_SIDECAR_WITHIN: Duration = Duration::from_secs(2);
const FIRST_REMINDER: Duration = Duration::from_millis(300);
const REMIND_EVERY: Duration = Duration::from_secs(30);

pub struct Replica<'a> {
    run: &'a Run,
    spec: &'a RunApp,
    ports: Ports,
    /// In the order in which they stop: most apps die at once on SIGTERM, so the sidecar drains first.
    processes: Vec<Process>,
}

impl<'a> Replica<'a> {
    pub fn new(run: &'a Run, spec: &'a RunApp, ports: Ports) -> Self {
        Self { run, spec, ports, processes: Vec::new() }
    }

    pub fn start_sidecar(&mut self) -> Result<()> {
        let Self { run, spec, ports, .. } = *self;
        self.spawn(Role::Sidecar, launch::sidecar(&run.pillion, &run.plan, spec, ports, &run.start_dir()))?;
        if let (Some(program), Some(ports)) = (&run.plan.daprd, ports.daprd) {
            self.spawn(Role::Daprd, launch::daprd(program, &run.plan, spec, ports, &run.daprd_dir(spec))?)?;
        }
        Ok(())
    }

    /// Waits until the app could publish in its first line.
    pub async fn ready(&mut self) -> Result<()> {
        let sidecar = (Role::Sidecar, Endpoint::of_sidecar(self.spec, self.ports.sidecar.http));
        let daprd = self.ports.daprd.map(|ports| (Role::Daprd, vec![Endpoint::loopback(ports.server.http)]));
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
        self.run.notes.say(format_args!("{}: sidecar on {place}, metrics port {}", self.spec.app_id, ports.metrics));
        launch::app(self.spec, ports).map_or(Ok(()), |command| self.spawn(Role::App, command))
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
        let (notes, hurried) = (&self.run.notes, &self.run.shutdown.hurried);
        // The other sidecars need not hold their publishes for an app that will not come.
        let marker = self.run.start_marker(self.spec);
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
                    notes.say(format_args!("waiting for {name} to {duty}; Ctrl-C again stops it at once"));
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
        for process in &self.processes {
            self.run.shutdown.unless_hurried(process.output.flushed()).await;
        }
        drained
    }

    fn spawn(&mut self, role: Role, command: Command) -> Result<()> {
        let log = Log::open(self.spec, role, self.run.plan.from_file, &self.run.notes)?;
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
        let id = &self.spec.app_id;
        if role == Role::App { format!("app {id}") } else { format!("the {role} of {id}") }
    }
}
