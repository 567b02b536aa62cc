//! Real brokers, apps and sidecars for tests, and the conformance suite.
