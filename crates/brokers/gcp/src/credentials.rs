//! Who we are to Google. Its own library finds the credentials and refreshes their tokens.

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials, service_account};
use http::{Extensions, HeaderMap};
use pillion_core::{BrokerError, OptionReader, root_cause};
use pillion_tls::rustls::pki_types::PrivatePkcs8KeyDer;
use pillion_tls::rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::sync::Mutex;

const REMEDY: &str = "write privateKeyId, privateKey and clientEmail, set GOOGLE_APPLICATION_CREDENTIALS, or attach a \
                      service account; for an emulator, write endpoint";

#[derive(Clone)]
pub enum Identity {
    /// Application default credentials.
    Ambient,
    /// A service account's key, in the form of its key file.
    Key(Value),
}

impl Identity {
    pub fn read(reader: &mut OptionReader) -> Self {
        if reader.text("privateKeyId").is_none() {
            if reader.text("privateKey").is_some() {
                reader.refuse("privateKeyId", "must be written with privateKey, or the key would go unused");
            }
            return Self::Ambient;
        }
        let mut required = |name| {
            let value = reader.text(name);
            if value.is_none() {
                reader.refuse(name, "must be written with privateKeyId");
            }
            value.unwrap_or_default().trim()
        };
        // A key that was copied out of its JSON file may still have its line ends escaped.
        let (id, email, key) =
            (required("privateKeyId"), required("clientEmail"), required("privateKey").replace("\\n", "\n"));
        if !key.is_empty() && PrivatePkcs8KeyDer::from_pem_slice(key.as_bytes()).is_err() {
            reader.refuse("privateKey", "must be the key file's private_key: PEM text that begins a PRIVATE KEY");
        }
        reader.parse("type", "service_account; other kinds come by GOOGLE_APPLICATION_CREDENTIALS", |kind| {
            kind.eq_ignore_ascii_case("service_account").then_some(())
        });
        Self::Key(json!({ "private_key_id": id, "private_key": key, "client_email": email, "project_id": "" }))
    }

    /// May read a file.
    fn load(self) -> Result<Credentials, BrokerError> {
        let built = match self {
            Self::Ambient => Builder::default().build(),
            Self::Key(key) => service_account::Builder::new(key).build(),
        };
        built.map_err(|error| match error.is_parsing() {
            // The parser's own words may quote the file.
            true => BrokerError::denied("the file of Google credentials is not the JSON that Google issues"),
            false => BrokerError::denied(format!("cannot load Google credentials: {error}")),
        })
    }
}

pub struct Signer {
    identity: Identity,
    credentials: Mutex<Option<Credentials>>,
}

impl Signer {
    pub fn new(identity: Identity) -> Self {
        Self { identity, credentials: Mutex::default() }
    }

    /// The headers that authorise a request. A process-wide TLS provider must be installed.
    pub async fn headers(&self) -> Result<HeaderMap, BrokerError> {
        match self.credentials().await?.headers(Extensions::new()).await {
            Ok(CacheableResource::New { data, .. }) => Ok(data),
            Ok(CacheableResource::NotModified) => unreachable!("no earlier headers were named"),
            Err(error) => {
                let cause = format!("cannot get a token from Google ({}): {REMEDY}", root_cause(&error));
                if error.is_transient() {
                    return Err(BrokerError::unavailable(cause));
                }
                // The library would repeat this error for ever, even once the file or the account is put right.
                self.credentials.lock().await.take();
                Err(BrokerError::denied(cause))
            }
        }
    }

    async fn credentials(&self) -> Result<Credentials, BrokerError> {
        let mut loaded = self.credentials.lock().await;
        if let Some(credentials) = &*loaded {
            return Ok(credentials.clone());
        }
        let identity = self.identity.clone();
        let credentials = tokio::task::spawn_blocking(|| identity.load()).await;
        Ok(loaded.insert(credentials.map_err(|error| BrokerError::unavailable(error.to_string()))??).clone())
    }
}
