//! TLS for the connections that Pillion opens: whom to trust, and how to prove who we are.

mod any_certificate;
mod assertion;
mod options;

use std::io;
use std::sync::Arc;

pub use assertion::{Algorithm, AssertionKey};
pub use options::{read_certificates, read_identity, read_key};
pub use rustls;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
pub use tokio_rustls::client::TlsStream;

use crate::any_certificate::AnyCertificate;

pub type Certificates = Vec<CertificateDer<'static>>;

/// Whose certificates a server may show.
#[derive(Clone)]
pub enum Trust {
    /// The system's authorities, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name, and these too.
    SystemAnd(Certificates),
    Only(Certificates),
    /// Any certificate, and so any impostor.
    Anyone,
}

impl Trust {
    pub const SYSTEM: Self = Self::SystemAnd(Vec::new());
}

/// It reads the system's authorities from disk, if it needs them.
pub fn config(trust: Trust, identity: Option<Arc<CertifiedKey>>) -> ClientConfig {
    let provider = Arc::new(cryptography());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("ring has the default versions");
    let builder = match trust {
        Trust::SystemAnd(more) => builder.with_root_certificates(roots([system_authorities(), more].concat())),
        Trust::Only(authorities) => builder.with_root_certificates(roots(authorities)),
        Trust::Anyone => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms))),
    };
    match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is small and needs only a C compiler")]
pub fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn roots(authorities: Certificates) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    roots
}

fn system_authorities() -> Certificates {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!("some root certificates could not be read: {error}");
    }
    found.certs
}

/// A [`config`] that is made on first use, off the runtime's thread.
pub struct Tls {
    trust: Trust,
    identity: Option<Arc<CertifiedKey>>,
    protocol: Option<&'static str>,
    config: OnceCell<Arc<ClientConfig>>,
}

impl Tls {
    pub const fn new(trust: Trust, identity: Option<Arc<CertifiedKey>>) -> Self {
        Self { trust, identity, protocol: None, config: OnceCell::const_new() }
    }

    /// Asks for this protocol by ALPN.
    pub fn speaking(self, protocol: &'static str) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    pub async fn config(&self) -> io::Result<Arc<ClientConfig>> {
        let make = || async {
            let (trust, identity) = (self.trust.clone(), self.identity.clone());
            let mut config = tokio::task::spawn_blocking(|| config(trust, identity)).await?;
            config.alpn_protocols.extend(self.protocol.map(Vec::from));
            Ok(Arc::new(config))
        };
        self.config.get_or_try_init(make).await.cloned()
    }

    pub async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.config().await?).connect(name, socket).await
    }
}
