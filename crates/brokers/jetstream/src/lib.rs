//! The NATS JetStream driver.
