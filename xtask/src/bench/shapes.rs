//! The runs that are not a few seconds of load: a backlog, an idle sidecar, and a long run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::app::App;
use super::process;
use super::report::{Figures, Measure};
use super::trial::{Limits, PATIENCE, POLL, Trial};

/// Long enough to hold a sidecar's periodic work several times.
const SHORTEST_IDLE: Duration = Duration::from_secs(20);
/// A long run has this many parts, each of `--messages`.
pub const PARTS: usize = 10;
/// The stream is emptied after each round, as Redis would otherwise hold them all.
const ROUND: usize = 250_000;
const SAMPLE_EVERY: Duration = Duration::from_millis(100);
const NO_TIME_LIMIT: Duration = Duration::from_hours(24);

impl Trial<'_> {
    /// The messages were there before the sidecar started.
    pub async fn drain(&mut self) -> Result<Figures> {
        let ledger = self.app.ledger.clone();
        let first_delivery = async {
            while ledger.state().first_arrival.is_none() {
                sleep(POLL).await;
            }
        };
        timeout(PATIENCE, first_delivery).await.context("nothing was delivered")?;
        let start = self.mark()?;
        self.all_arrived().await?;
        self.figures_since(start)
    }

    /// Every subscription delivers a message before the pause and after it, so none of them is merely dead.
    pub async fn idle(&mut self, limits: Limits) -> Result<Figures> {
        let one_each = Limits { time: PATIENCE, messages: self.app.scenario.topics };
        let publishers = self.connect().await?;
        let publishers = self.load(publishers, one_each).await?;
        sleep(Duration::from_secs(2)).await;

        let (before, start) = (self.sidecar.process.exact_cpu_time()?, Instant::now());
        sleep(limits.time.max(SHORTEST_IDLE)).await;
        let share = self.sidecar.process.exact_cpu_time()?.saturating_sub(before).div_duration_f64(start.elapsed());

        self.load(publishers, one_each).await?;
        let mut figures = Figures::new(self.app.ledger.state().received);
        figures.set(Measure::IdleCpuPercent, 100.0 * share);
        figures.set(Measure::PeakMemoryMb, process::memory_mb(self.sidecar.process.id(), "VmHWM")?);
        Ok(figures)
    }

    pub async fn soak(&mut self, limits: Limits) -> Result<Figures> {
        let (App { scenario, .. }, pid) = (self.app.clone(), self.sidecar.process.id());
        let highest = Arc::new(Mutex::new(0f64));
        let sampled = highest.clone();
        tokio::spawn(async move {
            while let Ok(resident) = process::memory_mb(pid, "VmRSS") {
                let higher = sampled.lock().max(resident);
                *sampled.lock() = higher;
                sleep(SAMPLE_EVERY).await;
            }
        });

        let (mut publishers, mut by_part) = (self.connect().await?, Vec::new());
        let start = self.mark()?;
        for _ in 0..PARTS {
            for done in (0..limits.messages).step_by(ROUND) {
                let round = Limits { time: NO_TIME_LIMIT, messages: ROUND.min(limits.messages - done) };
                publishers = self.load(publishers, round).await?;
                self.server.empty(scenario).await?;
            }
            let resident = process::memory_mb(pid, "VmRSS")?.max(std::mem::take(&mut highest.lock()));
            eprint!("{resident:.1} MB, ");
            by_part.push(resident);
        }
        let mut figures = self.figures_since(start)?;
        figures.set(Measure::FirstTenthMb, by_part[0]);
        figures.set(Measure::LastTenthMb, by_part[PARTS - 1]);
        figures.resident_mb_by_tenth = by_part;
        Ok(figures)
    }
}
