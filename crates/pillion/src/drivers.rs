//! The brokers that this binary is built with.

use pillion_core::Drivers;

pub static DRIVERS: Drivers = &[];
