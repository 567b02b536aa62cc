//! The brokers that live inside sidecars.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use pillion_core::duration;
use tempfile::TempDir;

use crate::{Backend, Settings};

pub struct Sqlite(pub TempDir);

impl Sqlite {
    fn folder(&self) -> PathBuf {
        self.0.path().join("data")
    }
}

#[async_trait(?Send)]
impl Backend for Sqlite {
    fn component_type(&self) -> &'static str {
        "pubsub.sqlite"
    }

    fn settings(&self) -> Settings {
        vec![("path", self.folder().join("broker.db").display().to_string())]
    }

    fn lease_settings(&self, lease: Duration) -> Settings {
        vec![("leaseDuration", duration::format(lease))]
    }

    fn has_server(&self) -> bool {
        false
    }

    /// Like a volume that is not mounted yet.
    fn go_down(&mut self) {
        std::fs::write(self.folder(), "").expect("a file in the folder's place");
    }

    async fn come_up(&mut self) {
        std::fs::remove_file(self.folder()).expect("it was down");
    }

    async fn drop_connections(&self) {
        panic!("the embedded broker has no connections");
    }
}

pub struct InMemory;

#[async_trait(?Send)]
impl Backend for InMemory {
    fn component_type(&self) -> &'static str {
        "pubsub.in-memory"
    }

    fn settings(&self) -> Settings {
        Settings::new()
    }

    fn has_server(&self) -> bool {
        false
    }

    fn go_down(&mut self) {
        panic!("the in-memory broker cannot be down");
    }

    async fn come_up(&mut self) {}

    async fn drop_connections(&self) {
        panic!("the in-memory broker has no connections");
    }
}
