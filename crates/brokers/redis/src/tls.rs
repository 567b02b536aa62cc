//! TLS to the server.

use std::io;
use std::sync::Arc;

use pillion_core::OptionReader;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub struct Tls {
    verify: bool,
    identity: Option<Arc<CertifiedKey>>,
    /// Made on first use, since it reads the system's roots from disk.
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    /// `None` if TLS is off.
    pub fn read(reader: &mut OptionReader) -> Option<Self> {
        let verify = reader.flag("insecureSkipTLSVerify") != Some(true);
        if !reader.flag("enableTLS")? {
            return None;
        }
        let identity = read_identity(reader).map(Arc::new);
        Some(Self { verify, identity, connector: OnceCell::new() })
    }

    pub async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let connector = self.connector.get_or_try_init(|| self.make_connector()).await?;
        connector.connect(ServerName::try_from(host.to_owned()).map_err(io::Error::other)?, socket).await
    }

    async fn make_connector(&self) -> io::Result<TlsConnector> {
        let provider = Arc::new(cryptography());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        let builder = if self.verify {
            builder.with_root_certificates(tokio::task::spawn_blocking(system_roots).await?)
        } else {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
        };
        let config = match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone()))),
            None => builder.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
fn cryptography() -> CryptoProvider {
    ring::default_provider()
}

fn system_roots() -> RootCertStore {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!("some root certificates could not be read: {error}");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    roots
}

fn read_identity(reader: &mut OptionReader) -> Option<CertifiedKey> {
    let chain = reader.parse("clientCert", "a certificate as PEM text, not a file name", |pem| {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok()?;
        (!chain.is_empty()).then_some(chain)
    });
    let key = reader.parse("clientKey", "an unencrypted private key as PEM text, not a file name", |pem| {
        PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()
    });
    match (chain, key) {
        (Some(chain), Some(key)) => match CertifiedKey::from_der(chain, key, &cryptography()) {
            Ok(identity) => return Some(identity),
            Err(error) => reader.refuse("clientKey", format!("must be the key of clientCert ({error})")),
        },
        (Some(_), None) if reader.text("clientKey").is_none() => reader.refuse("clientCert", "needs clientKey too"),
        (None, Some(_)) if reader.text("clientCert").is_none() => reader.refuse("clientKey", "needs clientCert too"),
        _ => {}
    }
    None
}

/// `insecureSkipTLSVerify`: the server must hold the key of its certificate, whatever that says.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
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
