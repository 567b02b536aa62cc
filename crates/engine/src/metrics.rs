//! What the engine counts: Dapr's series under Dapr's names, then our own.

use std::sync::Arc;

use crate::meter::{Counter, Family, Gauge, Meter, Timing};

pub struct Metrics {
    pub egress: Family<Timing, 3>,
    pub egress_bulk: Family<Timing, 3>,
    pub ingress: Family<Timing, 4>,
    pub ingress_bulk: Family<Timing, 3>,
    pub ingress_bulk_events: Family<Counter, 3>,
    policy_uses: Family<Counter, 5>,
    policy_activations: Family<Counter, 5>,
    breaker_states: Family<Gauge, 5>,

    pub endings: Family<Counter, 4>,
    pub attempts: Family<Counter, 2>,
    pub running: Family<Gauge, 2>,
    pub backlog: Family<Gauge, 3>,
    pub oldest: Family<Gauge, 2>,
    pub lost_leases: Family<Counter, 2>,
    pub overdue: Family<Counter, 2>,
    pub overdue_now: Family<Gauge, 2>,
    pub unsubscribed: Family<Counter, 2>,
}

impl Metrics {
    pub fn new(meter: &Meter) -> Self {
        let meter = meter.in_namespace();
        let topic = ["component", "topic"];
        let egress = ["component", "topic", "success"];
        let bulk = ["component", "topic", "process_status"];
        let policy = ["name", "policy", "flow_direction", "target", "status"];
        Self {
            egress: meter.timings(
                ["dapr_component_pubsub_egress_count", "dapr_component_pubsub_egress_latencies"],
                "Single publishes",
                egress,
            ),
            egress_bulk: meter.timings(
                ["dapr_component_pubsub_egress_bulk_count", "dapr_component_pubsub_egress_bulk_latencies"],
                "Bulk publishes",
                egress,
            ),
            ingress: meter.timings(
                ["dapr_component_pubsub_ingress_count", "dapr_component_pubsub_ingress_latencies"],
                "Single deliveries, by their result",
                ["component", "topic", "process_status", "status"],
            ),
            ingress_bulk: meter.timings(
                ["dapr_component_pubsub_ingress_bulk_count", "dapr_component_pubsub_ingress_bulk_latencies"],
                "Bulk deliveries",
                bulk,
            ),
            ingress_bulk_events: meter.counters(
                "dapr_component_pubsub_ingress_bulk_event_count",
                "Messages in bulk deliveries, by their result",
                bulk,
            ),
            policy_uses: meter.counters("dapr_resiliency_count", "Operations run under a policy", policy),
            policy_activations: meter.counters(
                "dapr_resiliency_activations_total",
                "Times a policy stepped in",
                policy,
            ),
            breaker_states: meter.gauges("dapr_resiliency_cb_state", "1 for the state that a breaker is in", policy),

            endings: meter.counters(
                "pillion_messages_total",
                "Messages by how they ended, and for dead letters why",
                ["component", "topic", "ending", "reason"],
            ),
            attempts: meter.counters("pillion_attempts_total", "Attempts that reached the app", topic),
            running: meter.gauges("pillion_running_calls", "Calls to the app now running", topic),
            backlog: meter.gauges(
                "pillion_backlog_messages",
                "Messages at the broker for all replicas: waiting, running or dead",
                ["component", "topic", "state"],
            ),
            oldest: meter.gauges(
                "pillion_oldest_message_age_seconds",
                "The age of the first unfinished message",
                topic,
            ),
            lost_leases: meter.counters(
                "pillion_lost_leases_total",
                "Messages that went to another consumer while held",
                topic,
            ),
            overdue: meter.counters(
                "pillion_overdue_calls_total",
                "Calls that outlasted their expected duration",
                topic,
            ),
            overdue_now: meter.gauges("pillion_overdue_running_calls", "Overdue calls that are still running", topic),
            unsubscribed: meter.counters(
                "pillion_unsubscribed_publishes_total",
                "Messages published to a topic that had no subscription",
                topic,
            ),
        }
    }
}

/// Counts what the Resiliency policies of one component do in one direction.
#[derive(Clone)]
pub struct PolicyMeter {
    pub metrics: Arc<Metrics>,
    pub resource: String,
    pub direction: &'static str,
    pub target: String,
}

impl PolicyMeter {
    fn labels<'a>(&'a self, policy: &'a str, status: &'a str) -> [&'a str; 5] {
        [&self.resource, policy, self.direction, &self.target, status]
    }

    pub fn used(&self, policy: &str) {
        self.metrics.policy_uses.count(self.labels(policy, ""));
    }

    pub fn activated(&self, policy: &str, status: &str) {
        self.metrics.policy_activations.count(self.labels(policy, status));
    }

    pub fn breaker_is(&self, current: &str) {
        for state in ["closed", "half-open", "open"] {
            self.metrics
                .breaker_states
                .with(self.labels("circuitbreaker", state), |gauge| gauge.set((state == current).into()));
        }
    }
}
