//! Dapr's HTTP and gRPC surface, and the calls to the app.
