//! An event hub, a group of replicas on it, and its blobs as any other program sees them.

use std::any::Any;
use std::sync::Arc;

use http::Request;
use pillion_core::{Broker, Group, Message, Queue, Receipt};
use pillion_eventhubs::DESCRIPTOR;
use pillion_testkit::azure::{Azurite, EventHubs, StandIn};
use pillion_testkit::conformance::group;
use pillion_testkit::{
    Call, Reply, Sidecar, SidecarBuilder, Signal, TestApp, TestBroker, eventually, send, subscription,
};
use serde_json::{Value, json};

use crate::PILLION;

/// daprd keeps the capitals in the blobs' names.
pub const HUB: &str = "Jobs";
pub const GROUP: &str = "Worker";
pub const SHORT_LEASE: (&str, &str) = ("leaseDuration", "3s");

pub struct Scene {
    pub broker: TestBroker,
    pub client: Arc<dyn Broker>,
    pub group: Group,
    pub subscription: Value,
}

pub struct Replica {
    pub app: TestApp,
    pub sidecar: Sidecar,
}

impl Scene {
    pub async fn new(partitions: u32, options: &[(&str, &str)]) -> Self {
        Self::on(EventHubs::start().await, partitions, options)
    }

    pub fn on(backend: EventHubs, partitions: u32, options: &[(&str, &str)]) -> Self {
        backend.stand_in().create_hub(HUB, partitions, &[GROUP]);
        let broker = TestBroker::on(backend);
        let client = broker.open(&DESCRIPTOR);
        Self { client, broker, group: group(HUB, GROUP), subscription: subscription(HUB) }.with(options)
    }

    /// Changes the options of the replicas that start from now on.
    pub fn with(self, options: &[(&str, &str)]) -> Self {
        Self {
            broker: options.iter().fold(self.broker, |broker, (name, value)| broker.with_option(name, value)),
            ..self
        }
    }

    pub fn backend(&self) -> &EventHubs {
        (self.broker.backend() as &dyn Any).downcast_ref().unwrap()
    }

    pub fn stand_in(&self) -> &StandIn {
        self.backend().stand_in()
    }

    pub async fn replica(&self) -> Replica {
        self.replica_from(Sidecar::builder(PILLION, GROUP)).await
    }

    pub async fn replica_from(&self, builder: SidecarBuilder) -> Replica {
        let app = TestApp::start([self.subscription.clone()]).await;
        let sidecar = builder.broker(&self.broker).app(&app).start().await;
        sidecar.subscribed(HUB).await;
        Replica { app, sidecar }
    }

    /// Without a key, the stand-in deals events to the partitions in turn.
    pub async fn publish(&self, numbers: impl IntoIterator<Item = u64>, metadata: &[(&str, &str)]) {
        for number in numbers {
            self.client.publish(HUB, &event(number, metadata)).await.unwrap();
        }
    }

    pub async fn backlog_falls_to(&self, count: u64) {
        let backlog = async || self.client.backlog(&self.group, Queue::Live).await.unwrap().waiting;
        eventually(&format!("a backlog of {count}"), async || backlog().await == count).await;
    }

    /// One value of the metadata of a blob such as `checkpoint/0`. It is empty if there is none.
    pub async fn read(&self, blob: &str, key: &str) -> String {
        let headers = self.ask(Request::get(self.url(blob))).await.headers;
        headers.get(format!("x-ms-meta-{key}")).map_or("", |value| value.to_str().unwrap()).to_owned()
    }

    pub async fn checkpoint_reaches(&self, sequence: &str) {
        let stored = async || self.read("checkpoint/0", "sequencenumber").await == sequence;
        eventually(&format!("a checkpoint at {sequence}"), stored).await;
    }

    pub async fn has_claims(&self) -> bool {
        let listing = format!("/test/{}?restype=container&comp=list&{}", self.backend().container, Azurite::SIGNATURE);
        self.ask(Request::get(listing)).await.text().contains("/claims/")
    }

    /// Replaces a blob's metadata, as daprd does.
    pub async fn write(&self, blob: &str, metadata: &[(&str, &str)]) {
        self.ask(Request::put(format!("/test/{}?restype=container&{}", self.backend().container, Azurite::SIGNATURE)))
            .await;
        let request = Request::put(self.url(blob)).header("x-ms-blob-type", "BlockBlob").header("content-length", 0);
        let request = metadata.iter().fold(request, |it, (key, value)| it.header(format!("x-ms-meta-{key}"), *value));
        assert_eq!(self.ask(request).await.status, 201);
    }

    /// Writes a lease on a replayed message, for this holder or else its present one.
    pub async fn lease_replayed(&self, receipt: Receipt, holder: Option<&str>) {
        let url = self.url_below("pillion/v1/", &format!("replay/{:032x}", receipt.0));
        let present = self.ask(Request::get(&url)).await.headers;
        let request = Request::put(format!("{url}&comp=metadata")).header("content-length", 0);
        let request = request.header(format!("x-ms-meta-{}", pillion_azure_blob::LEASE), 60_000);
        let holder = holder.unwrap_or(present["x-ms-meta-holder"].to_str().unwrap());
        assert_eq!(self.ask(request.header("x-ms-meta-holder", holder)).await.status, 200);
    }

    fn url(&self, blob: &str) -> String {
        self.url_below("", blob)
    }

    fn url_below(&self, prefix: &str, blob: &str) -> String {
        let (container, host) = (&self.backend().container, self.stand_in().address());
        format!("/test/{container}/{prefix}{host}/{HUB}/{GROUP}/{blob}?{}", Azurite::SIGNATURE)
    }

    async fn ask(&self, request: http::request::Builder) -> Reply {
        send(self.backend().azurite().port(), request.header("host", "127.0.0.1").body("").unwrap()).await.unwrap()
    }
}

pub fn event(number: u64, metadata: &[(&str, &str)]) -> Message {
    let metadata = metadata.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let event = json!({"id": number.to_string(), "datacontenttype": "application/json", "data": number});
    Message { body: event.to_string().into(), metadata }
}

impl Replica {
    /// The next calls, which must carry these numbers in any order.
    pub async fn calls<const N: usize>(&self, numbers: [u64; N]) -> [Call; N] {
        let mut calls = Vec::new();
        for _ in numbers {
            calls.push(self.app.next_call().await);
        }
        calls.sort_by_key(|call| call.data().as_u64());
        assert_eq!(Vec::from_iter(calls.iter().map(Call::data)), numbers);
        calls.try_into().unwrap()
    }

    pub async fn call(&self, number: u64) -> Call {
        let [call] = self.calls([number]).await;
        call
    }

    pub async fn stop(&self) {
        self.sidecar.signal(Signal::TERM);
        assert!(self.sidecar.exited().await.success());
    }
}
