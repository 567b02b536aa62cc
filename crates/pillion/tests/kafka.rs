//! Kafka, through the real binary: the conformance suite, and what only a partitioned broker does.

#![cfg(feature = "kafka")]

#[path = "kafka/delivery.rs"]
mod delivery;
#[path = "kafka/rebalances.rs"]
mod rebalances;

use std::sync::Arc;

use pillion_core::{Broker, Group, Message, Queue};
use pillion_kafka::DESCRIPTOR;
use pillion_testkit::conformance::{Subject, group};
use pillion_testkit::kafka::Kafka;
use pillion_testkit::{Call, Sidecar, SidecarBuilder, Signal, TestApp, TestBroker};
use pillion_testkit::{conformance_suite, eventually, mixed_fleet_suite, subscription};
use serde_json::{Value, json};

const PILLION: &str = env!("CARGO_BIN_EXE_pillion");

conformance_suite!(|needs| Subject {
    driver: &DESCRIPTOR,
    broker: TestBroker::on(Kafka::for_case(needs).await),
    binary: PILLION
});

mixed_fleet_suite!(TestBroker::on(Kafka::shared().await));

/// A topic, and a group of replicas on it.
struct Scene {
    broker: TestBroker,
    client: Arc<dyn Broker>,
    group: Group,
    subscription: Value,
}

struct Replica {
    app: TestApp,
    sidecar: Sidecar,
}

impl Scene {
    async fn new(partitions: u32, options: &[(&str, &str)]) -> Self {
        Self::on(Kafka::shared().await, partitions, options).await
    }

    async fn on(kafka: Kafka, partitions: u32, options: &[(&str, &str)]) -> Self {
        let broker = TestBroker::on(kafka);
        let (client, topic) = (broker.open(&DESCRIPTOR), broker.create_topic("jobs", partitions).await);
        let broker = options.iter().fold(broker, |broker, (name, value)| broker.with_option(name, value));
        Self { client, group: group(&topic, &broker.name("worker")), subscription: subscription(&topic), broker }
    }

    /// The range assignor deals partitions in the order of the replicas' names, so "a" takes a lone one from "b".
    fn sidecar(&self, name: &str) -> SidecarBuilder {
        let component = format!("{}    - name: clientID\n      value: {name}\n", self.broker.component("pubsub"));
        Sidecar::builder(PILLION, &self.group.consumer_id).resource("pubsub.yaml", component).metrics()
    }

    async fn replica(&self, name: &str) -> Replica {
        let app = TestApp::start([self.subscription.clone()]).await;
        let sidecar = self.sidecar(name).app(&app).start().await;
        sidecar.subscribed(&self.group.topic).await;
        Replica { app, sidecar }
    }

    async fn publish(&self, number: u64, metadata: &[(&str, &str)]) {
        let metadata = metadata.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let event = json!({ "id": number.to_string(), "datacontenttype": "application/json", "data": number });
        self.client.publish(&self.group.topic, &Message { body: event.to_string().into(), metadata }).await.unwrap();
    }

    async fn backlog(&self, queue: Queue) -> u64 {
        self.client.backlog(&self.group, queue).await.unwrap().waiting
    }

    async fn backlog_falls_to(&self, count: u64) {
        eventually(&format!("a backlog of {count}"), async || self.backlog(Queue::Live).await == count).await;
    }
}

impl Replica {
    /// The next call, which must carry this number.
    async fn call(&self, number: u64) -> Call {
        let call = self.app.next_call().await;
        assert_eq!(call.data(), number);
        call
    }

    async fn stop(&self) {
        self.sidecar.signal(Signal::TERM);
        assert!(self.sidecar.exited().await.success());
    }

    async fn lost_leases(&self) -> u64 {
        let request = http::Request::get("/metrics").body("").unwrap();
        let page = pillion_testkit::send(self.sidecar.metrics_port.unwrap(), request).await.unwrap().text();
        let line = page.lines().find(|line| line.starts_with("pillion_lost_leases_total"));
        line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }
}
