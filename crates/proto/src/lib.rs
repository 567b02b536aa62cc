//! The gRPC messages and services that Dapr's SDKs speak.
