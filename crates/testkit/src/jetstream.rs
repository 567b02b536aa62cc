//! A NATS JetStream server of the test's own.
