//! The driver against a real server, beside plain librdkafka clients that stand for other programs.

mod access;
mod groups;
mod records;

use std::sync::Arc;

use pillion_core::{Broker, Group, Message, Queue};
use pillion_kafka::DESCRIPTOR;
use pillion_testkit::conformance::{Member, group};
use pillion_testkit::kafka::{Kafka, KafkaServer};
use pillion_testkit::{TestBroker, assert_options_documented};
use rdkafka::ClientConfig;

/// A topic of the test's own, and a group on it.
struct Scene {
    server: Arc<KafkaServer>,
    test: TestBroker,
    group: Group,
    topic: String,
}

impl Scene {
    async fn new(partitions: u32) -> Self {
        // As the driver does, since a foreign client may be the first.
        openssl_sys::init();
        let kafka = Kafka::shared().await;
        let (server, test) = (kafka.server.clone(), TestBroker::on(kafka));
        let topic = test.create_topic("jobs", partitions).await;
        Self { server, group: group(&topic, &test.name("worker")), topic, test }
    }

    fn open(&self, options: &[(&str, &str)]) -> Arc<dyn Broker> {
        (DESCRIPTOR.open)(&self.test.options().iter().chain(options.iter().copied()).collect()).unwrap()
    }

    async fn join(&self, broker: &Arc<dyn Broker>) -> Member {
        Member::join(&**broker, &self.group, Queue::Live).await
    }

    async fn backlog(&self, broker: &Arc<dyn Broker>) -> u64 {
        broker.backlog(&self.group, Queue::Live).await.unwrap().waiting
    }

    /// For a client that is not Pillion.
    fn foreign(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", self.test.options().get("brokers").unwrap()).clone()
    }
}

fn message(body: &str, metadata: &[(&str, &str)]) -> Message {
    let metadata = metadata.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Message { metadata, ..Message::new(body.to_owned()) }
}

#[test]
fn the_docs_list_every_option() {
    assert_options_documented(&DESCRIPTOR, include_str!("../../../../../docs/brokers/kafka.md"));
}
