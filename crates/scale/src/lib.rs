//! Scaling on a platform, from the files that deliver the messages: a scaler for KEDA, deployment files, and the check
//! of rules that users wrote themselves.

mod apps;
mod check;
mod manifest;
mod scaler;

pub use apps::Apps;
pub use check::check_workloads;
pub use manifest::{Cluster, ContainerApp, Deployment, Existing, Ingress, Manifest};
pub use scaler::{SCALER_PORT, Scaler, Tls};

/// KEDA's external scaler protocol.
pub mod protocol {
    tonic::include_proto!("externalscaler");
}
