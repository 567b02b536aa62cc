//! The app beside us: finding it, watching its health, learning its subscriptions and calling it.

mod bulk;
mod dialer;
mod grpc;
mod headers;
mod http;
mod http1;
mod http2;
mod http_bulk;
mod presence;
mod settings;
mod subscriptions;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pillion_config::{Origin, Subscription, SubscriptionSpec};
use pillion_core::duration;
use pillion_engine::meter::Meter;
use pillion_engine::{Answer, Backoff, Handler, Problems, Trouble};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use self::dialer::{Dialer, TransportError};
pub use self::headers::ATTEMPT;
use self::presence::{Presence, until};
pub use self::settings::{AppSettings, HealthCheck, Protocol};

const REDIAL: Backoff = Backoff::doubling(Duration::from_millis(2), Duration::from_millis(50));
const COMPLAIN_AFTER: Duration = Duration::from_secs(4);
const REMIND_EVERY: Duration = Duration::from_secs(10);
/// An app of another protocol accepts the connection, and then breaks it.
const SEE_PROTOCOL: &str = "check that --app-protocol is the app's";
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// How much of an app's response is kept for a log or a dead letter.
const EXCERPT: usize = 512;

/// What an app is asked besides deliveries, in one protocol.
#[async_trait]
trait Channel: Handler {
    async fn subscriptions(&self) -> Result<Vec<Result<SubscriptionSpec, String>>, String>;

    async fn probe(&self, path: &str) -> Result<(), String>;
}

pub struct App {
    channel: Arc<dyn Channel>,
    dialer: Arc<Dialer>,
    health: Option<HealthCheck>,
    probed: watch::Sender<bool>,
    problems: Arc<Problems>,
}

impl App {
    /// `None` without an app port.
    pub fn new(
        app_id: &str,
        settings: &AppSettings,
        meter: &Meter,
        problems: Arc<Problems>,
    ) -> Result<Option<Self>, String> {
        let Some(port) = settings.port else { return Ok(None) };
        let dialer = Arc::new(Dialer::new(settings, port, Arc::new(Presence::new(settings.health.is_none())))?);
        let channel: Arc<dyn Channel> = match settings.protocol.is_grpc() {
            true => Arc::new(grpc::GrpcApp::new(settings, dialer.clone(), meter)),
            false => Arc::new(http::HttpApp::new(app_id, settings, dialer.clone(), meter)),
        };
        Ok(Some(Self {
            channel,
            dialer,
            problems,
            health: settings.health.clone(),
            probed: watch::Sender::new(settings.health.is_none()),
        }))
    }

    pub fn handler(&self) -> Arc<dyn Handler> {
        self.channel.clone()
    }

    /// Keeps track of whether the app can take calls, for as long as it is polled.
    pub async fn watch(&self) -> Infallible {
        tokio::select! { never = self.keep_reaching() => never, never = self.keep_probing() => never }
    }

    pub async fn reached(&self) {
        until(&self.dialer.presence.reachable, true).await;
    }

    /// Without health checks the app is always healthy.
    pub async fn becomes_healthy(&self, healthy: bool) {
        until(&self.dialer.presence.healthy, healthy).await;
    }

    /// Waits for the first health probe, if there are any, and says whether the app is healthy.
    pub async fn first_probe(&self) -> bool {
        until(&self.probed, true).await;
        *self.dialer.presence.healthy.borrow()
    }

    /// Lets deliveries begin.
    pub fn open_for_calls(&self) {
        self.dialer.presence.set_asked();
    }

    /// Asks once. Entries that are no usable subscription are reported and left out.
    pub async fn subscriptions(&self) -> Result<Vec<Arc<Subscription>>, String> {
        let answer = timeout(ANSWER_WITHIN, self.channel.subscriptions()).await;
        let entries = answer.map_err(|_| format!("no answer within {}", duration::format(ANSWER_WITHIN)))??;
        let refuse = |cause: String| self.problems.raise(Trouble::UnusableSubscription, &[&cause], &cause);
        let usable = entries.into_iter().filter_map(|entry| {
            let spec = entry.map_err(|cause| refuse(format!("{cause}; correct it in the app"))).ok()?;
            spec.check(Origin::Programmatic).map_err(|found| found.iter().for_each(|it| refuse(it.to_line()))).ok()
        });
        Ok(usable.map(Arc::new).collect())
    }

    async fn keep_reaching(&self) -> Infallible {
        let (presence, address) = (&self.dialer.presence, &self.dialer.authority);
        let port = address.port_u16().unwrap_or_default();
        tracing::info!("waiting on port {port} for the app");
        loop {
            let (mut failures, mut reminder) = (0, Instant::now() + COMPLAIN_AFTER);
            while let Err(error) = self.dialer.connect().await {
                failures += 1;
                if Instant::now() >= reminder {
                    reminder += REMIND_EVERY;
                    let cause = format!(
                        "the app at {address} cannot be reached, so its messages wait: {error}; check --app-port and --app-protocol"
                    );
                    self.problems.raise(Trouble::AppAbsent, &[], cause);
                }
                sleep(REDIAL.after(failures)).await;
            }
            tracing::info!("application discovered on port {port}");
            self.problems.clear(Trouble::AppAbsent, &[]);
            presence.set_reachable(true);
            until(&presence.reachable, false).await;
            let cause = format!("the app at {address} refuses connections; fetching pauses until it is back");
            self.problems.raise(Trouble::AppAbsent, &[], cause);
        }
    }

    async fn keep_probing(&self) -> Infallible {
        let Some(check) = &self.health else { return std::future::pending().await };
        self.reached().await;
        let mut ticks = interval(check.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut failures = 0u32;
        loop {
            ticks.tick().await;
            let answer = timeout(check.timeout, self.channel.probe(&check.path)).await;
            let answer =
                answer.unwrap_or_else(|_| Err(format!("no answer within {}", duration::format(check.timeout))));
            failures = if answer.is_ok() { 0 } else { failures.saturating_add(1) };
            match answer {
                Ok(()) if self.dialer.presence.set_healthy(true) => {
                    self.problems.clear(Trouble::AppUnhealthy, &[]);
                    tracing::info!("the app is healthy");
                }
                Err(cause) if failures == check.threshold => {
                    self.dialer.presence.set_healthy(false);
                    let cause = format!("the app is unhealthy, so fetching pauses: {cause}");
                    self.problems.raise(Trouble::AppUnhealthy, &[], cause);
                }
                Ok(()) | Err(_) => {}
            }
            self.probed.send_replace(true);
        }
    }
}

impl From<&TransportError> for Answer {
    fn from(error: &TransportError) -> Self {
        match error {
            TransportError::NotSent(cause) => {
                tracing::warn!("a call did not reach the app, and costs no attempt: {cause}");
                Self::NotDelivered
            }
            TransportError::Broken(_) => Self::failed(error.to_string()),
        }
    }
}

fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(EXCERPT)]).trim().to_owned()
}
