//! Proving a client's identity to an OAuth token endpoint with a signed JWT (RFC 7523).

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use pillion_core::random_id;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RSA_PSS_SHA256, RsaEncoding, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;

#[derive(Clone, Copy)]
pub enum Algorithm {
    Rs256,
    Ps256,
}

pub struct AssertionKey {
    key: RsaKeyPair,
    encoding: &'static dyn RsaEncoding,
    header: String,
}

impl AssertionKey {
    /// `named_by` is the header, with its value, by which the endpoint finds the key. `None` unless it is an RSA key
    /// of 2048 to 4096 bits.
    pub fn new(key: &PrivateKeyDer, algorithm: Algorithm, named_by: Option<(&str, &str)>) -> Option<Self> {
        let key = match key {
            PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            other => RsaKeyPair::from_pkcs8(other.secret_der()),
        };
        let (name, encoding): (_, &'static dyn RsaEncoding) = match algorithm {
            Algorithm::Rs256 => ("RS256", &RSA_PKCS1_SHA256),
            Algorithm::Ps256 => ("PS256", &RSA_PSS_SHA256),
        };
        let mut header = json!({ "alg": name, "typ": "JWT" });
        if let Some((field, value)) = named_by {
            header[field] = value.into();
        }
        Some(Self { key: key.ok()?, encoding, header: header.to_string() })
    }

    pub fn assertion(&self, client_id: &str, audience: &str, lasts: Duration) -> Result<String, &'static str> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let claims = json!({
            "aud": audience, "iss": client_id, "sub": client_id, "jti": random_id().to_string(),
            "iat": now, "nbf": now, "exp": now + lasts.as_secs(),
        });
        let signed = [&self.header, &claims.to_string()].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        let signing = self.key.sign(self.encoding, &SystemRandom::new(), signed.as_bytes(), &mut signature);
        signing.map_err(|_| "the key cannot sign an assertion")?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
