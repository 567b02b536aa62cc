//! The pubsub.redis driver, on Redis Streams.
