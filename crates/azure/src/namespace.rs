//! Where a Service Bus or Event Hubs namespace is, and how to sign in to it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::uri::Authority;
use pillion_core::{BrokerError, parse_flag};
use ring::hmac;

use crate::{ConnectionString, Credential, Token, escape};

const SAS_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Namespace {
    /// As written, with any port.
    pub host: String,
    /// The one entity that a connection string is for.
    pub entity_path: Option<String>,
    /// An emulator, which speaks no TLS.
    pub plain: bool,
    authority: Authority,
    access: Access,
}

#[derive(Clone)]
enum Access {
    Key { name: String, key: String },
    Signature(String),
    Entra { credential: Credential, scope: &'static str },
}

impl Namespace {
    /// The error completes "option connectionString ...", and shows nothing of the text.
    pub fn from_connection_string(text: &str) -> Result<Self, String> {
        let pairs = ConnectionString::parse(text)?;
        let access = match (pairs.get("SharedAccessKeyName"), pairs.get("SharedAccessKey")) {
            (Some(name), Some(key)) => Some(Access::Key { name: name.into(), key: key.into() }),
            _ => pairs.get("SharedAccessSignature").map(|signature| Access::Signature(signature.into())),
        };
        let access = access.ok_or("must hold SharedAccessKeyName and SharedAccessKey, or a SharedAccessSignature")?;
        let namespace = pairs.get("Endpoint").and_then(|endpoint| Self::at(endpoint, access));
        let namespace = namespace.ok_or("must hold an Endpoint such as sb://NAME.servicebus.windows.net/")?;
        let plain = pairs.get("UseDevelopmentEmulator").map_or(Some(false), parse_flag);
        let plain = plain.ok_or("must have true or false for UseDevelopmentEmulator")?;
        Ok(Self { entity_path: pairs.get("EntityPath").map(str::to_owned), plain, ..namespace })
    }

    /// The error completes "option ...".
    pub fn with_credential(host: &str, credential: Credential, scope: &'static str) -> Result<Self, String> {
        Self::at(host.trim(), Access::Entra { credential, scope })
            .ok_or_else(|| "must be a host name such as NAME.servicebus.windows.net".to_owned())
    }

    fn at(endpoint: &str, access: Access) -> Option<Self> {
        let host = endpoint.split_once("://").map_or(endpoint, |(_, rest)| rest).trim_end_matches('/');
        let authority: Authority = host.parse().ok()?;
        let well_formed = !host.contains(['@', ';', '=']) && (authority.host() == host || authority.port().is_some());
        well_formed.then(|| Self { host: host.to_owned(), entity_path: None, plain: false, authority, access })
    }

    /// The host's name or address, and the port for AMQP.
    pub(crate) fn amqp_address(&self) -> (&str, u16) {
        // The portal's endpoint ends in :443, which is the port of the admin API.
        let port = self.authority.port_u16().filter(|port| *port != 443);
        (self.authority.host().trim_matches(['[', ']']), port.unwrap_or(if self.plain { 5672 } else { 5671 }))
    }

    /// What a token for the entity at `path` is made out to.
    pub(crate) fn audience(&self, path: &str) -> String {
        format!("amqp://{}/{path}", self.host)
    }

    pub(crate) fn token_type(&self) -> &'static str {
        if matches!(self.access, Access::Entra { .. }) { "jwt" } else { "servicebus.windows.net:sastoken" }
    }

    /// A token for AMQP, for the entity at `path`.
    pub async fn token(&self, path: &str) -> Result<Token, BrokerError> {
        self.token_for(&self.audience(path)).await
    }

    /// The `Authorization` header of a request to `url`, which has no query.
    pub async fn authorization(&self, url: &str) -> Result<String, BrokerError> {
        let token = self.token_for(url).await?.value;
        Ok(if matches!(self.access, Access::Entra { .. }) { format!("Bearer {token}") } else { token })
    }

    async fn token_for(&self, resource: &str) -> Result<Token, BrokerError> {
        let expires_at = SystemTime::now() + SAS_LIFETIME;
        match &self.access {
            Access::Key { name, key } => Ok(Token { value: signature(resource, name, key, expires_at), expires_at }),
            Access::Signature(signature) => Ok(Token { value: signature.clone(), expires_at }),
            Access::Entra { credential, scope } => credential.token(scope).await,
        }
    }
}

/// The key signs as text, although it looks like base64.
fn signature(resource: &str, key_name: &str, key: &str, expires_at: SystemTime) -> String {
    let (resource, expiry) = (escape(resource), expires_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs());
    let signature = escape(&sign(key.as_bytes(), &format!("{resource}\n{expiry}")));
    format!("SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={}", escape(key_name))
}

/// HMAC-SHA256, in base64.
pub fn sign(key: &[u8], text: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_connection_string_as_people_paste_it() {
        let text =
            "\u{feff} endpoint=sb://ns.servicebus.windows.net/; SHAREDACCESSKEYNAME=k;SharedAccessKey=a2V5=;\r\n";
        let namespace = Namespace::from_connection_string(text).unwrap();
        assert_eq!((namespace.amqp_address(), namespace.plain), (("ns.servicebus.windows.net", 5671), false));
        assert!(matches!(namespace.access, Access::Key { name, key } if name == "k" && key == "a2V5="));

        let text = "Endpoint=sb://[::1]:99;SharedAccessSignature=x;EntityPath=jobs;UseDevelopmentEmulator=True";
        let emulator = Namespace::from_connection_string(text).unwrap();
        assert_eq!((emulator.amqp_address(), emulator.plain), (("::1", 99), true));
        assert_eq!(emulator.entity_path.as_deref(), Some("jobs"));
    }

    #[test]
    fn names_what_a_connection_string_lacks_and_shows_none_of_it() {
        for (text, cause) in [
            ("hunter2", "Key=value"),
            ("Endpoint=sb://ns/;SharedAccessKey=hunter2", "SharedAccessKeyName"),
            ("SharedAccessSignature=hunter2", "Endpoint"),
            ("Endpoint=sb://me:hunter2@ns/;SharedAccessSignature=x", "Endpoint"),
            ("Endpoint=sb://ns:hunter2/;SharedAccessSignature=x", "Endpoint"),
            ("Endpoint=sb://ns/;SharedAccessSignature=x;UseDevelopmentEmulator=hunter2", "UseDevelopmentEmulator"),
        ] {
            let problem = Namespace::from_connection_string(text).err().expect(text);
            assert!(problem.contains(cause) && !problem.contains("hunter2"), "{text}: {problem}");
        }
    }

    #[test]
    fn signs_the_escaped_resource_and_the_expiry_with_the_keys_text() {
        // The signature is that of `openssl dgst -sha256 -hmac c2VjcmV0`.
        assert_eq!(
            signature("amqp://ns/jobs", "root", "c2VjcmV0", UNIX_EPOCH + Duration::from_secs(1_800_000_000)),
            "SharedAccessSignature sr=amqp%3A%2F%2Fns%2Fjobs&sig=CazTHA9o7tVfynfH2tMldCONR%2BnaTYt2qoZJ51wO9pU%3D&se=1800000000&skn=root"
        );
    }
}
