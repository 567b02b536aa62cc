use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;

use super::StandIn;
use crate::{Backend, Needs, Quirks, Settings, TestBroker};

/// Points the tests at a real namespace, where they leave their entities behind. It needs the Manage right.
const REAL_NAMESPACE: &str = "PILLION_TEST_SERVICEBUS_CONNECTION_STRING";
const QUEUES: &str = "pubsub.azure.servicebus.queues";
const TOPICS: &str = "pubsub.azure.servicebus.topics";

/// Service Bus queues or topics: on a stand-in of the test's own, or under a name prefix in a real namespace.
pub struct ServiceBus {
    component_type: &'static str,
    connection_string: String,
    prefix: String,
    stand_in: Option<StandIn>,
    /// The consumer ids whose entities are made here, and not by the sidecars.
    made_for: Option<&'static [&'static str]>,
}

impl ServiceBus {
    pub async fn queues(needs: Needs) -> Self {
        Self::start(QUEUES, needs).await
    }

    pub async fn topics(needs: Needs) -> Self {
        Self::start(TOPICS, needs).await
    }

    /// For runs beside daprd, whose admin client needs TLS. Creating a topic gives it a subscription for each of
    /// `consumer_ids`, or with none, one of its own name.
    pub async fn topics_made_beforehand(consumer_ids: &'static [&'static str]) -> TestBroker {
        Self::made_beforehand(TOPICS, consumer_ids).await
    }

    pub async fn queues_made_beforehand() -> TestBroker {
        Self::made_beforehand(QUEUES, &[]).await
    }

    async fn made_beforehand(component_type: &'static str, consumer_ids: &'static [&'static str]) -> TestBroker {
        let bus = Self { made_for: Some(consumer_ids), ..Self::on_stand_in(component_type).await };
        TestBroker::on(bus).with_option("disableEntityManagement", true)
    }

    /// A case that breaks its broker always gets the stand-in.
    async fn start(component_type: &'static str, needs: Needs) -> Self {
        if let Some(connection_string) = std::env::var(REAL_NAMESPACE).ok().filter(|_| !needs.restarts && !needs.drops)
        {
            let prefix = format!("t{:08x}-", fastrand::u32(..));
            return Self { component_type, connection_string, prefix, stand_in: None, made_for: None };
        }
        Self::on_stand_in(component_type).await
    }

    async fn on_stand_in(component_type: &'static str) -> Self {
        let stand_in = StandIn::start().await;
        // As on the Premium tier, since the suite sends a megabyte.
        stand_in.configure(json!({"maxMessageBytes": 2 << 20}));
        let connection_string = stand_in.connection_string();
        Self { component_type, connection_string, prefix: String::new(), stand_in: Some(stand_in), made_for: None }
    }

    pub fn stand_in(&self) -> &StandIn {
        self.stand_in.as_ref().expect("this test cannot run against a real namespace")
    }
}

#[async_trait(?Send)]
impl Backend for ServiceBus {
    fn component_type(&self) -> &'static str {
        self.component_type
    }

    fn settings(&self) -> Settings {
        vec![("connectionString", self.connection_string.clone())]
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        vec![("lockDurationInSec", lease.as_secs().max(1).to_string())]
    }

    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn odd_names(&self) -> (&'static str, &'static str) {
        ("A.b_c-d/e", "X.y_z-0")
    }

    fn quirks(&self) -> Quirks {
        Quirks {
            forgets_failures: true,
            peek_locks: true,
            one_group: self.component_type == QUEUES,
            metadata_prefix: "metadata.",
            added_metadata: &[
                "metadata.DeliveryCount",
                "metadata.EnqueuedTimeUtc",
                "metadata.LockToken",
                "metadata.LockedUntilUtc",
                "metadata.MessageId",
                "metadata.SequenceNumber",
            ],
            ..Quirks::default()
        }
    }

    async fn create_topic(&self, topic: &str, _partitions: u32) {
        let Some(consumer_ids) = self.made_for else { return };
        // Just over daprd's time between renewals.
        let create = |path: &str| self.stand_in().create(path, json!({"LockDuration": "PT25S"}));
        if self.component_type == QUEUES {
            return create(topic);
        }
        for consumer_id in consumer_ids.iter().copied().chain(consumer_ids.is_empty().then_some(topic)) {
            create(&format!("{topic}/Subscriptions/{consumer_id}"));
            create(&format!("pillion-replay/{topic}/{consumer_id}"));
        }
    }

    fn server_pid(&self) -> Option<u32> {
        Some(self.stand_in.as_ref()?.process().id())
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
