//! The resources and the app's own subscriptions that are in force. Every change goes through here, one at a time.

use std::sync::Arc;

use pillion_api::{Api, App};
use pillion_config::{Diagnostic, Resources, Severity, Subscription, drift};
use pillion_engine::Engine;
use pillion_engine::meter::{Counter, Family, Meter};
use pillion_telemetry::{Tracer, log_diagnostic};
use tokio::sync::{Mutex, watch};

pub struct State {
    pub engine: Arc<Engine>,
    pub api: Arc<Api>,
    pub app: Option<App>,
    pub has_pubsub: watch::Sender<bool>,
    current: Mutex<Current>,
    loaded: Family<Counter, 0>,
    started: Family<Counter, 1>,
    failed: Family<Counter, 3>,
    resiliencies: Family<Counter, 1>,
}

#[derive(Default)]
struct Current {
    /// `None` before the first are applied.
    resources: Option<Arc<Resources>>,
    /// `None` until the app has answered.
    programmatic: Option<Vec<Arc<Subscription>>>,
    /// Each is logged once, for as long as it lasts.
    reported: Vec<Diagnostic>,
}

impl State {
    pub fn new(engine: Arc<Engine>, api: Arc<Api>, app: Option<App>, meter: &Meter) -> Self {
        Self {
            engine,
            api,
            app,
            has_pubsub: watch::Sender::new(false),
            current: Mutex::default(),
            loaded: meter.counters("dapr_runtime_component_loaded", "Components loaded", []),
            started: meter.counters("dapr_runtime_component_init_total", "Components started, by type", ["component"]),
            failed: meter.counters(
                "dapr_runtime_component_init_fail_total",
                "Components that could not start",
                ["component", "componentName", "reason"],
            ),
            resiliencies: meter.in_namespace().counters(
                "dapr_resiliency_loaded",
                "Resiliency resources loaded",
                ["name"],
            ),
        }
    }

    pub async fn set_resources(&self, resources: Arc<Resources>) {
        let mut current = self.current.lock().await;
        let before = current.resources.replace(resources.clone());
        self.note_loaded(&resources, &before.clone().unwrap_or_default());
        if resources.pubsubs.is_empty() && before.as_ref().is_none_or(|before| !before.pubsubs.is_empty()) {
            tracing::warn!("no pub/sub component is loaded, so publishes are refused; check --resources-path");
        }
        if let Some(before) = before.as_ref().map(|before| &before.configuration) {
            if before.tracing != resources.configuration.tracing {
                self.engine.set_tracer(Tracer::new(&resources.app_id, &resources.configuration.tracing));
            }
            if before.metrics != resources.configuration.metrics {
                tracing::warn!(
                    "the Configuration's metrics settings have changed, which takes effect at the next start"
                );
            }
        }
        self.apply(&mut current).await;
        self.has_pubsub.send_replace(!resources.pubsubs.is_empty());
    }

    pub async fn set_programmatic(&self, subscriptions: Vec<Arc<Subscription>>) {
        let mut current = self.current.lock().await;
        current.programmatic = Some(subscriptions);
        self.apply(&mut current).await;
    }

    async fn apply(&self, current: &mut Current) {
        let resources = current.resources.clone().unwrap_or_default();
        let declared = resources.subscriptions.iter().filter(|subscription| !subscription.is_exported());
        let subscriptions: Vec<_> = declared.chain(current.programmatic.iter().flatten()).cloned().collect();
        let found = self.findings(&resources, &subscriptions, current.programmatic.as_deref());
        self.api.set_findings(&found);
        found.iter().filter(|diagnostic| !current.reported.contains(diagnostic)).for_each(log_diagnostic);
        current.reported = found;

        self.engine.apply(&resources, &subscriptions, self.app.as_ref().map(App::handler).as_ref()).await;
        self.api.set_resources(resources);
    }

    /// What `pillion check` finds in the files, and the same for the subscriptions in the app's code.
    fn findings(
        &self,
        resources: &Resources,
        subscriptions: &[Arc<Subscription>],
        in_code: Option<&[Arc<Subscription>]>,
    ) -> Vec<Diagnostic> {
        let mut found = resources.diagnostics.clone();
        if let Some(in_code) = in_code {
            let more = resources.diagnose(subscriptions).into_iter();
            found.extend(more.filter(|more| !resources.diagnostics.contains(more)));
            if resources.subscriptions.iter().any(|subscription| subscription.is_exported()) {
                found.extend(drift(&resources.subscriptions, in_code, Severity::Warning));
            }
        }
        found.extend(pillion_ops::advise(resources, subscriptions));
        if self.app.is_none() && !subscriptions.is_empty() {
            let (cause, remedy) =
                ("there are Subscriptions but no app to deliver to", "pass --app-port, or scope them to other apps");
            found.push(Diagnostic::new(Severity::Warning, cause, None, remedy));
        }
        found
    }

    fn note_loaded(&self, now: &Resources, before: &Resources) {
        let stores = now.secret_stores.iter().filter(|store| !before.secret_stores.contains(store));
        let pubsubs = now.pubsubs.iter().filter(|pubsub| !before.pubsubs.contains(pubsub));
        let stores = stores.map(|store| (&store.name, &store.type_name, &store.version));
        for (name, kind, version) in
            stores.chain(pubsubs.map(|pubsub| (&pubsub.name, &pubsub.type_name, &pubsub.version)))
        {
            tracing::info!(target: "pillion.config", "Component loaded: {name} ({kind}/{version})");
            self.loaded.count([]);
            self.started.count([kind]);
        }
        let failed = now.unusable.iter().filter(|it| before.unusable.iter().all(|known| known.name != it.name));
        failed.for_each(|component| self.failed.count([&component.type_name, &component.name, "init"]));
        let added = now.resiliency_names.iter().filter(|name| !before.resiliency_names.contains(name));
        added.for_each(|name| self.resiliencies.count([name]));
    }
}
