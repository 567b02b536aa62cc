//! The components and subscriptions in force, and changing them while messages flow.

mod operate;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture, join_all};
use parking_lot::{Mutex, RwLock};
use pillion_config::{Origin, PubSub, Resources, Subscription};
use pillion_core::{Broker, Queue};
use pillion_telemetry::Tracer;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Problems;
use crate::board::Board;
use crate::component::Component;
use crate::handler::Handler;
use crate::meter::Meter;
use crate::metrics::Metrics;
use crate::publish::Publisher;
use crate::slots::Limit;
use crate::subscription::{Plan, Running, Tenancies};
use crate::tally::Tally;

/// How long a change waits for its subscriptions to be live, so that a broker which is down holds up nothing else.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct EngineSettings {
    pub app_id: String,
    pub namespace: String,
    /// The most calls at once, across all subscriptions.
    pub max_calls: Option<usize>,
    /// Another such limit, which says nothing of what the app can take.
    pub cap: Option<usize>,
    /// For a sidecar that runs to completion.
    pub tally: Option<Arc<Tally>>,
}

pub struct Engine {
    shared: Arc<Shared>,
    components: RwLock<HashMap<String, Arc<Component>>>,
    subscriptions: Mutex<Subscriptions>,
    listing: Mutex<Listing>,
    tasks: TaskTracker,
    /// Fires when a drain has ended.
    drained: CancellationToken,
}

/// What every publish and delivery may use.
pub(crate) struct Shared {
    pub app_id: String,
    pub namespace: String,
    pub tally: Option<Arc<Tally>>,
    pub metrics: Arc<Metrics>,
    pub app_limit: Option<Arc<Limit>>,
    /// The user has said how many calls the app can take.
    pub has_written_limit: bool,
    pub board: Board,
    pub problems: Arc<Problems>,
    pub tenancies: Tenancies,
    /// Fires when a drain begins.
    pub stopping: CancellationToken,
    tracer: RwLock<Arc<Tracer>>,
    start: std::sync::OnceLock<future::Shared<BoxFuture<'static, ()>>>,
}

#[derive(Default)]
struct Subscriptions {
    wanted: BTreeMap<Key, (Arc<Subscription>, Arc<dyn Handler>)>,
    running: HashMap<Key, Running>,
    streams_opened: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Key {
    App { pubsub: String, topic: String },
    Stream(u64),
}

/// What the metadata API shows: all that is declared, running or not.
#[derive(Clone, Default)]
pub struct Listing {
    pub pubsubs: Vec<Arc<PubSub>>,
    pub subscriptions: Vec<Arc<Subscription>>,
}

#[derive(Debug, thiserror::Error)]
pub enum SubscribeError {
    #[error("there is no such pub/sub")]
    UnknownPubSub,
    #[error("the topic is outside this app's scopes")]
    Forbidden,
    #[error("{0}")]
    Unusable(String),
    #[error("the sidecar is stopping")]
    Draining,
}

/// A streaming subscription, which ends when this is dropped.
pub struct Stream {
    engine: Arc<Engine>,
    key: Key,
}

impl Engine {
    pub fn new(
        EngineSettings { app_id, namespace, max_calls, cap, tally }: EngineSettings,
        meter: &Meter,
        tracer: Tracer,
    ) -> Self {
        let shared = Shared {
            app_id,
            namespace,
            tally,
            metrics: Arc::new(Metrics::new(meter)),
            app_limit: max_calls.into_iter().chain(cap).min().map(Limit::new),
            has_written_limit: max_calls.is_some(),
            board: Board::default(),
            problems: Arc::default(),
            tenancies: Tenancies::default(),
            stopping: CancellationToken::new(),
            tracer: RwLock::new(Arc::new(tracer)),
            start: Default::default(),
        };
        Self {
            shared: Arc::new(shared),
            components: Default::default(),
            subscriptions: Default::default(),
            listing: Default::default(),
            tasks: TaskTracker::new(),
            drained: CancellationToken::new(),
        }
    }

    pub fn tracer(&self) -> Arc<Tracer> {
        self.shared.tracer()
    }

    pub fn set_tracer(&self, tracer: Tracer) {
        *self.shared.tracer.write() = Arc::new(tracer);
    }

    /// Makes publishes wait for `gate`, which the first of them starts.
    pub fn hold_publishes_until(&self, gate: impl Future<Output = ()> + Send + 'static) {
        self.shared.start.get_or_init(|| gate.boxed().shared());
    }

    pub fn publisher(&self, pubsub: &str) -> Option<Publisher<'_>> {
        Some(Publisher { shared: &self.shared, component: self.components.read().get(pubsub)?.clone() })
    }

    pub fn brokers(&self) -> Vec<(Arc<PubSub>, Arc<dyn Broker>)> {
        self.components
            .read()
            .values()
            .map(|component| (component.spec.clone(), component.link.broker.clone()))
            .collect()
    }

    /// Puts these components and the app's subscriptions in force, and leaves alone whatever has not
    /// changed. Running calls are never disturbed. Without an `app` the subscriptions are only listed.
    pub async fn apply(&self, resources: &Resources, declared: &[Arc<Subscription>], app: Option<&Arc<dyn Handler>>) {
        self.open_components(resources);
        let subscriptions = by_precedence(declared);
        {
            let mut state = self.subscriptions.lock();
            state.wanted.retain(|key, _| matches!(key, Key::Stream(_)));
            for (subscription, app) in subscriptions.iter().zip(app.into_iter().cycle()) {
                let key = Key::App { pubsub: subscription.pubsub.clone(), topic: subscription.topic.clone() };
                state.wanted.insert(key, (subscription.clone(), app.clone()));
            }
            let keys: Vec<Key> = state.wanted.keys().chain(state.running.keys()).cloned().collect();
            keys.into_iter().for_each(|key| self.reconcile(&mut state, key));
        }
        let _ = timeout(SETTLING, self.subscriptions_live()).await;
        *self.listing.lock() = Listing { pubsubs: resources.pubsubs.clone(), subscriptions };
    }

    fn open_components(&self, resources: &Resources) {
        // All Resiliency resources make one set of policies, which daprd's metrics name after the last.
        let resiliency = resources.resiliency_names.last().map_or("", String::as_str);
        let mut components = self.components.write();
        let mut before = std::mem::take(&mut *components);
        for spec in &resources.pubsubs {
            let component = match before.remove(&spec.name) {
                Some(same) if same.spec == *spec => Some(same),
                old => match Component::open(spec.clone(), old.as_deref(), resiliency, &self.shared) {
                    Ok(opened) => Some(Arc::new(opened)),
                    Err(errors) => {
                        errors.iter().for_each(|error| tracing::error!("pub/sub {:?}: {error}", spec.name));
                        old
                    }
                },
            };
            components.extend(component.map(|component| (spec.name.clone(), component)));
        }
    }

    /// Starts, changes or stops one subscription, so that it runs as wanted.
    fn reconcile(&self, state: &mut Subscriptions, key: Key) {
        let running = state.running.remove(&key);
        let wanted = state.wanted.get(&key).filter(|_| !self.shared.stopping.is_cancelled()).and_then(
            |(subscription, handler)| {
                let component = self.components.read().get(&subscription.pubsub)?.clone();
                let usable = component.spec.scopes.may_subscribe(&subscription.topic)
                    && !subscription.routes.is_empty()
                    && component.spec.claims(&subscription.settings).is_ok();
                usable.then(|| (subscription.clone(), component, handler.clone()))
            },
        );
        let stays =
            |running: &Running| wanted.as_ref().is_some_and(|(it, component, _)| running.follows(it, component));
        if let Some(old) = running.as_ref().filter(|running| !stays(running)) {
            self.shared.problems.clear_subscription(&old.plan().labels().map(String::from));
        }
        let Some((subscription, component, handler)) = wanted else { return };
        let running = match running {
            Some(running) if running.follows(&subscription, &component) => running,
            Some(running) => {
                let plan = Plan::new(&self.shared, subscription, component, handler, Some(&running.plan()));
                running.change(plan, &self.tasks)
            }
            None => Running::start(Plan::new(&self.shared, subscription, component, handler, None), &self.tasks),
        };
        state.running.insert(key, running);
    }

    /// Adds a streaming subscription, and returns once messages wait for it.
    pub async fn subscribe(
        self: &Arc<Self>,
        subscription: Subscription,
        handler: Arc<dyn Handler>,
    ) -> Result<Stream, SubscribeError> {
        let spec = self.publisher(&subscription.pubsub).ok_or(SubscribeError::UnknownPubSub)?.component.spec.clone();
        if !spec.scopes.may_subscribe(&subscription.topic) {
            return Err(SubscribeError::Forbidden);
        }
        spec.claims(&subscription.settings)
            .map_err(|(cause, remedy)| SubscribeError::Unusable(format!("{cause}; {remedy}")))?;
        let (stream, live) = {
            let mut state = self.subscriptions.lock();
            state.streams_opened += 1;
            let key = Key::Stream(state.streams_opened);
            state.wanted.insert(key.clone(), (Arc::new(subscription), handler));
            self.reconcile(&mut state, key.clone());
            let live = state.running.get(&key).map(Running::live);
            (Stream { engine: self.clone(), key }, live)
        };
        match live {
            Some(live) if comes_true(live.clone()).await => Ok(stream),
            _ => Err(SubscribeError::Draining),
        }
    }

    pub fn listing(&self) -> Listing {
        let mut listing = self.listing.lock().clone();
        let state = self.subscriptions.lock();
        let streams = state.wanted.range(Key::Stream(0)..).map(|(_, (subscription, _))| subscription.clone());
        listing.subscriptions.extend(streams);
        listing
    }

    /// Waits until every broker has answered once and every subscription has joined its group.
    pub async fn ready(&self) {
        let reached: Vec<_> = self.components.read().values().map(|component| component.link.reached.clone()).collect();
        join_all(reached.into_iter().map(comes_true)).await;
        self.subscriptions_live().await;
    }

    async fn subscriptions_live(&self) {
        let live: Vec<_> = self.subscriptions.lock().running.values().map(Running::live).collect();
        join_all(live.into_iter().map(comes_true)).await;
    }

    /// Whether any subscription has messages waiting at its broker. A broker that does not answer may have.
    pub async fn has_backlog(&self) -> bool {
        let answers = join_all(
            self.plans().into_iter().map(async |plan| plan.component.broker().backlog(&plan.group, Queue::Live).await),
        )
        .await;
        answers
            .into_iter()
            .any(|answer| answer.map_or_else(|error| error.is_transient(), |backlog| backlog.waiting > 0))
    }

    fn plans(&self) -> Vec<Arc<Plan>> {
        self.subscriptions.lock().running.values().map(Running::plan).collect()
    }

    /// Stops fetching for good, hands back what has not started, and returns when the running calls
    /// have ended and are settled. Publishing goes on.
    pub async fn drain(&self) {
        self.shared.stopping.cancel();
        self.subscriptions.lock().running.clear();
        self.tasks.close();
        self.tasks.wait().await;
        self.drained.cancel();
    }

    pub async fn draining(&self) {
        self.shared.stopping.cancelled().await;
    }

    pub async fn drained(&self) {
        self.drained.cancelled().await;
    }
}

impl Shared {
    pub fn tracer(&self) -> Arc<Tracer> {
        self.tracer.read().clone()
    }

    pub async fn wait_for_start(&self) {
        if let Some(gate) = self.start.get().filter(|gate| gate.peek().is_none()) {
            gate.clone().await;
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut state = self.engine.subscriptions.lock();
        state.wanted.remove(&self.key);
        state.running.remove(&self.key);
    }
}

/// False if the sender goes first.
async fn comes_true(mut flag: watch::Receiver<bool>) -> bool {
    flag.wait_for(|flag| *flag).await.is_ok()
}

/// One subscription for each topic: of the files' the first wins, of the app's own the last, and
/// the app's own win over the files'.
fn by_precedence(declared: &[Arc<Subscription>]) -> Vec<Arc<Subscription>> {
    let mut chosen: Vec<Arc<Subscription>> = Vec::new();
    let mut places = HashMap::new();
    for subscription in declared {
        let place = *places.entry((&subscription.pubsub, &subscription.topic)).or_insert(chosen.len());
        if place == chosen.len() {
            chosen.push(subscription.clone());
        } else if subscription.origin == Origin::Programmatic {
            chosen[place] = subscription.clone();
        }
    }
    chosen
}
