//! Asking a sidecar or a daprd whether an app may publish through it.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use pillion_config::RunApp;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

const ASK_EVERY: Duration = Duration::from_millis(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

pub enum Endpoint {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Endpoint {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp("127.0.0.1".into(), port)
    }

    /// Every place where the sidecar may be listening: it skips an address that it cannot bind.
    pub fn of_sidecar(app: &RunApp, http_port: u16) -> Vec<Self> {
        if let Some(folder) = &app.unix_domain_socket {
            return vec![Self::Unix(folder.join(format!("dapr-{}-http.socket", app.app_id)))];
        }
        let at = |address: &str| match address.trim_matches([' ', '[', ']']) {
            "" | "0.0.0.0" => Self::loopback(http_port),
            "::" => Self::Tcp("::1".into(), http_port),
            host => Self::Tcp(host.into(), http_port),
        };
        app.listen_addresses.as_deref().unwrap_or_default().split(',').map(at).collect()
    }

    async fn is_ready(&self) -> io::Result<bool> {
        match self {
            Self::Tcp(host, port) => ask(TcpStream::connect((host.as_str(), *port)).await?).await,
            Self::Unix(path) => ask(UnixStream::connect(path).await?).await,
        }
    }
}

/// Returns once one of the endpoints says yes.
pub async fn ready(endpoints: &[Endpoint]) {
    loop {
        for endpoint in endpoints {
            if let Ok(Ok(true)) = tokio::time::timeout(ANSWER_WITHIN, endpoint.is_ready()).await {
                return;
            }
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}

async fn ask(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<bool> {
    stream.write_all(b"GET /v1.0/healthz/outbound HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").await?;
    let mut status = [0; 12];
    stream.read_exact(&mut status).await?;
    Ok(status.starts_with(b"HTTP/1.") && status.ends_with(b" 204"))
}
