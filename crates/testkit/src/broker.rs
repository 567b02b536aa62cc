use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Broker, Descriptor, Options};
use serde_json::json;

use crate::embedded::{InMemory, Sqlite};
use crate::{Backend, RedisServer, Settings, scratch_folder};

/// The name of the component that a [`TestBroker`] is loaded as.
pub const PUBSUB: &str = "pubsub";

/// An empty broker of the test's own, and the component that points at it.
pub struct TestBroker {
    backend: Box<dyn Backend>,
    options: Vec<(String, String)>,
}

impl TestBroker {
    pub fn on(backend: impl Backend) -> Self {
        let settings = backend.settings();
        Self { backend: Box::new(backend), options: Vec::new() }.with_settings(settings)
    }

    pub async fn redis() -> Self {
        Self::on_redis(RedisServer::start().await)
    }

    pub fn on_redis(server: RedisServer) -> Self {
        Self::on(server)
    }

    pub fn sqlite() -> Self {
        Self::on(Sqlite(scratch_folder()))
    }

    pub fn in_memory() -> Self {
        Self::on(InMemory)
    }

    /// Replaces any earlier value.
    pub fn with_option(mut self, name: &str, value: impl ToString) -> Self {
        self.options.retain(|(written, _)| written != name);
        self.options.push((name.to_owned(), value.to_string()));
        self
    }

    fn with_settings(self, settings: Settings) -> Self {
        settings.into_iter().fold(self, |broker, (name, value)| broker.with_option(name, value))
    }

    /// Shortens leases, where the broker has any.
    pub fn with_lease(self, lease: Duration) -> Self {
        let settings = self.backend.lease_settings(lease);
        self.with_settings(settings)
    }

    /// The component's `spec.type`.
    pub fn component_type(&self) -> &'static str {
        self.backend.component_type()
    }

    /// A topic's name or an app id that no other test on the same server has.
    pub fn name(&self, name: &str) -> String {
        format!("{}{name}", self.backend.prefix())
    }

    /// Makes a topic ready for use, and returns its [name](Self::name).
    pub async fn create_topic(&self, name: &str, partitions: u32) -> String {
        let topic = self.name(name);
        self.backend.create_topic(&topic, partitions).await;
        topic
    }

    pub fn options(&self) -> Options {
        self.options.iter().cloned().collect()
    }

    /// The text of a Component file.
    pub fn component(&self, name: &str) -> String {
        let option = |(name, value): &(String, String)| format!("\n    - name: {name}\n      value: {}", json!(value));
        let options =
            if self.options.is_empty() { " []".into() } else { self.options.iter().map(option).collect::<String>() };
        let head = format!("apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata:\n  name: {name}\n");
        format!("{head}spec:\n  type: {}\n  version: v1\n  metadata:{options}\n", self.component_type())
    }

    /// The driver on this broker, inside the test's process.
    pub fn open(&self, driver: &Descriptor) -> Arc<dyn Broker> {
        assert!(driver.types.contains(&self.component_type()), "{:?} is another broker's driver", driver.types);
        (driver.open)(&self.options()).unwrap_or_else(|errors| panic!("bad options: {errors:?}"))
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// The backend, if it is a `T`.
    pub fn backend_as<T: Backend>(&mut self) -> Option<&mut T> {
        (&mut *self.backend as &mut dyn Any).downcast_mut()
    }

    /// `None` for any broker but a single Redis.
    pub fn server(&mut self) -> Option<&mut RedisServer> {
        self.backend_as()
    }

    /// Makes the broker unreachable until [`Self::come_up`]. An embedded one must be unused.
    pub fn go_down(&mut self) {
        self.backend.go_down();
    }

    pub async fn come_up(&mut self) {
        self.backend.come_up().await;
    }
}
