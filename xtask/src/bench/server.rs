//! The broker of a run, and the component that points at it. Every sidecar gets the same options.

use anyhow::Result;
use pillion_testkit::azure::ServiceBus;
use pillion_testkit::{RedisServer, TestBroker, eventually, gcp, jetstream, kafka, rabbitmq};

use super::scenario::{Broker, PUBSUB};

const PARTITIONS: u32 = 4;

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
    pub async fn prepare(self, name: &str) -> (Self, String) {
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
    pub async fn settled(&mut self, topic: &str) -> Result<()> {
        let Some(redis) = self.broker.server() else { return Ok(()) };
        let settled = async || redis.command::<Vec<()>>(&["XPENDING", topic, topic, "-", "+", "1"]).await.is_empty();
        Ok(tokio::time::timeout(super::trial::PATIENCE, eventually("every acknowledgement", settled)).await?)
    }
}
