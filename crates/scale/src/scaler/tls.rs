//! The scaler's optional TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

/// PEM files.
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With it, only a client that has a certificate of this authority is served.
    pub client_authority: Option<PathBuf>,
}

impl Tls {
    /// Reads the files. It is called for each connection, so a renewed certificate needs no restart.
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let provider = Arc::new(pillion_tls::cryptography());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match &self.client_authority {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(path)?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
                builder.with_client_cert_verifier(verifier.with_context(|| format!("{path:?} is not an authority"))?)
            }
        };
        // The parser's own message may quote the file.
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?);
        let key = key.map_err(|_| anyhow!("{:?} holds no unencrypted private key in PEM", self.key))?;
        let config = builder.with_single_cert(certificates(&self.certificate)?, key);
        let mut config = config.context("the TLS key does not fit the certificate")?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {path:?}"))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>().ok();
    chain.filter(|chain| !chain.is_empty()).with_context(|| format!("{path:?} holds no certificate in PEM"))
}
