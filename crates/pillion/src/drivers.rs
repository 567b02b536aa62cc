//! The brokers, claim stores and vaults that this binary is built with.

use pillion_config::{Identity, Loader, Sources};
use pillion_core::{Drivers, Ledgers, Vaults};

static DRIVERS: Drivers = &[
    &pillion_memory::DESCRIPTOR,
    &pillion_sqlite::DESCRIPTOR,
    &pillion_redis::DESCRIPTOR,
    #[cfg(feature = "rabbitmq")]
    &pillion_rabbitmq::DESCRIPTOR,
    #[cfg(feature = "kafka")]
    &pillion_kafka::DESCRIPTOR,
    #[cfg(feature = "jetstream")]
    &pillion_jetstream::DESCRIPTOR,
    #[cfg(feature = "servicebus")]
    &pillion_servicebus::TOPICS,
    #[cfg(feature = "servicebus")]
    &pillion_servicebus::QUEUES,
    #[cfg(feature = "eventhubs")]
    &pillion_eventhubs::DESCRIPTOR,
    #[cfg(feature = "gcp")]
    &pillion_gcp::DESCRIPTOR,
];

static LEDGERS: Ledgers = &[
    &pillion_sqlite::LEDGER,
    &pillion_redis::LEDGER,
    #[cfg(feature = "azure-blob")]
    &pillion_azure_blob::LEDGER,
];

static VAULTS: Vaults = &[
    &pillion_kubernetes::DESCRIPTOR,
    #[cfg(feature = "keyvault")]
    &pillion_keyvault::DESCRIPTOR,
];

pub fn loader(sources: Sources, identity: Identity) -> Loader {
    Loader::new(sources, identity, DRIVERS).with_ledgers(LEDGERS).with_vaults(VAULTS)
}
