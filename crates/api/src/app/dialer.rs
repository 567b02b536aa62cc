//! Opening a connection to the app.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use hyper_util::rt::TokioIo;
use pillion_tls::rustls::pki_types::ServerName;
use pillion_tls::{Tls, TlsStream, Trust};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;

use super::AppSettings;
use super::presence::Presence;

const CONNECT_WITHIN: Duration = Duration::from_secs(20);

pub type Socket = TokioIo<Either<TcpStream, Box<TlsStream<TcpStream>>>>;

/// Why a request got no response.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// The app cannot have seen it.
    #[error("{0}")]
    NotSent(String),
    #[error("the connection broke: {0}")]
    Broken(String),
}

pub struct Dialer {
    pub authority: Authority,
    pub presence: Arc<Presence>,
    host: String,
    port: u16,
    tls: Option<Tls>,
}

impl Dialer {
    pub fn new(settings: &AppSettings, port: u16, presence: Arc<Presence>) -> Result<Self, String> {
        let host = settings.host.trim_matches(['[', ']']).to_owned();
        let invalid = || format!("--app-channel-address {host:?} is no host name or IP address");
        let authority = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let authority = authority.parse().map_err(|_| invalid())?;
        ServerName::try_from(host.as_str()).map_err(|_| invalid())?;
        let protocol = if settings.protocol.is_grpc() { "h2" } else { "http/1.1" };
        // Dapr documents that it does not verify the app's certificate, so apps use self-signed ones.
        let tls = settings.protocol.has_tls().then(|| Tls::new(Trust::Anyone, None).speaking(protocol));
        Ok(Self { authority, presence, host, port, tls })
    }

    /// A failure pauses fetching until the app is reached again.
    pub async fn connect(&self) -> Result<Socket, TransportError> {
        let socket = timeout(CONNECT_WITHIN, self.open()).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        socket.map_err(|error| {
            self.presence.set_reachable(false);
            TransportError::NotSent(error.to_string())
        })
    }

    async fn open(&self) -> io::Result<Socket> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        // Dialling a closed port in the ephemeral range, Linux now and then connects a socket to itself.
        if socket.local_addr()? == socket.peer_addr()? {
            socket.set_zero_linger()?;
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        socket.set_nodelay(true)?;
        Ok(TokioIo::new(match &self.tls {
            Some(tls) => Either::Right(Box::new(Box::pin(tls.secure(&self.host, socket)).await?)),
            None => Either::Left(socket),
        }))
    }
}
