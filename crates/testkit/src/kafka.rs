//! A Kafka server of the test's own.
