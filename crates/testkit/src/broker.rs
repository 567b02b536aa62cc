use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Broker, Descriptor, Options, duration};
use serde_json::json;
use tempfile::TempDir;

use crate::RedisServer;

/// The name of the component that a [`TestBroker`] is loaded as.
pub const PUBSUB: &str = "pubsub";

/// An empty broker of the test's own, and the component that points at it.
pub struct TestBroker {
    backend: Backend,
    options: Vec<(String, String)>,
}

enum Backend {
    Redis(Box<RedisServer>),
    Sqlite(TempDir),
    InMemory,
}

impl TestBroker {
    pub async fn redis() -> Self {
        Self::on_redis(RedisServer::start().await)
    }

    pub fn on_redis(server: RedisServer) -> Self {
        let host = server.address();
        Self { backend: Backend::Redis(Box::new(server)), options: Vec::new() }.with_option("redisHost", host)
    }

    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().expect("a folder for the database");
        let path = database_folder(&folder).join("broker.db");
        Self { backend: Backend::Sqlite(folder), options: Vec::new() }.with_option("path", path.display())
    }

    pub fn in_memory() -> Self {
        Self { backend: Backend::InMemory, options: Vec::new() }
    }

    /// Replaces any earlier value.
    pub fn with_option(mut self, name: &str, value: impl ToString) -> Self {
        self.options.retain(|(written, _)| written != name);
        self.options.push((name.to_owned(), value.to_string()));
        self
    }

    /// Shortens leases, where the broker has any.
    pub fn with_lease(self, lease: Duration) -> Self {
        match self.backend {
            Backend::Redis(_) => self.with_option("processingTimeout", duration::format(lease)),
            Backend::Sqlite(_) => self.with_option("leaseDuration", duration::format(lease)),
            Backend::InMemory => self,
        }
    }

    /// The component's `spec.type`.
    pub fn component_type(&self) -> &'static str {
        match self.backend {
            Backend::Redis(_) => "pubsub.redis",
            Backend::Sqlite(_) => "pubsub.sqlite",
            Backend::InMemory => "pubsub.in-memory",
        }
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

    /// `None` for a broker that lives inside the sidecars.
    pub fn server(&mut self) -> Option<&mut RedisServer> {
        match &mut self.backend {
            Backend::Redis(server) => Some(server),
            Backend::Sqlite(_) | Backend::InMemory => None,
        }
    }

    /// Makes an unused broker unreachable until [`Self::come_up`].
    pub fn go_down(&mut self) {
        match &self.backend {
            Backend::Redis(server) => server.process().kill(),
            // Like a volume that is not mounted yet.
            Backend::Sqlite(folder) => {
                std::fs::write(database_folder(folder), "").expect("a file in the folder's place")
            }
            Backend::InMemory => panic!("the in-memory broker cannot be down"),
        }
    }

    pub async fn come_up(&mut self) {
        match &mut self.backend {
            Backend::Redis(server) => server.restart().await,
            Backend::Sqlite(folder) => std::fs::remove_file(database_folder(folder)).expect("it was down"),
            Backend::InMemory => {}
        }
    }
}

fn database_folder(folder: &TempDir) -> PathBuf {
    folder.path().join("data")
}
