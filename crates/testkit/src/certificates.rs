use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

use crate::scratch_folder;

/// A new authority, and what it has signed: a server certificate for `127.0.0.1`, and one for the client `app`.
pub struct Certificates {
    pub authority: Pem,
    pub server_cert: Pem,
    pub server_key: Pem,
    pub client_cert: Pem,
    pub client_key: Pem,
    _folder: TempDir,
}

/// A certificate or a PKCS #8 key, as text and as a file.
pub struct Pem {
    pub text: String,
    pub path: String,
}

impl Certificates {
    pub fn generate() -> Self {
        let folder = scratch_folder();
        let pem = |name: &str, text: String| Pem::write(&folder.path().join(name), text);
        let (mut parameters, key) = identity("Test authority");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = pem("authority.pem", parameters.self_signed(&key).expect("an authority").pem());
        let issuer = Issuer::new(parameters, key);
        let [(server_cert, server_key), (client_cert, client_key)] = ["127.0.0.1", "app"].map(|name| {
            let (parameters, key) = identity(name);
            let cert = parameters.signed_by(&key, &issuer).expect("a certificate");
            (pem(&format!("{name}.pem"), cert.pem()), pem(&format!("{name}.key"), key.serialize_pem()))
        });
        Self { authority, server_cert, server_key, client_cert, client_key, _folder: folder }
    }
}

impl Pem {
    fn write(path: &Path, text: String) -> Self {
        std::fs::write(path, &text).expect("a PEM file");
        Self { text, path: path.display().to_string() }
    }
}

fn identity(name: &str) -> (CertificateParams, KeyPair) {
    let mut parameters = CertificateParams::new([name.to_owned()]).expect("a valid name");
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters, KeyPair::generate().expect("a key"))
}
