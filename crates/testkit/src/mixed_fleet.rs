//! Pillion beside a daprd on the same queues.
