use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{KEY, tool};
use crate::{Process, free_port, scratch_folder};

const ACCOUNT: &str = "test";

/// Microsoft's emulator of Blob storage.
pub struct Azurite {
    process: Process,
    port: u16,
    _folder: TempDir,
}

impl Azurite {
    /// The query that allows everything in its account, signed with its key.
    pub const SIGNATURE: &str = "sv=2020-12-06&ss=b&srt=sco&sp=rwdlc&se=2099-01-01T00%3A00%3A00Z&sig=qJBMiKXUfVO%2BroHGdtUsjih%2BxfKBAAVoCmc3GpBQhdw%3D";

    pub async fn start() -> Arc<Self> {
        let (port, folder) = (free_port(), scratch_folder());
        let mut command = Command::new("node");
        command.arg(tool("azurite/node_modules/azurite/dist/src/blob/main.js")).current_dir(&folder);
        command.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string()]);
        command.args(["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]);
        let process = Process::spawn_server("Azurite", command.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}")));
        process.logged("successfully listens").await;
        Arc::new(Self { process, port, _folder: folder })
    }

    /// It is slow to start, so tests share one, each with its own container.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<Azurite>> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await.clone()
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}/{ACCOUNT}", self.port)
    }

    pub fn connection_string(&self) -> String {
        format!("DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={}", self.endpoint())
    }
}
