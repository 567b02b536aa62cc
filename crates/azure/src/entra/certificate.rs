//! Proving an application's identity with its certificate.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use pillion_core::random_id;
use pillion_tls::rustls::pki_types::pem::PemObject;
use pillion_tls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PSS_SHA256, RsaKeyPair};
use serde_json::json;

const ASSERTION_SECONDS: u64 = 600;
const EXPECTED: &str = "must be a certificate with its key, as unencrypted PEM or as PKCS #12";

pub enum Certificate {
    Inline(Arc<Signer>),
    /// Read for each token, so that it can be replaced.
    File {
        path: String,
        password: String,
    },
}

pub struct Signer {
    thumbprint: String,
    key: RsaKeyPair,
}

impl Certificate {
    pub fn from_text(text: &str, password: &str) -> Result<Self, String> {
        let decoded = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
        Ok(Self::Inline(Arc::new(Signer::read(decoded.as_deref().unwrap_or(text.as_bytes()), password)?)))
    }

    /// A signed JWT for the token endpoint `audience`.
    pub async fn assertion(&self, client_id: &str, audience: &str) -> Result<String, String> {
        match self {
            Self::Inline(signer) => signer.assertion(client_id, audience),
            Self::File { path, password } => {
                let bytes = tokio::fs::read(path).await.map_err(|error| format!("cannot be read: {error}"));
                let signer = bytes.and_then(|bytes| Signer::read(&bytes, password));
                signer.map_err(|problem| format!("azureCertificateFile {problem}"))?.assertion(client_id, audience)
            }
        }
    }
}

impl Signer {
    fn read(bytes: &[u8], password: &str) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        if let Ok(certificate) = CertificateDer::from_pem_slice(bytes) {
            return Self::new(&certificate, &PrivateKeyDer::from_pem_slice(bytes).map_err(|_| EXPECTED)?);
        }
        let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict)
            .map_err(|_| format!("{EXPECTED} that azureCertificatePassword opens"))?;
        let (_, chain) = store.private_key_chain().ok_or(EXPECTED)?;
        Self::new(chain.certs().first().ok_or(EXPECTED)?.as_der(), &PrivateKeyDer::Pkcs8(chain.key().as_der().into()))
    }

    fn new(certificate: &[u8], key: &PrivateKeyDer) -> Result<Self, String> {
        let key = match key {
            PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            other => RsaKeyPair::from_pkcs8(other.secret_der()),
        };
        let key = key.map_err(|_| "must have an RSA key of 2048 to 4096 bits")?;
        Ok(Self { thumbprint: BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, certificate)), key })
    }

    fn assertion(&self, client_id: &str, audience: &str) -> Result<String, String> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let header = json!({ "alg": "PS256", "typ": "JWT", "x5t#S256": self.thumbprint });
        let claims = json!({
            "aud": audience, "iss": client_id, "sub": client_id, "jti": random_id().to_string(),
            "iat": now, "nbf": now, "exp": now + ASSERTION_SECONDS,
        });
        let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(&RSA_PSS_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| "the certificate's key cannot sign")?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
