//! Options that hold PEM text. A mistake is left with the reader, and never quotes the text.

use std::sync::Arc;

use pillion_core::OptionReader;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::{Certificates, cryptography};

pub fn read_certificates(reader: &mut OptionReader, option: &'static str) -> Option<Certificates> {
    reader.parse(option, "a certificate as PEM text, not a file name", |pem| {
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok().filter(|all| !all.is_empty())
    })
}

pub fn read_key(reader: &mut OptionReader, option: &'static str) -> Option<PrivateKeyDer<'static>> {
    let expected = "an unencrypted private key as PEM text, not a file name";
    reader.parse(option, expected, |pem| PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok())
}

/// From `clientCert` and `clientKey`.
pub fn read_identity(reader: &mut OptionReader) -> Option<Arc<CertifiedKey>> {
    match (read_certificates(reader, "clientCert"), read_key(reader, "clientKey")) {
        (Some(chain), Some(key)) => match CertifiedKey::from_der(chain, key, &cryptography()) {
            Ok(identity) => return Some(Arc::new(identity)),
            Err(error) => reader.refuse("clientKey", format!("must be the key of clientCert ({error})")),
        },
        (Some(_), None) if reader.text("clientKey").is_none() => reader.refuse("clientCert", "needs clientKey too"),
        (None, Some(_)) if reader.text("clientCert").is_none() => reader.refuse("clientKey", "needs clientCert too"),
        _ => {}
    }
    None
}
