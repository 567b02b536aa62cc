use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::duration;

use super::{Azurite, StandIn};
use crate::{Backend, Needs, Quirks, Settings};

/// With all of these set, the tests use a real namespace through Entra ID, and leave their event hubs behind.
const REAL: [(&str, &str); 4] = [
    ("eventHubNamespace", "PILLION_TEST_EVENTHUBS_NAMESPACE"),
    ("subscriptionID", "PILLION_TEST_EVENTHUBS_SUBSCRIPTION"),
    ("resourceGroupName", "PILLION_TEST_EVENTHUBS_RESOURCE_GROUP"),
    ("storageAccountName", "PILLION_TEST_EVENTHUBS_STORAGE_ACCOUNT"),
];
const ODD_GROUP: &str = "X.y_z-0";
/// A consumer group must exist before it is used. These are the app ids of the suites and the benchmark.
const GROUPS: &[&str] = &[
    "worker",
    "auditor",
    "audit",
    "newcomer",
    "billing",
    "shipping",
    "publisher",
    "pod-1",
    "pod-2",
    "bench",
    ODD_GROUP,
];
const SHORTEST_LEASE: Duration = Duration::from_secs(3);

/// An Event Hubs namespace and a Blob container: a stand-in of the test's own with Azurite, or real ones.
pub struct EventHubs {
    settings: Settings,
    prefix: String,
    pub container: String,
    local: Option<(StandIn, Arc<Azurite>)>,
}

impl EventHubs {
    /// A case that breaks its broker always gets the stand-in.
    pub async fn for_case(needs: Needs) -> Self {
        if std::env::var(REAL[0].1).is_err() || needs.restarts || needs.drops {
            let local = Self::start().await;
            // The suite sends a little more than Azure's megabyte.
            local.stand_in().configure(serde_json::json!({"maxEventBytes": 2 << 20}));
            return local;
        }
        let read = |(option, variable)| (option, std::env::var(variable).unwrap_or_else(|_| panic!("set {variable}")));
        let mut settings = Vec::from(REAL.map(read));
        settings.push(("enableEntityManagement", "true".into()));
        settings.push(("partitionCount", if needs.partitions { "4" } else { "1" }.into()));
        let prefix = format!("t{:08x}-", fastrand::u32(..));
        Self { settings, prefix, container: "pillion-tests".into(), local: None }
    }

    pub async fn start() -> Self {
        Self::with_storage(Azurite::shared().await).await
    }

    pub async fn with_storage(azurite: Arc<Azurite>) -> Self {
        let stand_in = StandIn::start().await;
        let settings = vec![
            ("connectionString", stand_in.connection_string_for("send-listen")),
            ("storageConnectionString", azurite.connection_string()),
            // daprd asks for it, and then ignores it.
            ("storageAccountName", "test".into()),
        ];
        let container = format!("c{:016x}", fastrand::u64(..));
        Self { settings, prefix: String::new(), container, local: Some((stand_in, azurite)) }
    }

    pub fn stand_in(&self) -> &StandIn {
        &self.local().0
    }

    pub fn azurite(&self) -> &Azurite {
        &self.local().1
    }

    fn local(&self) -> &(StandIn, Arc<Azurite>) {
        self.local.as_ref().expect("this test cannot run against a real namespace")
    }
}

#[async_trait(?Send)]
impl Backend for EventHubs {
    fn component_type(&self) -> &'static str {
        "pubsub.azure.eventhubs"
    }

    fn settings(&self) -> Settings {
        let more = [("storageContainerName", self.container.clone()), ("getAllMessageProperties", "true".into())];
        self.settings.iter().cloned().chain(more).collect()
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        vec![("leaseDuration", duration::format(lease.max(SHORTEST_LEASE)))]
    }

    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn odd_names(&self) -> (&'static str, &'static str) {
        ("A.b_c-d", ODD_GROUP)
    }

    fn quirks(&self) -> Quirks {
        let added_metadata = &["x-opt-sequence-number", "x-opt-offset", "x-opt-enqueued-time"];
        Quirks { partitioned: true, added_metadata, daprd_drops_when_stopped: true, ..Quirks::default() }
    }

    async fn create_topic(&self, topic: &str, partitions: u32) {
        self.local.iter().for_each(|(stand_in, _)| stand_in.create_hub(topic, partitions, GROUPS));
    }

    fn server_pid(&self) -> Option<u32> {
        self.local.as_ref().map(|(stand_in, _)| stand_in.process().id())
    }

    fn go_down(&mut self) {
        self.stand_in().go_down();
    }

    async fn come_up(&mut self) {
        self.stand_in().come_up();
    }

    async fn drop_connections(&self) {
        self.stand_in().drop_connections();
    }
}
