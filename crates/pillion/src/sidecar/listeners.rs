//! Binding the ports. It comes before any dialling, which could take one that lies in the ephemeral range.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pillion_api::{Listener, Port};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream, lookup_host};
use tokio::time::{Instant, sleep};

use super::Flags;

/// A sidecar that this one replaces may still be letting go of the port.
const BUSY_FOR: Duration = Duration::from_secs(10);
const BACKLOG: u32 = 4096;

/// Removes the socket files when dropped.
#[derive(Default)]
pub struct SocketFiles(Vec<PathBuf>);

impl Drop for SocketFiles {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| drop(std::fs::remove_file(path)));
    }
}

pub async fn bind(flags: &Flags, metrics: bool) -> Result<(Vec<(Port, Listener)>, SocketFiles)> {
    let (mut listeners, mut files) = (Vec::new(), SocketFiles::default());
    let or = |written: &'_ str, default| if written.trim().is_empty() { default } else { written }.to_owned();
    let mut wanted = Vec::new();
    for (port, kind, number) in [(Port::Http, "http", flags.dapr_http_port), (Port::Grpc, "grpc", flags.dapr_grpc_port)]
    {
        if flags.unix_domain_socket.is_empty() {
            wanted.push((
                port,
                format!("--dapr-{kind}-port"),
                or(&flags.dapr_listen_addresses, "127.0.0.1,::1"),
                number,
            ));
        } else {
            let path = Path::new(&flags.unix_domain_socket).join(format!("dapr-{}-{kind}.socket", flags.app_id));
            let listener = bind_socket(&path)
                .await
                .with_context(|| format!("cannot listen on {path:?} (--unix-domain-socket)"))?;
            listeners.push((port, Listener::Unix(listener)));
            files.0.push(path);
        }
    }
    if flags.dapr_public_port != 0 {
        let addresses = or(&flags.dapr_public_listen_address, "::,0.0.0.0");
        wanted.push((Port::Public, "--dapr-public-port".into(), addresses, flags.dapr_public_port));
    }
    if metrics {
        wanted.push((
            Port::Metrics,
            "--metrics-port".into(),
            or(&flags.metrics_listen_address, "0.0.0.0"),
            flags.metrics_port,
        ));
    }
    for (port, flag, addresses, number) in wanted {
        let bound =
            bind_all(&addresses, number).await.with_context(|| format!("cannot listen on port {number} ({flag})"))?;
        listeners.extend(bound.into_iter().map(|listener| (port, Listener::Tcp(listener))));
    }
    Ok((listeners, files))
}

/// An address that this machine lacks is skipped. One that another process has is not: half of the app's calls
/// would go there.
async fn bind_all(addresses: &str, port: u16) -> Result<Vec<TcpListener>> {
    let (mut bound, mut skipped) = (Vec::<TcpListener>::new(), Vec::new());
    for host in addresses.split(',').map(|host| host.trim_matches([' ', '[', ']'])).filter(|host| !host.is_empty()) {
        for address in lookup_host((host, port)).await.with_context(|| format!("{host:?} is no address"))? {
            let patience = Instant::now() + BUSY_FOR;
            let overlaps = |ours: std::net::SocketAddr| {
                ours == address || ours.ip().is_unspecified() || address.ip().is_unspecified()
            };
            let may_be_ours = bound.iter().any(|listener| listener.local_addr().is_ok_and(overlaps));
            loop {
                match listen(address) {
                    Ok(listener) => bound.push(listener),
                    Err(error) if error.kind() != ErrorKind::AddrInUse || may_be_ours => {
                        skipped.push(format!("{address}: {error}"))
                    }
                    Err(_) if Instant::now() >= patience => bail!("another process is using {address}"),
                    Err(_) => {
                        tracing::warn!("another process is using {address}; waiting for it to let go");
                        sleep(Duration::from_millis(250)).await;
                        continue;
                    }
                }
                break;
            }
        }
    }
    ensure!(!bound.is_empty(), "{}", skipped.join("; "));
    skipped.iter().for_each(|cause| tracing::info!("not listening on {cause}"));
    Ok(bound)
}

fn listen(address: std::net::SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// A killed sidecar leaves its socket file behind.
async fn bind_socket(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        std::fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}
