//! The brokers that this binary is built with.

use pillion_core::Drivers;

pub static DRIVERS: Drivers = &[
    &pillion_memory::DESCRIPTOR,
    &pillion_sqlite::DESCRIPTOR,
    &pillion_redis::DESCRIPTOR,
    #[cfg(feature = "rabbitmq")]
    &pillion_rabbitmq::DESCRIPTOR,
    #[cfg(feature = "kafka")]
    &pillion_kafka::DESCRIPTOR,
    #[cfg(feature = "jetstream")]
    &pillion_jetstream::DESCRIPTOR,
];
