//! Proving an application's identity with its certificate.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use pillion_tls::rustls::pki_types::pem::PemObject;
use pillion_tls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use pillion_tls::{Algorithm, AssertionKey};
use ring::digest::{SHA256, digest};

const ASSERTION_LASTS: Duration = Duration::from_mins(10);
const EXPECTED: &str = "must be a certificate with its key, as unencrypted PEM or as PKCS #12";

pub enum Certificate {
    Inline(Arc<AssertionKey>),
    /// Read for each token, so that it can be replaced.
    File {
        path: String,
        password: String,
    },
}

impl Certificate {
    pub fn from_text(text: &str, password: &str) -> Result<Self, String> {
        let decoded = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
        Ok(Self::Inline(Arc::new(read_key(decoded.as_deref().unwrap_or(text.as_bytes()), password)?)))
    }

    /// A signed JWT for the token endpoint `audience`.
    pub async fn assertion(&self, client_id: &str, audience: &str) -> Result<String, String> {
        let key = match self {
            Self::Inline(key) => key.clone(),
            Self::File { path, password } => {
                let bytes = tokio::fs::read(path).await.map_err(|error| format!("cannot be read: {error}"));
                let key = bytes.and_then(|bytes| read_key(&bytes, password));
                key.map_err(|problem| format!("azureCertificateFile {problem}"))?.into()
            }
        };
        Ok(key.assertion(client_id, audience, ASSERTION_LASTS)?)
    }
}

fn read_key(bytes: &[u8], password: &str) -> Result<AssertionKey, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if let Ok(certificate) = CertificateDer::from_pem_slice(bytes) {
        return key_of(&certificate, &PrivateKeyDer::from_pem_slice(bytes).map_err(|_| EXPECTED)?);
    }
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict)
        .map_err(|_| format!("{EXPECTED} that azureCertificatePassword opens"))?;
    let (_, chain) = store.private_key_chain().ok_or(EXPECTED)?;
    key_of(chain.certs().first().ok_or(EXPECTED)?.as_der(), &PrivateKeyDer::Pkcs8(chain.key().as_der().into()))
}

fn key_of(certificate: &[u8], key: &PrivateKeyDer) -> Result<AssertionKey, String> {
    let thumbprint = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, certificate));
    let key = AssertionKey::new(key, Algorithm::Ps256, Some(("x5t#S256", &thumbprint)));
    Ok(key.ok_or("must have an RSA key of 2048 to 4096 bits")?)
}
