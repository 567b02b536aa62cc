//! Publishing, and the life of a delivery.
