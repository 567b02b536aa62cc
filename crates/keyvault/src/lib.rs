//! The `secretstores.azure.keyvault` secret store.

mod address;
mod client;

use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use pillion_azure::{ENTRA_OPTIONS, with_entra_options};
use pillion_core::{BrokerError, Metadata, OptionDoc, Vault, VaultDescriptor};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::client::Client;

const OWN_OPTIONS: &[OptionDoc] = &[OptionDoc::honoured("vaultName", "", "The vault's name, or its address.")];
static OPTIONS: [OptionDoc; OWN_OPTIONS.len() + ENTRA_OPTIONS.len()] = with_entra_options(OWN_OPTIONS);

pub static DESCRIPTOR: VaultDescriptor = VaultDescriptor {
    type_name: "secretstores.azure.keyvault",
    options: &OPTIONS,
    open: |options| Ok(Arc::new(KeyVault(Arc::new(Client::new(options)?)))),
};

const FETCHES_AT_ONCE: usize = 8;
const LISTING_PATIENCE: Duration = Duration::from_secs(120);

/// All calls run here. Files are read on threads that must block, some of which are a runtime's only one, and a
/// connection works only while the runtime that opened it runs.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("key-vault").enable_all().build().expect("a runtime")
});

struct KeyVault(Arc<Client>);

async fn run<T: Send + 'static>(
    call: impl Future<Output = Result<T, BrokerError>> + Send + 'static,
) -> Result<T, BrokerError> {
    AbortOnDropHandle::new(RUNTIME.spawn(call)).await.map_err(|error| BrokerError::unavailable(error.to_string()))?
}

impl KeyVault {
    fn secret(&self, name: &str, version: &str) -> impl Future<Output = Result<Option<String>, BrokerError>> + use<> {
        let (client, name, version) = (self.0.clone(), name.to_owned(), version.to_owned());
        async move { client.secret(&name, &version).await }
    }
}

#[async_trait]
impl Vault for KeyVault {
    async fn get(&self, name: &str, metadata: &Metadata) -> Result<Option<String>, BrokerError> {
        run(self.secret(name, metadata.get("version_id").map_or("", String::as_str))).await
    }

    fn get_blocking(&self, name: &str) -> Result<Option<String>, BrokerError> {
        let ((answer, answered), secret) = (mpsc::channel(), self.secret(name, ""));
        RUNTIME.spawn(async move { answer.send(secret.await) });
        answered.recv().map_err(|error| BrokerError::unavailable(error.to_string()))?
    }

    async fn all(
        &self,
        wanted: &(dyn for<'name> Fn(&'name str) -> bool + Sync),
        metadata: &Metadata,
    ) -> Result<Metadata, BrokerError> {
        let most = metadata.get("maxresults").filter(|most| !most.is_empty()).map(|most| most.parse::<i64>());
        let most = most.transpose().map_err(|_| BrokerError::rejected("maxresults must be a whole number"))?;
        let most = most.and_then(|most| usize::try_from(most).ok()).filter(|most| *most > 0).unwrap_or(usize::MAX);

        let client = self.0.clone();
        let too_long = |_| BrokerError::unavailable("the vault's list of secrets did not end within two minutes");
        let mut names = run(async move { timeout(LISTING_PATIENCE, client.names()).await.map_err(too_long)? }).await?;
        names.retain(|name| wanted(name));
        names.truncate(most);
        let fetch = |name: String| {
            let secret = run(self.secret(&name, ""));
            async move { Ok::<_, BrokerError>(secret.await?.map(|value| (name, value))) }
        };
        let fetches = stream::iter(Vec::from_iter(names.into_iter().map(fetch)));
        let secrets: Vec<_> = fetches.buffer_unordered(FETCHES_AT_ONCE).try_collect().await?;
        // One that was deleted since the listing is left out.
        Ok(secrets.into_iter().flatten().collect())
    }
}
