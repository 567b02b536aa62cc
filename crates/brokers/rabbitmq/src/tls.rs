//! TLS to the server.

use std::io;
use std::sync::Arc;

use pillion_core::OptionReader;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub struct Tls {
    host: String,
    /// `None` for the system's.
    roots: Option<Vec<CertificateDer<'static>>>,
    identity: Option<Arc<CertifiedKey>>,
}

impl Tls {
    pub fn read(reader: &mut OptionReader, host: &str) -> Self {
        Self { host: host.to_owned(), roots: read_certificates(reader, "caCert"), identity: read_identity(reader) }
    }

    pub async fn secure(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.roots {
            Some(written) => written.clone(),
            None => tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?.certs,
        });
        let builder = ClientConfig::builder_with_provider(Arc::new(cryptography()));
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let builder = builder.with_root_certificates(roots);
        let config = match self.identity.clone() {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        TlsConnector::from(Arc::new(config)).connect(name, socket).await
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
fn cryptography() -> CryptoProvider {
    ring::default_provider()
}

fn read_certificates(reader: &mut OptionReader, option: &'static str) -> Option<Vec<CertificateDer<'static>>> {
    reader.parse(option, "a certificate as PEM text, not a file name", |pem| {
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok().filter(|all| !all.is_empty())
    })
}

fn read_identity(reader: &mut OptionReader) -> Option<Arc<CertifiedKey>> {
    for (option, partner) in [("clientCert", "clientKey"), ("clientKey", "clientCert")] {
        if reader.text(option).is_some() && reader.text(partner).is_none() {
            reader.refuse(option, format!("needs {partner} too"));
        }
    }
    let chain = read_certificates(reader, "clientCert");
    let expected = "an unencrypted private key as PEM text, not a file name";
    let key = reader.parse("clientKey", expected, |pem| PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok());
    let identity = CertifiedKey::from_der(chain?, key?, &cryptography());
    identity
        .map_err(|error| reader.refuse("clientKey", format!("must be the key of clientCert ({error})")))
        .ok()
        .map(Arc::new)
}
