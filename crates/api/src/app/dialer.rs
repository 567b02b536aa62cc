//! Opening a connection to the app.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use hyper_util::rt::TokioIo;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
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
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialer {
    pub fn new(settings: &AppSettings, port: u16, presence: Arc<Presence>) -> Result<Self, String> {
        let host = settings.host.trim_matches(['[', ']']).to_owned();
        let invalid = || format!("--app-channel-address {host:?} is no host name or IP address");
        let authority = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let authority = authority.parse().map_err(|_| invalid())?;
        let name = ServerName::try_from(host.clone()).map_err(|_| invalid())?;
        let tls = settings.protocol.has_tls().then(|| (connector(settings.protocol.is_grpc()), name));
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
            Some((connector, name)) => {
                Either::Right(Box::new(Box::pin(connector.connect(name.clone(), socket)).await?))
            }
            None => Either::Left(socket),
        }))
    }
}

fn connector(http2: bool) -> TlsConnector {
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and builds much faster")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("the provider has the default versions").dangerous();
    let mut config = builder.with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols = vec![if http2 { "h2" } else { "http/1.1" }.into()];
    Arc::new(config).into()
}

/// Dapr documents that it does not verify the app's certificate, so apps use self-signed ones.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
