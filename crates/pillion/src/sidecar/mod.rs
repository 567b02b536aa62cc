//! The sidecar: reads its files, binds its ports, serves, and drains. This module only wires.

mod flags;
mod job;
mod listeners;
mod reading;
mod reload;
mod settings;
mod start;
mod state;
mod stop;
mod together;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use pillion_api::{Api, App, Servers};
use pillion_config::Severity;
use pillion_engine::meter::Meter;
use pillion_engine::{Engine, EngineSettings};
use pillion_telemetry::{Tracer, init_logs, log_diagnostic};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

pub use self::flags::Flags;
use self::job::Job;
pub use self::job::JobFlags;
use self::reload::Reloader;
use self::state::State;
use self::together::Together;
use crate::drivers;
use crate::run::health;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const RECONCILE_EVERY: Duration = Duration::from_secs(60);
const WAIT_FOR: Duration = Duration::from_secs(60);

pub async fn main(flags: Flags) -> Result<ExitCode> {
    if flags.version {
        println!("{VERSION}");
    } else if flags.build_info {
        println!("Version: {VERSION}");
    } else if flags.wait {
        // As with daprd, the exit code is 0 either way: a hook that fails would kill the container.
        if tokio::time::timeout(WAIT_FOR, health::ready(&[pillion_ops::Sidecar::loopback(flags.dapr_http_port)]))
            .await
            .is_err()
        {
            eprintln!("no sidecar on port {} was ready within {WAIT_FOR:?}", flags.dapr_http_port);
        }
    } else {
        init_logs(flags.log_options())?;
        if let Err(error) = serve(flags).await {
            tracing::error!(fatal = true, "{error:#}");
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn serve(flags: Flags) -> Result<()> {
    flags.check()?;
    let settings = flags.api_settings()?;
    let mut signals = stop::Signals::listen().context("cannot listen for signals")?;
    let hangup = signal(SignalKind::hangup()).context("cannot listen for signals")?;
    // Each running call holds a connection, and the usual soft limit is 1,024 files.
    let most_files = getrlimit(Resource::Nofile).maximum;
    let _keeps_the_old_limit = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });

    let (sources, identity) = (flags.sources(), flags.identity());
    let namespace = identity.namespace.clone().unwrap_or_default();
    let reloader = Reloader::new(&sources);
    let (resources, loader) = tokio::select! {
        read = reading::first_reading(|| drivers::loader(sources.clone(), identity.clone())) => read,
        () = signals.next() => return Ok(()),
    };
    let resources = Arc::new(resources);
    if resources.severity() == Some(Severity::Fatal) {
        resources.diagnostics.iter().for_each(log_diagnostic);
        bail!("the sidecar cannot start with these resources; `pillion check` lists the same problems");
    }
    let configuration = &resources.configuration;
    let (listeners, _socket_files) =
        listeners::bind(&flags, flags.enable_metrics && configuration.metrics.enabled).await?;

    let meter = Meter::new(&flags.app_id, &namespace, configuration.metrics.clone());
    let tracer = Tracer::new(&flags.app_id, &configuration.tracing);
    let job = Job::new(&flags);
    let (app_id, max_calls) = (flags.app_id.clone(), settings.app.max_concurrency);
    let cap = flags.max_calls.map(usize::from);
    let engine =
        Arc::new(Engine::new(EngineSettings { app_id, namespace, max_calls, cap, tally: job.tally() }, &meter, tracer));
    let app =
        App::new(&flags.app_id, &settings.app, &meter, engine.problems().clone()).map_err(|cause| anyhow!(cause))?;
    let api = Arc::new(Api::new(settings, engine.clone(), resources.clone(), &meter));
    let state = State::new(engine, api.clone(), app, &meter);
    let period = flags.hot_reload_reconcile_interval.filter(|period| !period.is_zero()).unwrap_or(RECONCILE_EVERY);
    let watching = configuration.hot_reload.then_some(period);
    together::obey_run(&state.engine, flags.run_dir.clone(), flags.held_while.clone());
    state.set_resources(resources).await;
    let together = match &flags.start_dir {
        Some(folder) => Together::begin(folder, &flags.app_id, state.app.is_some(), &state.engine).await,
        None => None,
    };
    let servers = Servers::start(api, listeners);

    let discovers = !flags.disable_init_endpoints.iter().any(|name| name.eq_ignore_ascii_case("subscribe"));
    let life = async {
        let signalled = tokio::select! {
            biased;
            signalled = stop::asked(&state, &mut signals) => signalled,
            () = job.done(&state) => false,
            never = start::start(&state, discovers, together.as_ref()) => match never {},
            never = reloader.run(loader, &state, watching, hangup) => match never {},
        };
        stop::stop(&state, &flags, servers, signals, signalled).await?;
        job.result()
    };
    tokio::select! { ended = life => ended, never = watch(state.app.as_ref()) => match never {} }
}

async fn watch(app: Option<&App>) -> Infallible {
    match app {
        Some(app) => app.watch().await,
        None => std::future::pending().await,
    }
}
