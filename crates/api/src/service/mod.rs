//! What the API does, whichever protocol asks.

mod error;
mod metadata;
mod publish;
mod secrets;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderMap;
use parking_lot::{Mutex, RwLock};
use pillion_activity::{Activity, Problem};
use pillion_config::{Diagnostic, Resources, Severity};
use pillion_core::Metadata;
use pillion_engine::Engine;
use pillion_engine::meter::Meter;
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

pub use self::error::{ApiError, Target};
pub use self::publish::{BulkEntry, FailedEntry, MOST_BULK_ENTRIES};
use crate::forward::{Forward, ForwardTo};
use crate::intake::Intake;
use crate::observe::ServerMetrics;
use crate::{AppSettings, TOKEN_HEADER};

pub struct ApiSettings {
    pub app_id: String,
    /// `DAPR_API_TOKEN`.
    pub token: Option<String>,
    pub max_body_size: usize,
    pub max_header_size: usize,
    /// Empty means no CORS.
    pub allowed_origins: Vec<String>,
    /// `None` leaves it to the Configuration.
    pub api_logging: Option<bool>,
    pub h2c: bool,
    pub forward_to: Option<ForwardTo>,
    /// Only this machine can reach the API.
    pub is_local: bool,
    pub app: AppSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shutdown {
    Graceful,
    Forced,
}

pub struct Api {
    pub(crate) settings: ApiSettings,
    pub(crate) engine: Arc<Engine>,
    pub(crate) forward: Option<Forward>,
    pub(crate) intake: Intake,
    pub(crate) meter: Meter,
    pub(crate) metrics: ServerMetrics,
    /// Requests and streams, which a shutdown waits for.
    pub(crate) in_flight: TaskTracker,
    resources: RwLock<Arc<Resources>>,
    extended: Mutex<Metadata>,
    /// What is wrong with the resources and the subscriptions.
    findings: Mutex<Vec<Problem>>,
    ready: AtomicBool,
    subscribed: AtomicBool,
    shutdown: watch::Sender<Option<Shutdown>>,
}

impl Api {
    pub fn new(settings: ApiSettings, engine: Arc<Engine>, resources: Arc<Resources>, meter: &Meter) -> Self {
        Self {
            forward: settings.forward_to.clone().map(Forward::new),
            settings,
            engine,
            intake: Intake::default(),
            meter: meter.clone(),
            metrics: ServerMetrics::new(meter),
            in_flight: TaskTracker::new(),
            resources: RwLock::new(resources),
            extended: Mutex::default(),
            findings: Mutex::default(),
            ready: AtomicBool::new(false),
            subscribed: AtomicBool::new(false),
            shutdown: watch::Sender::new(None),
        }
    }

    pub fn set_resources(&self, resources: Arc<Resources>) {
        *self.resources.write() = resources;
    }

    pub fn set_findings(&self, found: &[Diagnostic]) {
        let problem = |it: &Diagnostic| Problem {
            kind: "resources".into(),
            severity: it.severity.label().into(),
            cause: it.to_line(),
        };
        *self.findings.lock() = found.iter().filter(|it| it.severity > Severity::Notice).map(problem).collect();
    }

    /// The app has named its subscriptions, and each has joined its group.
    pub fn set_subscribed(&self) {
        self.subscribed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn problems(&self) -> Vec<Problem> {
        [self.engine.problems().list(), self.findings.lock().clone()].concat()
    }

    pub(crate) async fn activity(&self, asks_brokers: bool) -> Activity {
        let subscribed = self.subscribed.load(Ordering::Relaxed);
        Activity { subscribed, problems: self.problems(), ..self.engine.activity(asks_brokers).await }
    }

    /// What `healthz` says.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    /// Waits until a caller has asked for a shutdown that is at least this urgent.
    pub async fn shutdown_asked(&self, urgency: Shutdown) {
        drop(self.shutdown.subscribe().wait_for(|asked| *asked >= Some(urgency)).await);
    }

    pub(crate) fn resources(&self) -> Arc<Resources> {
        self.resources.read().clone()
    }

    pub(crate) fn has_token(&self, headers: &HeaderMap) -> bool {
        self.settings.token.as_ref().is_none_or(|token| {
            headers.get(TOKEN_HEADER).is_some_and(|sent| sent.as_bytes().ct_eq(token.as_bytes()).into())
        })
    }

    pub(crate) fn health(&self, app_id: Option<&str>) -> Result<(), ApiError> {
        if !self.is_ready() {
            return Err(ApiError::internal("ERR_HEALTH_NOT_READY", "dapr is not ready"));
        }
        match app_id {
            Some(other) if other != self.settings.app_id => {
                Err(ApiError::internal("ERR_HEALTH_APPID_NOT_MATCH", "dapr app-id does not match"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn shut_down(&self, headers: &HeaderMap) {
        let forced =
            headers.get("dapr-force-shutdown").and_then(|value| pillion_core::parse_flag(value.to_str().ok()?));
        let urgency = if forced == Some(true) { Shutdown::Forced } else { Shutdown::Graceful };
        self.shutdown.send_modify(|asked| *asked = Some(urgency).max(*asked));
    }
}
