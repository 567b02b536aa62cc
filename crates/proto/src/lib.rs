//! The gRPC messages and services that Dapr's SDKs speak, as far as pub/sub needs them.

/// The package `dapr.proto.runtime.v1`.
#[allow(clippy::large_enum_variant)]
pub mod runtime {
    tonic::include_proto!("dapr.proto.runtime.v1");
}

/// The encoded descriptors, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
