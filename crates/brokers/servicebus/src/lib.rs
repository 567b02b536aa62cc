//! The drivers for Azure Service Bus topics and queues.
