//! The little of Azure Blob storage that Pillion needs, and the `state.azure.blobstorage` claim store on top of it.

mod account;
mod blob;
mod claims;
mod container;
mod ledger;
mod options;

use std::sync::Arc;

pub use blob::{Blob, LEASE};
pub use claims::BlobClaims;
pub use container::{Container, Only};
pub use options::OptionNames;
use pillion_core::LedgerDescriptor;

pub static LEDGER: LedgerDescriptor = LedgerDescriptor {
    type_name: "state.azure.blobstorage",
    open: |options| Ok(Arc::new(ledger::BlobLedger::from_options(options)?)),
};
