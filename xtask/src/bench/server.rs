//! The broker of a run, and the component that points at it. Every sidecar gets the same options.

use std::ops::Range;

use anyhow::{Context, Result};
use pillion_testkit::azure::ServiceBus;
use pillion_testkit::{RedisServer, TestBroker, eventually, gcp, jetstream, kafka, rabbitmq};

use super::payload::{DIGITS, Payloads};
use super::scenario::{Broker, PUBSUB, Scenario};

const PARTITIONS: u32 = 4;
const FILL_AT_ONCE: usize = 20_000;

pub struct Server {
    broker: TestBroker,
    kind: Broker,
}

impl Server {
    pub async fn start(kind: Broker) -> Self {
        let broker = match kind {
            Broker::Redis { .. } => TestBroker::on(RedisServer::start_with(&["--appendonly", "no"]).await),
            Broker::RabbitMq => rabbitmq::broker().await,
            Broker::Kafka => kafka::broker().await,
            Broker::Gcp => gcp::broker().await,
            Broker::JetStream { .. } => jetstream::broker().await,
            Broker::ServiceBusTopics => ServiceBus::topics_made_beforehand(&[]).await,
            Broker::ServiceBusQueues => ServiceBus::queues_made_beforehand().await,
            Broker::EventHubs => TestBroker::on(pillion_testkit::azure::EventHubs::start().await),
            Broker::InMemory => TestBroker::in_memory(),
            Broker::Embedded => TestBroker::sqlite(),
        };
        Self { broker, kind }
    }

    /// Whether it takes so long to start and warm up that a scenario's runs share it.
    pub fn is_slow_to_start(&self) -> bool {
        matches!(self.kind, Broker::RabbitMq | Broker::Kafka | Broker::Gcp)
    }

    /// Makes a topic, and gives the component a group of the same name.
    pub async fn prepare(self, name: &str, subscriptions: usize) -> (Self, String) {
        // On Event Hubs, daprd takes one more partition every ten seconds.
        let partitions = if self.kind == Broker::EventHubs { 1 } else { PARTITIONS };
        let topic = self.broker.create_topic(name, partitions).await;
        let mut options = vec![("consumerID", topic.as_str())];
        options.extend_from_slice(match self.kind {
            Broker::Redis { tuned: true } => &[("concurrency", "256")],
            Broker::RabbitMq => &[
                ("durable", "true"),
                ("deletedWhenUnused", "false"),
                ("deliveryMode", "2"),
                ("publisherConfirm", "true"),
                ("prefetchCount", "255"),
                ("concurrencyMode", "parallel"),
            ],
            Broker::Kafka => &[("initialOffset", "oldest")],
            Broker::JetStream { .. } => &[("concurrencyMode", "parallel"), ("maxAckPending", "256")],
            Broker::ServiceBusTopics | Broker::ServiceBusQueues => &[("maxConcurrentHandlers", "256")],
            Broker::EventHubs => &[("consumerGroup", "bench"), ("getAllMessageProperties", "false")],
            Broker::Redis { tuned: false } | Broker::Gcp | Broker::InMemory | Broker::Embedded => &[],
        });
        // Each of daprd's subscriptions blocks a connection of a pool that by default has ten for each core.
        let pool_size = (subscriptions + 100).to_string();
        if subscriptions > 1 {
            options.push(("poolSize", &pool_size));
        }
        if self.kind == (Broker::JetStream { named: true }) {
            options.extend([("durableName", topic.as_str()), ("queueGroupName", topic.as_str())]);
        }
        let broker = options.into_iter().fold(self.broker, |broker, (name, value)| broker.with_option(name, value));
        (Self { broker, ..self }, topic)
    }

    pub fn component(&self) -> String {
        self.broker.component(PUBSUB)
    }

    pub fn pid(&self) -> Option<u32> {
        self.broker.backend().server_pid()
    }

    /// Waits until no message is left unacknowledged, where the broker is asked easily.
    pub async fn settled(&mut self, scenario: &Scenario) -> Result<()> {
        let Some(redis) = self.broker.server() else { return Ok(()) };
        let group = scenario.topic;
        for topic in &Vec::from_iter(scenario.topic_names()) {
            let settled =
                async || redis.command::<Vec<()>>(&["XPENDING", topic, group, "-", "+", "1"]).await.is_empty();
            tokio::time::timeout(super::trial::PATIENCE, eventually("every acknowledgement", settled)).await?;
        }
        Ok(())
    }

    /// Adds these messages to the stream, as a sidecar would have.
    pub async fn fill(&mut self, topic: &str, payloads: &Payloads, numbers: Range<usize>) -> Result<()> {
        let redis = self.broker.server().context("a backlog needs Redis")?;
        let script = format!(
            "for number = tonumber(ARGV[1]), tonumber(ARGV[2]) - 1 do
                 local digits = string.format('%0{DIGITS}d', number)
                 redis.call('XADD', KEYS[1], '*', 'data', ARGV[3] .. digits .. ARGV[4] .. digits .. ARGV[5])
             end"
        );
        let [start, middle, end] = &payloads.envelope_parts(topic);
        for first in numbers.clone().step_by(FILL_AT_ONCE) {
            let [first, last] = [first, numbers.end.min(first + FILL_AT_ONCE)].map(|number| number.to_string());
            redis.command::<()>(&["EVAL", &script, "1", topic, &first, &last, start, middle, end]).await;
        }
        Ok(())
    }

    /// Drops the stream's entries, once all are acknowledged.
    pub async fn empty(&mut self, scenario: &Scenario) -> Result<()> {
        self.settled(scenario).await?;
        let redis = self.broker.server().context("a long run needs Redis")?;
        redis.command::<()>(&["XTRIM", scenario.topic, "MAXLEN", "0"]).await;
        Ok(())
    }
}
