//! A secret store that is reached over the network.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{BrokerError, Metadata, OptionDoc, OptionError, Options};

/// The kinds of vault that a binary was built with.
pub type Vaults = &'static [&'static VaultDescriptor];

type Open = fn(&Options) -> Result<Arc<dyn Vault>, Vec<OptionError>>;

#[derive(Debug)]
pub struct VaultDescriptor {
    /// The component's `spec.type`.
    pub type_name: &'static str,
    pub options: &'static [OptionDoc],
    /// Checks the options. It does no I/O and needs no runtime.
    pub open: Open,
}

/// Each secret travels as one text. Every call ends in bounded time. `metadata` is that of a
/// request to the secrets API.
#[async_trait]
pub trait Vault: Send + Sync {
    /// Whether names that differ only in letter case are one secret.
    fn ignores_case(&self) -> bool {
        true
    }

    /// The entries in a secret's text. By default there is one, named like the secret.
    fn entries(&self, name: &str, text: String) -> Metadata {
        [(name.to_owned(), text)].into()
    }

    /// `None` if the vault says that it has no such secret.
    async fn get(&self, name: &str, metadata: &Metadata) -> Result<Option<String>, BrokerError>;

    /// As [`Self::get`], for the reading of files. It blocks the thread, which need not be a runtime's.
    fn get_blocking(&self, name: &str) -> Result<Option<String>, BrokerError>;

    /// The secrets by name. Only those that are `wanted` are fetched.
    async fn all(
        &self,
        wanted: &(dyn for<'name> Fn(&'name str) -> bool + Sync),
        metadata: &Metadata,
    ) -> Result<Metadata, BrokerError>;
}
