//! One run of one sidecar: start, first delivery, warm-up, the measured load, and the final checks.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::app::App;
use super::ledger::Ledger;
use super::process::{self, Sidecar};
use super::publisher::Publisher;
use super::report::{Figures, Measure};
use super::scenario::{Feature, Protocol, Scenario, Shape};
use super::server::Server;
use super::shapes::PARTS;

/// The broker holds a run's messages in memory, so their payloads are limited to this in all.
const MOST_BYTES: usize = 512 << 20;
/// How long a sidecar may take to start, and may go without delivering.
pub const PATIENCE: Duration = Duration::from_secs(20);
pub const POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub messages: usize,
}

#[derive(Debug)]
pub struct ExitedAtStart;

impl fmt::Display for ExitedAtStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the sidecar exited before its first delivery")
    }
}

pub async fn run(binary: &Path, scenario: &'static Scenario, server: &mut Server, limits: Limits) -> Result<Figures> {
    let dir = tempfile::tempdir()?;

    let app = App { scenario, ledger: Arc::new(Ledger::new(scenario.size)) };
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let app_port = socket.local_addr()?.port();
    tokio::spawn(app.clone().serve(socket.listen(1024)?));

    if scenario.shape == Shape::Backlog {
        let numbers = app.ledger.issue(limits.messages, usize::MAX).unwrap_or_default();
        server.fill(scenario.topic, &app.ledger.payloads, numbers).await?;
    }

    let sidecar = Sidecar::start(binary, dir.path(), scenario, server.component(), app_port)?;
    let mut trial = Trial { app, sidecar, server };
    let work = match scenario.shape {
        Shape::Load | Shape::Idle => 20 * limits.time,
        Shape::Backlog | Shape::Soak => Duration::from_millis((PARTS * limits.messages) as u64),
    };
    let outcome = timeout(3 * PATIENCE + work, trial.measure(limits)).await;
    outcome.context("the run did not end in time").flatten().with_context(|| {
        let log = std::fs::read_to_string(dir.path().join(Sidecar::LOG)).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        format!("the sidecar's log ends:\n{}\nfailed", lines[lines.len().saturating_sub(5)..].join("\n"))
    })
}

pub struct Trial<'a> {
    pub app: App,
    pub sidecar: Sidecar,
    pub server: &'a mut Server,
}

/// Where a measurement begins.
pub struct Mark {
    time: Instant,
    received: usize,
    cpu_times: Vec<(Measure, Duration)>,
}

impl Trial<'_> {
    async fn measure(&mut self, limits: Limits) -> Result<Figures> {
        let App { scenario, ledger } = self.app.clone();
        let mut figures = match scenario.shape {
            Shape::Load => self.under_load(limits).await?,
            Shape::Backlog => self.drain().await?,
            Shape::Idle => self.idle(limits).await?,
            Shape::Soak => self.soak(limits).await?,
        };
        let first_delivery = ledger.state().first_arrival.context("nothing was delivered")? - self.sidecar.started;
        figures.set(Measure::FirstDeliveryMs, first_delivery.as_secs_f64() * 1e3);

        self.finish().await?;
        if scenario.feature == Feature::Tracing {
            let state = ledger.state();
            ensure!(state.spans > 0, "no span was exported");
            figures.set(Measure::SpansPerMessage, state.spans as f64 / state.received as f64);
        }
        Ok(figures)
    }

    async fn under_load(&mut self, limits: Limits) -> Result<Figures> {
        let App { scenario, ledger } = self.app.clone();
        let messages = limits.messages.min(MOST_BYTES / scenario.size);
        let mut publishers = self.connect().await?;
        if scenario.topics > 1 {
            publishers = self.load(publishers, Limits { time: PATIENCE, messages: scenario.topics }).await?;
        }
        let publishers = self.load(publishers, Limits { time: limits.time / 10, messages: messages / 10 }).await?;
        ledger.state().latencies.clear();

        let start = self.mark()?;
        self.load(publishers, Limits { messages, ..limits }).await?;
        let mut figures = self.figures_since(start)?;
        let mut latencies = std::mem::take(&mut ledger.state().latencies);
        latencies.sort();
        for (measure, percent) in [(Measure::P50Ms, 50), (Measure::P99Ms, 99)] {
            if let Some(latency) = latencies.get(latencies.len() * percent / 100) {
                figures.set(measure, latency.as_secs_f64() * 1e3);
            }
        }
        Ok(figures)
    }

    pub fn mark(&self) -> Result<Mark> {
        let received = self.app.ledger.state().received;
        Ok(Mark { received, cpu_times: self.cpu_times()?, time: Instant::now() })
    }

    pub fn figures_since(&self, start: Mark) -> Result<Figures> {
        let (cpu_times, state) = (self.cpu_times()?, self.app.ledger.state());
        let mut figures = Figures::new(state.received - start.received);
        let (count, ended) = (figures.messages as f64, state.last_arrival.context("nothing was delivered")?);
        figures.set(Measure::MessagesPerSecond, count / (ended - start.time).as_secs_f64());
        for ((measure, before), (_, after)) in start.cpu_times.into_iter().zip(cpu_times) {
            figures.set(measure, (after - before).as_secs_f64() * 1e6 / count);
        }
        figures.set(Measure::PeakMemoryMb, process::memory_mb(self.sidecar.process.id(), "VmHWM")?);
        Ok(figures)
    }

    /// The scenario's publishers, once the sidecar delivers.
    pub async fn connect(&mut self) -> Result<Vec<Publisher>> {
        timeout(PATIENCE, self.first_delivery()).await.context("nothing was delivered")??;
        self.sidecar.api.publishers(self.app.scenario, self.app.scenario.publishers).await
    }

    /// Publishes probes from the moment of exec, since some brokers keep nothing until there is a subscription.
    async fn first_delivery(&mut self) -> Result<()> {
        let (app, api) = (self.app.clone(), self.sidecar.api.clone());
        if app.scenario.protocol == Protocol::Stream {
            tokio::spawn(async move {
                while app.ledger.state().first_arrival.is_none() {
                    if let Ok(channel) = api.channel().await {
                        let _ = app.stream(channel).await;
                    }
                    sleep(POLL).await;
                }
            });
        }
        loop {
            if let Ok(mut publishers) = self.sidecar.api.publishers(self.app.scenario, 1).await {
                let _ = publishers[0].probe().await;
            }
            sleep(POLL).await;
            self.app.ledger.verdict()?;
            if self.app.ledger.state().first_arrival.is_some() {
                return Ok(());
            }
            ensure!(!self.sidecar.process.has_exited(), ExitedAtStart);
        }
    }

    /// Publishes up to either limit, and waits until all has arrived.
    pub async fn load(&mut self, publishers: Vec<Publisher>, limits: Limits) -> Result<Vec<Publisher>> {
        let App { scenario, ledger } = &self.app;
        let count =
            scenario.rate.map_or(usize::MAX, |rate| (limits.time * rate).as_secs() as usize).min(limits.messages);
        let pace = scenario.rate.map(|rate| pace(ledger.clone(), rate, count));
        let (last, deadline, batch) = (ledger.state().issued() + count, Instant::now() + limits.time, scenario.batch());
        let mut tasks = JoinSet::new();
        for mut publisher in publishers {
            let (ledger, pace) = (ledger.clone(), pace.clone());
            tasks.spawn(async move {
                while pace.is_some() || Instant::now() < deadline {
                    let Some(numbers) = ledger.issue(batch, last) else { break };
                    if let Some(pace) = &pace {
                        pace.acquire().await?.forget();
                    }
                    publisher.publish(&ledger.payloads, numbers).await?;
                }
                anyhow::Ok(publisher)
            });
        }
        let publishers = tasks.join_all().await.into_iter().collect::<Result<_>>()?;
        self.all_arrived().await.map(|()| publishers)
    }

    pub async fn all_arrived(&self) -> Result<()> {
        let (ledger, published) = (&self.app.ledger, Instant::now());
        loop {
            sleep(POLL).await;
            ledger.verdict()?;
            let state = ledger.state();
            let missing = state.issued() - state.received;
            if missing == 0 {
                return Ok(());
            }
            let quiet = state.last_arrival.unwrap_or(published).max(published).elapsed();
            ensure!(quiet < PATIENCE, "{missing} of {} messages never arrived", state.issued());
        }
    }

    fn cpu_times(&self) -> Result<Vec<(Measure, Duration)>> {
        let mut times = vec![
            (Measure::SidecarCpuUs, self.sidecar.process.cpu_time()?),
            (Measure::LoadCpuUs, process::cpu_time(std::process::id())?),
        ];
        if let Some(pid) = self.server.pid() {
            times.push((Measure::BrokerCpuUs, process::cpu_time(pid)?));
        }
        Ok(times)
    }

    /// Looks for messages that would come a second time, and lets the sidecar send its last spans.
    async fn finish(&mut self) -> Result<()> {
        self.server.settled(self.app.scenario).await.context("messages were left unacknowledged")?;
        ensure!(!self.sidecar.process.has_exited(), "the sidecar exited by itself");
        self.sidecar.process.terminate()?;
        let deadline = Instant::now() + Duration::from_secs(2);
        while !self.sidecar.process.has_exited() && Instant::now() < deadline {
            sleep(POLL).await;
        }
        self.app.ledger.verdict()
    }
}

/// Lets `count` messages fall due at a fixed rate, whatever the sidecar does. The semaphore is fair, so
/// they are sent in order. It has a thread of its own, as tokio's timer is coarser than the latency.
fn pace(ledger: Arc<Ledger>, rate: u32, count: usize) -> Arc<Semaphore> {
    let due = Arc::new(Semaphore::new(0));
    let (release, start) = (due.clone(), Instant::now());
    std::thread::spawn(move || {
        for number in 1..=count as u64 {
            std::thread::sleep((Duration::from_secs(number) / rate).saturating_sub(start.elapsed()));
            ledger.state().due.push(Instant::now());
            release.add_permits(1);
        }
    });
    due
}
