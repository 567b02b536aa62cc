//! Azure Service Bus topics and queues, on the stand-in.
#![cfg(feature = "servicebus")]

mod access;
mod entities;
mod locks;
mod messages;
mod sessions;
mod setups;

use std::sync::Arc;

use pillion_core::{Broker, Descriptor, Message, Options};
use pillion_servicebus::{QUEUES, TOPICS};
use pillion_testkit::azure::{ServiceBus, StandIn};
use pillion_testkit::conformance::Subject;
use pillion_testkit::{
    PUBSUB, Sidecar, SidecarBuilder, TestApp, TestBroker, assert_options_documented, conformance_suite, eventually,
    mixed_fleet_suite,
};
use serde_json::{Value, json};

const PILLION: &str = env!("CARGO_BIN_EXE_pillion");
const JOBS: &str = "jobs/Subscriptions/worker";

mod topics {
    use super::*;

    conformance_suite!(|needs| Subject {
        driver: &TOPICS,
        broker: TestBroker::on(ServiceBus::topics(needs).await),
        binary: PILLION
    });

    mixed_fleet_suite!(ServiceBus::topics_made_beforehand(&["billing", "shipping", "worker", "publisher"]).await);
}

mod queues {
    use super::*;

    conformance_suite!(|needs| Subject {
        driver: &QUEUES,
        broker: TestBroker::on(ServiceBus::queues(needs).await),
        binary: PILLION
    });

    mixed_fleet_suite!(@mixed_fleet Daprd, Pillion, ServiceBus::queues_made_beforehand().await,
        they_share_one_group);
}

/// A stand-in, and the options of a component on it.
struct Bus {
    azure: StandIn,
    driver: &'static Descriptor,
    options: Vec<(&'static str, String)>,
}

impl Bus {
    async fn start(driver: &'static Descriptor) -> Self {
        let azure = StandIn::start().await;
        Self { options: vec![("connectionString", azure.connection_string())], azure, driver }
    }

    fn with(mut self, option: &'static str, value: impl ToString) -> Self {
        self.options.retain(|(written, _)| *written != option);
        self.options.push((option, value.to_string()));
        self
    }

    fn open(&self) -> Arc<dyn Broker> {
        (self.driver.open)(&Options::from_iter(self.options.clone())).unwrap()
    }

    fn sidecar(&self, app_id: &str) -> SidecarBuilder {
        let written = self.options.iter().filter(|(_, value)| !value.is_empty());
        let metadata = Vec::from_iter(written.map(|(name, value)| json!({"name": name, "value": value})));
        let spec = json!({"type": self.driver.types[0], "version": "v1", "metadata": metadata});
        let component =
            json!({"apiVersion": "dapr.io/v1alpha1", "kind": "Component", "metadata": {"name": PUBSUB}, "spec": spec});
        Sidecar::builder(PILLION, app_id).resource("pubsub.yaml", component.to_string())
    }

    /// A sidecar of `app` that is subscribed to `jobs`.
    async fn worker(&self, app: &TestApp) -> Sidecar {
        let sidecar = self.sidecar("worker").app(app).start().await;
        sidecar.subscribed("jobs").await;
        sidecar
    }

    fn entity(&self, path: &str) -> Value {
        self.azure.state()["entities"][path].take()
    }

    fn count(&self, operation: &str) -> u64 {
        self.azure.state()["counts"][operation].as_u64().unwrap_or(0)
    }

    async fn emptied(&self, path: &str) {
        eventually("an empty entity", async || self.entity(path)["active"] == 0).await;
    }
}

fn message(body: impl ToString, metadata: &[(&str, &str)]) -> Message {
    let metadata = metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    Message { body: body.to_string().into(), metadata }
}

/// Publishes to `jobs`, with `query` as the metadata.
async fn publish(sidecar: &Sidecar, query: &str, data: impl Into<Value>) {
    let path = format!("/v1.0/publish/{PUBSUB}/jobs?{query}");
    let reply = sidecar.post(&path, "application/json", data.into().to_string()).await;
    assert_eq!(reply.status, 204, "{}", reply.text());
}

#[test]
fn the_options_are_documented() {
    let pages =
        [include_str!("../../../../docs/brokers/servicebus.md"), include_str!("../../../../docs/brokers/azure.md")];
    assert_options_documented(&TOPICS, &pages.join("\n"));
}

#[test]
fn every_bad_option_is_named_and_no_value_shown() {
    let errors = |options: &[(&str, &str)]| (QUEUES.open)(&options.iter().copied().collect()).err().unwrap();
    let bad = [
        ("connectionString", "Endpoint=sb://ns/;SharedAccessKey=hunter2"),
        ("maxActiveMessages", "0"),
        ("handlerTimeoutInSec", "hunter2"),
        ("autoDeleteOnIdleInSec", "299"),
        ("lockDurationInSec", "301"),
        ("defaultMessageTimeToLiveInSec", "0"),
    ];
    let found = errors(&bad);
    assert_eq!(Vec::from_iter(found.iter().map(|error| error.option)), bad.map(|(name, _)| name));
    assert!(!format!("{found:?}").contains("hunter2"));
    assert!(errors(&[])[0].problem.contains("namespaceName"));
    assert!(errors(&[("connectionString", "x"), ("namespaceName", "y")])[0].problem.contains("keep one"));
}
