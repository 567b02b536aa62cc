//! Running to completion: taking so many messages, or stopping when there are no more.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use pillion_core::duration;
use pillion_engine::Tally;
use tokio::time::{Instant, sleep};

use super::Flags;
use super::flags::go_duration;
use super::state::State;
use crate::run::markers::{self, Marker};

const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Args, Clone, Debug, Default)]
pub struct JobFlags {
    /// Take only this many messages, see each to its end, and exit
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_messages: Option<u64>,
    /// Exit once no message has been waiting, running or published for this long
    #[arg(long, value_name = "DURATION", value_parser = go_duration)]
    pub exit_when_idle: Option<Duration>,
    /// Exit with 1 at the end if any message became a dead letter
    #[arg(long)]
    pub fail_on_dead_letter: bool,
}

pub struct Job {
    flags: JobFlags,
    tally: Arc<Tally>,
    app_id: String,
    /// Only under `pillion run`.
    start_dir: Option<PathBuf>,
}

impl Job {
    pub fn new(flags: &Flags) -> Self {
        let (app_id, start_dir) = (flags.app_id.clone(), flags.start_dir.clone());
        Self { flags: flags.job.clone(), tally: Arc::new(Tally::new(flags.job.max_messages)), app_id, start_dir }
    }

    /// `None` for an ordinary sidecar, which need not keep one.
    pub fn tally(&self) -> Option<Arc<Tally>> {
        (self.ends() || self.flags.fail_on_dead_letter).then(|| self.tally.clone())
    }

    fn ends(&self) -> bool {
        self.flags.max_messages.is_some() || self.flags.exit_when_idle.is_some()
    }

    pub async fn done(&self, state: &State) {
        let complete = async {
            while !self.tally.is_complete() {
                sleep(LOOK_EVERY).await;
            }
            tracing::info!("the job is done: it has had its {} messages", self.tally.counts().ended);
        };
        tokio::select! {
            () = complete, if self.flags.max_messages.is_some() => {}
            () = self.idle(state), if self.flags.exit_when_idle.is_some() => {}
            () = std::future::pending() => {}
        }
    }

    async fn idle(&self, state: &State) {
        let period = self.flags.exit_when_idle.unwrap_or_default();
        let (mut marker, mut held_up_at) = (None, Instant::now());
        let is_quiet = |since: Instant| {
            let counts = self.tally.counts();
            counts.in_hand == 0 && since.max(counts.last_active).elapsed() >= period
        };
        loop {
            // Messages wait untouched while the app is away or has asked for a pause, and while a group forms.
            let is_held_up = !state.api.is_ready() || is_quiet(held_up_at) && state.engine.has_backlog().await;
            if is_held_up {
                held_up_at = Instant::now();
            }
            if is_held_up || !is_quiet(held_up_at) {
                marker = marker.or_else(|| Some(Marker::busy(self.start_dir.as_ref()?, &self.app_id)));
            } else {
                marker = None;
                if !self.start_dir.as_deref().is_some_and(markers::any_is_busy) {
                    return tracing::info!("the job is done: it has been idle for {}", duration::format(period));
                }
            }
            sleep((period / 10).clamp(LOOK_EVERY, Duration::from_millis(250))).await;
        }
    }

    pub fn result(&self) -> Result<()> {
        let letters = self.tally.counts().dead_letters;
        ensure!(
            letters == 0 || !self.flags.fail_on_dead_letter,
            "dead letters: {letters}; `pillion dead list` shows them"
        );
        Ok(())
    }
}
