use std::time::Duration;

use async_trait::async_trait;

use super::StandIn;
use crate::{Backend, Needs, Settings};

/// Points the tests at a real namespace, where they leave their entities behind. It needs the Manage right.
const REAL_NAMESPACE: &str = "PILLION_TEST_SERVICEBUS_CONNECTION_STRING";

/// Service Bus queues or topics: on a stand-in of the test's own, or under a name prefix in a real namespace.
pub struct ServiceBus {
    component_type: &'static str,
    connection_string: String,
    prefix: String,
    stand_in: Option<StandIn>,
}

impl ServiceBus {
    pub async fn queues(needs: Needs) -> Self {
        Self::start("pubsub.azure.servicebus.queues", needs).await
    }

    pub async fn topics(needs: Needs) -> Self {
        Self::start("pubsub.azure.servicebus.topics", needs).await
    }

    /// A case that breaks its broker always gets the stand-in.
    async fn start(component_type: &'static str, needs: Needs) -> Self {
        if let Some(connection_string) = std::env::var(REAL_NAMESPACE).ok().filter(|_| !needs.restarts && !needs.drops)
        {
            let prefix = format!("t{:08x}-", fastrand::u32(..));
            return Self { component_type, connection_string, prefix, stand_in: None };
        }
        let stand_in = StandIn::start().await;
        let connection_string = stand_in.connection_string();
        Self { component_type, connection_string, prefix: String::new(), stand_in: Some(stand_in) }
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
