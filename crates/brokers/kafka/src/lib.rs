//! The Kafka driver.
