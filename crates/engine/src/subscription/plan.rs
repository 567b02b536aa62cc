//! A subscription's settings, worked out from all the places that have a say in them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use pillion_config::{Origin, Subscription};
use pillion_core::{Group, Lanes};
use tokio::sync::OnceCell;

use super::once::Once;
use super::ration::Rate;
use crate::backoff::Backoff;
use crate::board::Desk;
use crate::component::Component;
use crate::engine::Shared;
use crate::handler::Handler;
use crate::slots::{Limit, Slots};

const DEFAULT_ATTEMPTS: u32 = 10;
const DEFAULT_EXPECTED_DURATION: Duration = Duration::from_secs(3600);
const DEFAULT_IDEMPOTENCY_TTL: Duration = Duration::from_hours(24);

pub struct Plan {
    pub shared: Arc<Shared>,
    pub subscription: Arc<Subscription>,
    pub component: Arc<Component>,
    pub handler: Arc<dyn Handler>,
    pub group: Group,
    pub desk: Arc<Desk>,
    own_limit: Arc<Limit>,
    pub slots: Slots,
    /// No limit is written for this stream, so it starts with one event at a time.
    pub widens: bool,
    /// The most messages in one call.
    pub per_call: usize,
    /// `None` means no limit.
    pub attempts: Option<u32>,
    pub backoff: Backoff,
    pub deadline: Option<Duration>,
    pub expected_duration: Duration,
    pub once: Option<Once>,
    pub rate: Option<Rate>,
    pub unwrap: bool,
    /// Only one that can be used; without it, dead letters are parked.
    pub dead_letter_topic: Option<String>,
    pub dead_letter_group_made: OnceCell<()>,
}

impl Plan {
    pub fn new(
        shared: &Arc<Shared>,
        subscription: Arc<Subscription>,
        component: Arc<Component>,
        handler: Arc<dyn Handler>,
        before: Option<&Self>,
    ) -> Self {
        let (spec, profile) = (&component.spec, component.broker().profile());
        let settings = subscription.settings.or(&spec.defaults);

        let limit = component.handler_limit();
        let component_limits = limit.written || settings.max_concurrency.is_none();
        let own_calls = [settings.max_concurrency, component_limits.then_some(limit.calls)].into_iter().flatten().min();
        let own_calls = own_calls.unwrap_or(limit.calls);
        let own_limit = before.map_or_else(|| Limit::new(own_calls), |old| old.own_limit.clone());
        own_limit.resize(own_calls);
        let shared_limit = (component_limits && limit.shared).then(|| component.shared_limit.clone());

        // A topic that is its own dead-letter topic would send its failures round for ever.
        let dead_letter_topic = subscription.dead_letter_topic.clone().filter(|topic| *topic != subscription.topic);
        let mut group = spec.group(&subscription.topic, &subscription.metadata);
        let ordered = component.broker().orders(&group);
        let retry = spec.inbound.retry.as_ref();
        let attempts = match (settings.max_attempts, retry, profile.deliveries) {
            (Some(0), ..) => None,
            (Some(written), ..) => Some(written),
            (None, Some(retry), deliveries) => {
                retry.max_retries.map(|most| most.saturating_add(deliveries.unwrap_or(1)))
            }
            (None, None, _) if dead_letter_topic.is_some() && profile.deliveries.is_none() => Some(1),
            (None, None, Some(deliveries)) => Some(deliveries),
            (None, None, None) => (!ordered).then_some(DEFAULT_ATTEMPTS),
        };

        let per_call =
            subscription.bulk.map_or(1, |bulk| bulk.max_messages.min(profile.bulk_limit.unwrap_or(usize::MAX)));
        // Some brokers count their limits in calls, also where they keep no order.
        if ordered || per_call > 1 {
            let by_key = settings.max_concurrency.is_some_and(|calls| calls > 1);
            group = group.with_lanes(Lanes { by_key, per_call });
        }
        let ledger = component.ledger(&subscription.settings);
        let remember = settings.idempotency_ttl.unwrap_or(DEFAULT_IDEMPOTENCY_TTL);
        let once = settings.idempotency_key.map(|key| {
            Once::new(
                key,
                ledger.clone().expect("a subscription with a key and no store does not run"),
                remember,
                profile.recovery,
            )
        });
        let written_backoff = || component.broker().retry_pauses().map_or(Backoff::DELIVERY, Backoff::from);
        let desk = before.map_or_else(|| shared.board.open_desk(subscription.clone()), |old| old.desk.clone());
        *desk.subscription.lock() = subscription.clone();
        Self {
            shared: shared.clone(),
            desk,
            group,
            slots: Slots([Some(own_limit.clone()), shared_limit, shared.app_limit.clone()]),
            own_limit,
            widens: subscription.origin == Origin::Streaming
                && settings.max_concurrency.is_none()
                && !limit.written
                && !shared.has_written_limit,
            per_call,
            attempts,
            backoff: retry.map_or_else(written_backoff, |retry| retry.pause.into()),
            deadline: spec.call_deadline(profile),
            expected_duration: settings.expected_duration.unwrap_or(DEFAULT_EXPECTED_DURATION),
            once,
            rate: settings.call_interval.map(|interval| Rate { interval, ledger }),
            unwrap: settings.unwrap == Some(true),
            dead_letter_topic,
            dead_letter_group_made: OnceCell::new(),
            subscription,
            component,
            handler,
        }
    }

    /// The component and the topic, as metrics name a subscription.
    pub fn labels(&self) -> [&str; 2] {
        [&self.subscription.pubsub, &self.subscription.topic]
    }

    pub fn is_held(&self) -> bool {
        let ([pubsub, topic], holds) = (self.labels(), self.shared.board.holds.borrow());
        holds.all || holds.pauses.cover(&self.shared.app_id, pubsub, topic)
    }

    /// Only a dead letter has a `reason`.
    pub fn count_ending(&self, ending: &str, reason: &str) {
        let [pubsub, topic] = self.labels();
        self.shared.metrics.endings.count([pubsub, topic, ending, reason]);
        self.desk.ended.fetch_add(1, Ordering::Relaxed);
        self.desk.dead_letters.fetch_add((!reason.is_empty()).into(), Ordering::Relaxed);
        self.shared.tally.iter().for_each(|tally| tally.end(!reason.is_empty()));
    }

    /// A key that only this subscription's replicas share. It is a hash, so the store holds none of the user's data.
    pub fn ledger_key(&self, kind: &str, name: &str) -> String {
        let [pubsub, topic] = self.labels();
        let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
        for part in [&self.shared.namespace, &self.group.consumer_id, pubsub, topic, name] {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part.as_bytes());
        }
        let half = hash.finish().as_ref().first_chunk().copied().expect("SHA-256 has 32 bytes");
        format!("{kind}-{:032x}", u128::from_be_bytes(half))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [pubsub, topic] = self.labels();
        write!(f, "the subscription to {topic:?} on {pubsub:?}")
    }
}
