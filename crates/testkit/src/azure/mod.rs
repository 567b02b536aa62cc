//! What stands in for Azure: see `tests/azure-stand-in/README.md`.

mod azurite;
mod event_hubs;
mod service_bus;
mod stand_in;

use std::path::{Path, PathBuf};

pub use azurite::Azurite;
pub use event_hubs::EventHubs;
pub use service_bus::ServiceBus;
pub use stand_in::StandIn;

/// Of every access policy, and of the storage account.
const KEY: &str = "c3RhbmQtaW4=";

/// A file or folder in `tests/azure-stand-in`.
pub fn source(path: &str) -> PathBuf {
    repository().join("tests/azure-stand-in").join(path)
}

/// A file or folder that `scripts/setup/azure.sh` has installed.
pub fn tool(path: &str) -> PathBuf {
    let tool = repository().join("target/tools/azure").join(path);
    assert!(tool.exists(), "{} is missing: run scripts/setup/azure.sh", tool.display());
    tool
}

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}
