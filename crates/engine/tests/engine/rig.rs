//! An engine with one component, and an app that the test answers for.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use pillion_config::{Identity, Loader, Origin, Resources, Sources, Subscription, SubscriptionSpec};
use pillion_core::{DeadLetter, Drivers, Metadata, Queue};
use pillion_engine::meter::Meter;
use pillion_engine::{Answer, Call, Engine, EngineSettings, Failure, Handler, Publication, PublishError, Status};
use pillion_telemetry::Tracer;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::flaky::{self, FAULTS, Faults};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
static DRIVERS: Drivers = &[&flaky::DESCRIPTOR];

pub struct Rig {
    pub engine: Arc<Engine>,
    pub app: Arc<App>,
    pub faults: Arc<Mutex<Faults>>,
    resources: Resources,
    meter: Meter,
    calls: tokio::sync::Mutex<mpsc::UnboundedReceiver<Vec<Asked>>>,
}

pub struct App {
    calls: mpsc::UnboundedSender<Vec<Asked>>,
    pub present: watch::Sender<bool>,
}

#[derive(Debug)]
pub struct Asked {
    pub topic: String,
    pub path: String,
    pub number: u32,
    pub attempt: u32,
    answer: oneshot::Sender<Answer>,
}

impl Asked {
    pub fn answer(self, answer: Answer) {
        drop(self.answer.send(answer));
    }

    pub fn succeed(self) {
        self.answer(Answer::Success);
    }

    pub fn fail(self, status: u16, retry_after: Option<Duration>) {
        self.answer(Answer::Failed(Failure {
            status: Some(Status::Http(status)),
            retry_after,
            response: format!("HTTP {status}"),
        }));
    }

    pub fn is_cancelled(&self) -> bool {
        self.answer.is_closed()
    }
}

#[async_trait]
impl Handler for App {
    async fn call(&self, call: &Call<'_>) -> Answer {
        self.call_bulk(std::slice::from_ref(call)).await.remove(0)
    }

    async fn call_bulk(&self, calls: &[Call<'_>]) -> Vec<Answer> {
        let ask = |call: &Call| {
            let number = serde_json::from_slice(&call.event.payload(&call.message.metadata).unwrap()).unwrap();
            let (answer, answered) = oneshot::channel();
            (
                Asked { topic: call.topic.into(), path: call.path.into(), number, attempt: call.attempt, answer },
                answered,
            )
        };
        let (asked, answers): (Vec<_>, Vec<_>) = calls.iter().map(ask).unzip();
        drop(self.calls.send(asked));
        let answers = futures_util::future::join_all(answers).await;
        answers.into_iter().map(|answer| answer.unwrap_or_else(|_| Answer::failed("broken"))).collect()
    }

    fn presence(&self) -> watch::Receiver<bool> {
        self.present.subscribe()
    }
}

/// A subscription with one route, and these settings.
pub fn spec(topic: &str, settings: &[(&str, &str)]) -> SubscriptionSpec {
    SubscriptionSpec {
        pubsub: "bus".into(),
        topic: topic.into(),
        metadata: settings.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        routes: vec![(String::new(), "/".into())],
        ..SubscriptionSpec::default()
    }
}

pub fn publication(number: u32, metadata: Metadata) -> Publication<'static> {
    let (payload, trace) = (number.to_string().into(), Cow::Owned(Default::default()));
    Publication { payload, content_type: "application/json", metadata, raw: false, trace }
}

#[derive(Default)]
pub struct Setup<'a> {
    /// The `policies` of a Resiliency resource. Those named `it` apply in both directions.
    pub policies: &'a str,
    /// The component's, as the items of a YAML list.
    pub options: &'a str,
    pub app_limit: Option<usize>,
    pub tally: Option<Arc<pillion_engine::Tally>>,
}

impl Setup<'_> {
    pub async fn start(self, subscriptions: impl IntoIterator<Item = SubscriptionSpec>) -> Rig {
        let kinds = [("timeouts", "timeout"), ("retries", "retry"), ("circuitBreakers", "circuitBreaker")];
        let used: String = kinds
            .iter()
            .filter(|(list, _)| self.policies.contains(list))
            .map(|(_, key)| format!("{key}: it, "))
            .collect();
        let (folder, Setup { policies, options, .. }) = (tempfile::tempdir().unwrap(), &self);
        let yaml = format!(
            "{{apiVersion: dapr.io/v1alpha1, kind: Component, metadata: {{name: bus}}, spec: {{type: pubsub.flaky, version: v1, metadata: [{options}]}}}}\n---\n\
             {{apiVersion: dapr.io/v1alpha1, kind: Resiliency, metadata: {{name: rules}}, spec: {{policies: {{{policies}}}, \
             targets: {{components: {{bus: {{inbound: {{{used}}}, outbound: {{{used}}}}}}}}}}}}}"
        );
        std::fs::write(folder.path().join("all.yaml"), yaml).unwrap();
        let sources = Sources { resource_paths: vec![folder.path().into()], ..Sources::default() };
        let resources = Loader::new(sources, Identity { app_id: "app".into(), ..Identity::default() }, DRIVERS).load();
        assert_eq!(resources.pubsubs.len(), 1, "{:?}", resources.diagnostics);

        let meter = Meter::new("app", "", Default::default());
        let engine = Arc::new(Engine::new(
            EngineSettings { app_id: "app".into(), max_calls: self.app_limit, tally: self.tally, ..Default::default() },
            &meter,
            Tracer::new("app", &Default::default()),
        ));
        let (sender, calls) = mpsc::unbounded_channel();
        let app = Arc::new(App { calls: sender, present: watch::Sender::new(true) });
        let rig = Rig { engine, app, faults: FAULTS.with(Arc::clone), resources, meter, calls: calls.into() };
        rig.declare(subscriptions).await;
        rig
    }
}

impl Rig {
    pub async fn with(subscription: SubscriptionSpec) -> Self {
        Setup::default().start([subscription]).await
    }

    pub async fn under(policies: &str, subscription: SubscriptionSpec) -> Self {
        Setup { policies, ..Setup::default() }.start([subscription]).await
    }

    pub async fn declare(&self, subscriptions: impl IntoIterator<Item = SubscriptionSpec>) {
        let checked: Vec<Arc<Subscription>> =
            subscriptions.into_iter().map(|spec| spec.check(Origin::Programmatic).unwrap().into()).collect();
        self.engine.apply(&self.resources, &checked, Some(&(self.app.clone() as _))).await;
    }

    pub async fn try_publish(&self, topic: &str, number: u32, metadata: Metadata) -> Result<(), PublishError> {
        self.engine.publisher("bus").unwrap().publish(topic, publication(number, metadata)).await
    }

    pub async fn publish(&self, topic: &str, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            self.try_publish(topic, number, Metadata::new()).await.unwrap();
        }
    }

    pub async fn bulk_within(&self, period: Duration) -> Option<Vec<Asked>> {
        timeout(period, self.calls.lock().await.recv()).await.ok().flatten()
    }

    pub async fn call_within(&self, period: Duration) -> Option<Asked> {
        self.bulk_within(period).await.map(|mut batch| batch.remove(0))
    }

    pub async fn call(&self) -> Asked {
        self.call_within(2 * HOUR).await.expect("a call")
    }

    /// The calls that come before a pause of `period`.
    pub async fn calls_until_quiet(&self, period: Duration) -> Vec<Asked> {
        let mut calls = Vec::new();
        while let Some(call) = self.call_within(period).await {
            calls.push(call);
        }
        calls
    }

    pub async fn expect_no_call(&self) {
        let call = self.call_within(2 * HOUR).await;
        assert!(call.is_none(), "{call:?}");
    }

    /// Waiting, and held.
    pub async fn backlog(&self, topic: &str) -> (u64, u64) {
        sleep(SECOND).await;
        let (pubsub, broker) = self.engine.brokers().remove(0);
        let backlog = broker.backlog(&pubsub.group(topic, &Metadata::new()), Queue::Live).await.unwrap();
        (backlog.waiting, backlog.running.unwrap())
    }

    /// The reason and the attempts of each dead letter in a queue.
    pub async fn letters(&self, topic: &str, queue: Queue) -> Vec<(String, u32)> {
        sleep(SECOND).await;
        let (pubsub, broker) = self.engine.brokers().remove(0);
        let page = broker.peek(&pubsub.group(topic, &Metadata::new()), queue, None, 1000).await.unwrap();
        let records = page.iter().map(|letter| DeadLetter::read(&letter.message.metadata).expect("a record"));
        records.map(|record| (record.reason, record.attempts)).collect()
    }

    /// The sum of the series whose lines hold all of `words`.
    pub fn metric(&self, words: &[&str]) -> f64 {
        let text = self.meter.render();
        let lines = text.lines().filter(|line| !line.starts_with('#') && words.iter().all(|word| line.contains(word)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
