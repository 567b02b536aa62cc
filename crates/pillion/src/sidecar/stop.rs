//! Stopping: running calls end first, and can publish until they do.

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use pillion_api::{Servers, Shutdown};
use pillion_core::duration;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, timeout};

use super::Flags;
use super::state::State;
use crate::run::signals::ECHO;

/// Enough for the answer to a forced shutdown to leave.
const LAST_ANSWER: Duration = Duration::from_millis(100);

pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

/// Says whether it was a signal that asked.
pub async fn asked(state: &State, signals: &mut Signals) -> bool {
    tokio::select! {
        () = signals.next() => true,
        () = state.api.shutdown_asked(Shutdown::Graceful) => false,
    }
}

pub async fn stop(state: &State, flags: &Flags, servers: Servers, mut signals: Signals, signalled: bool) -> Result<()> {
    tracing::info!("stopping: no more messages are taken, and running calls are left to end");
    let in_order = async {
        if let Some(period) = flags.dapr_block_shutdown_duration.filter(|period| signalled && !period.is_zero()) {
            tokio::select! {
                () = block(state, period) => {}
                () = async { state.engine.drain().await; std::future::pending().await } => {}
            }
        }
        state.api.set_ready(false);
        let grace = u64::try_from(flags.dapr_graceful_shutdown_seconds).ok().filter(|seconds| *seconds > 0);
        let ending = async {
            state.engine.drain().await;
            servers.close().await;
            state.engine.tracer().flush().await;
        };
        timeout(grace.map_or(Duration::MAX, Duration::from_secs), ending).await
    };
    let second_signal = async {
        if !signalled {
            signals.next().await;
        }
        let first = Instant::now();
        while first.elapsed() <= ECHO {
            signals.next().await;
        }
    };
    tokio::select! {
        biased;
        () = state.api.shutdown_asked(Shutdown::Forced) => {
            sleep(LAST_ANSWER).await;
            bail!("a forced shutdown was asked for; unfinished messages will come again")
        }
        () = second_signal => bail!("a second signal ends the drain; unfinished messages will come again"),
        ended = in_order => match ended {
            Ok(()) => tracing::info!("Daprd shutdown gracefully"),
            Err(_) => bail!("Graceful shutdown timeout exceeded, forcing shutdown; unfinished messages will come again"),
        },
    }
    Ok(())
}

async fn block(state: &State, period: Duration) {
    tracing::info!("Blocking graceful shutdown for {} or until app reports unhealthy...", duration::format(period));
    let Some(app) = &state.app else { return sleep(period).await };
    if timeout(period, app.becomes_healthy(false)).await.is_ok() {
        tracing::info!("App reported unhealthy, entering shutdown...");
    }
}
