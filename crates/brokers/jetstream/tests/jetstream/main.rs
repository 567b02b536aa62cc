//! What only JetStream does. What every driver does is in the conformance suite.

mod access;
mod layout;
mod options;
mod publishing;
mod push;

use std::sync::Arc;

use pillion_core::{Broker, Group, OptionError, Queue};
use pillion_testkit::conformance::{Member, group};
use pillion_testkit::jetstream::NatsServer;
use serde_json::{Value, json};

/// A server whose stream `WORK` keeps the subjects `jobs`, `failed` and `news.*`.
async fn start() -> NatsServer {
    let server = NatsServer::start().await;
    server.add_stream("WORK", &["jobs", "failed", "news.*"]).await;
    server
}

fn try_open(url: &str, options: &[(&str, &str)]) -> Result<Arc<dyn Broker>, Vec<OptionError>> {
    (pillion_jetstream::DESCRIPTOR.open)(&[("natsURL", url)].iter().chain(options).copied().collect())
}

fn open(server: &NatsServer, options: &[(&str, &str)]) -> Arc<dyn Broker> {
    try_open(&format!("127.0.0.1:{}", server.port()), options).unwrap()
}

fn workers() -> Group {
    group("jobs", "worker")
}

async fn join(broker: &Arc<dyn Broker>) -> Member {
    Member::join(&**broker, &workers(), Queue::Live).await
}

async fn unfinished(broker: &Arc<dyn Broker>) -> u64 {
    broker.backlog(&workers(), Queue::Live).await.unwrap().waiting
}

async fn consumer_info(server: &NatsServer, name: &str) -> Value {
    server.api(&format!("CONSUMER.INFO.WORK.{name}"), Value::Null).await
}

/// Makes the consumer `app` of `jobs`, as daprd or an operator would.
async fn add_consumer(server: &NatsServer, fields: Value) {
    let mut config = json!({ "durable_name": "app", "filter_subject": "jobs", "ack_policy": "explicit" });
    config.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let made = server.api("CONSUMER.DURABLE.CREATE.WORK.app", json!({ "stream_name": "WORK", "config": config })).await;
    assert_eq!(made["error"], Value::Null);
}
