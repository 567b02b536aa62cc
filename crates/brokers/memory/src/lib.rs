//! The pubsub.in-memory driver.
