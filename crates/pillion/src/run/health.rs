//! Waiting until an app may publish through a sidecar or a daprd.

use std::time::Duration;

use pillion_config::RunApp;
use pillion_ops::Sidecar;

/// An app that is woken from zero waits for this.
const ASK_EVERY: Duration = Duration::from_millis(3);

/// Every place where the sidecar may be listening: it skips an address that it cannot bind.
pub fn endpoints(app: &RunApp, http_port: u16) -> Vec<Sidecar> {
    if let Some(folder) = &app.unix_domain_socket {
        return vec![Sidecar::Unix(folder.join(format!("dapr-{}-http.socket", app.app_id)))];
    }
    let at = |address: &str| match address.trim_matches([' ', '[', ']']) {
        "" | "0.0.0.0" => Sidecar::loopback(http_port),
        "::" => Sidecar::Tcp("::1".into(), http_port),
        host => Sidecar::Tcp(host.into(), http_port),
    };
    let mut endpoints: Vec<_> = app.listen_addresses.as_deref().unwrap_or_default().split(',').map(at).collect();
    // IPv6 is the one that a machine may lack.
    endpoints.sort_by_key(|endpoint| matches!(endpoint, Sidecar::Tcp(host, _) if host.contains(':')));
    endpoints
}

/// Returns once one of the endpoints says yes.
pub async fn ready(endpoints: &[Sidecar]) {
    loop {
        for endpoint in endpoints {
            if endpoint.can_publish().await {
                return;
            }
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}
