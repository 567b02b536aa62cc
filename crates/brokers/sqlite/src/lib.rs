//! The pubsub.sqlite driver: Pillion's embedded broker.
