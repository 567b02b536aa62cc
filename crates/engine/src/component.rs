//! A pub/sub component at run time: its broker, its shared limit and its policies.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pillion_config::{Claims, Policies, PubSub, Settings};
use pillion_core::{Broker, HandlerLimit, Ledger, OptionError};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::Backoff;
use crate::breaker::Breaker;
use crate::engine::Shared;
use crate::metrics::PolicyMeter;
use crate::slots::Limit;
use crate::{Problems, Trouble};

pub struct Component {
    pub spec: Arc<PubSub>,
    pub link: Arc<Link>,
    /// The limit that all of its subscriptions share, where the broker's option means that.
    pub shared_limit: Arc<Limit>,
    pub inbound: Guard,
    pub outbound: Guard,
    /// By the name of a `claimStore`; the broker's own has none.
    ledgers: Mutex<HashMap<String, Option<Arc<dyn Ledger>>>>,
}

/// The connection, which lasts through any reload that leaves the driver's options alone.
pub struct Link {
    pub broker: Arc<dyn Broker>,
    /// True once the broker has answered.
    pub reached: watch::Receiver<bool>,
    _first_contact: AbortOnDropHandle<()>,
}

/// The run-time state of one direction's Resiliency policies.
pub struct Guard {
    pub breaker: Option<Breaker>,
    pub meter: PolicyMeter,
    written: Vec<&'static str>,
}

impl Component {
    pub fn open(
        spec: Arc<PubSub>,
        before: Option<&Self>,
        resiliency: &str,
        shared: &Shared,
    ) -> Result<Self, Vec<OptionError>> {
        let link = match before.filter(|old| old.spec.driver == spec.driver && old.spec.options == spec.options) {
            Some(old) => old.link.clone(),
            None => Arc::new(Link::new((spec.driver.open)(&spec.options)?, spec.name.clone(), shared.problems.clone())),
        };
        let calls = link.broker.profile().handler_limit.calls;
        let shared_limit = before.map_or_else(|| Limit::new(calls), |old| old.shared_limit.clone());
        shared_limit.resize(calls);
        let guard = |policies, direction| {
            let (resource, target) = (resiliency.to_owned(), format!("Pubsub_{}", spec.name));
            Guard::new(policies, PolicyMeter { metrics: shared.metrics.clone(), resource, direction, target })
        };
        let (inbound, outbound) = (guard(&spec.inbound, "inbound"), guard(&spec.outbound, "outbound"));
        Ok(Self { spec, link, shared_limit, inbound, outbound, ledgers: Mutex::default() })
    }

    pub fn broker(&self) -> &dyn Broker {
        &*self.link.broker
    }

    /// Where a subscription with these settings keeps its claims. Each store is opened once.
    pub fn ledger(&self, settings: &Settings) -> Option<Arc<dyn Ledger>> {
        let named = match self.spec.claims(settings).ok()? {
            Claims::Nowhere => return None,
            Claims::InItsBroker => None,
            Claims::In(store) => Some(store),
        };
        let open = || named.map_or_else(|| self.broker().ledger(), |store| (store.driver.open)(&store.options).ok());
        self.ledgers
            .lock()
            .entry(named.map(|store| store.name.clone()).unwrap_or_default())
            .or_insert_with(open)
            .clone()
    }

    pub fn handler_limit(&self) -> HandlerLimit {
        self.broker().profile().handler_limit
    }
}

impl Link {
    fn new(broker: Arc<dyn Broker>, name: String, problems: Arc<Problems>) -> Self {
        let (announce, reached) = watch::channel(false);
        let contacted = broker.clone();
        let first_contact = tokio::spawn(async move {
            let mut failures = 0;
            while let Err(error) = contacted.ping().await {
                failures += 1;
                let cause = format!("pub/sub {name:?} cannot reach its broker, and keeps trying: {error}");
                problems.raise(Trouble::BrokerAbsent, &[&name], cause);
                tokio::time::sleep(Backoff::RECONNECT.after(failures)).await;
            }
            if failures > 0 {
                problems.clear(Trouble::BrokerAbsent, &[&name]);
                tracing::info!("pub/sub {name:?} has reached its broker");
            }
            announce.send_replace(true);
        });
        Self { broker, reached, _first_contact: AbortOnDropHandle::new(first_contact) }
    }
}

impl Guard {
    fn new(policies: &Policies, meter: PolicyMeter) -> Self {
        let kinds = [
            policies.timeout.map(|_| "timeout"),
            policies.retry.as_ref().map(|_| "retry"),
            policies.breaker.as_ref().map(|_| "circuitbreaker"),
        ];
        let breaker = policies.breaker.clone().map(|policy| Breaker::new(policy, meter.clone()));
        Self { breaker, meter, written: kinds.into_iter().flatten().collect() }
    }

    pub fn count_use(&self) {
        self.written.iter().for_each(|kind| self.meter.used(kind));
    }
}
