//! Where the servers are, and how to sign in to them.

use std::fmt;
use std::sync::Arc;

use async_nats::{AuthError, ConnectOptions, ServerAddr};
use nkeys::KeyPair;
use percent_encoding::percent_decode_str;
use pillion_core::OptionReader;

use crate::options::DEFAULT_NAME;

pub struct Server {
    /// Without credentials, which the client library would show.
    pub addresses: Vec<ServerAddr>,
    pub options: ConnectOptions,
}

impl Server {
    pub fn read(reader: &mut OptionReader) -> Self {
        let expected = "servers such as nats://nats:4222 or tls://nats:4222, separated by commas";
        let written = reader.parse("natsURL", expected, parse_addresses).unwrap_or_default();
        if reader.text("natsURL").is_none() {
            reader.refuse("natsURL", format!("is missing: write {expected}"));
        }
        let mut options = ConnectOptions::new().name(reader.text("name").unwrap_or(DEFAULT_NAME));
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match (written.iter().find_map(|url| Some((url.username()?, url.password()))), reader.text("token")) {
            (Some((user, Some(password))), _) => options.user_and_password(decoded(user), decoded(password)),
            (Some((token, None)), _) => options.token(decoded(token)),
            (None, Some(token)) => options.token(token.to_owned()),
            (None, None) => options,
        };
        if let Some((cert, key)) = both(reader, "tls_client_cert", "tls_client_key") {
            // A failure to open a file shows its name, which must not be a key.
            for (option, _) in [("tls_client_cert", cert), ("tls_client_key", key)].iter().filter(|it| is_pem(it.1)) {
                reader.refuse(option, "must be the path of a file, not PEM text");
            }
            options = options.add_client_certificate(cert.into(), key.into());
        }
        if let Some((jwt, _)) = both(reader, "jwt", "seedKey")
            && let Some(key) = reader.parse("seedKey", "a user's seed, which starts with SU", parse_seed)
        {
            options = options.jwt(jwt.trim().to_owned(), move |nonce| std::future::ready(sign(&key, &nonce)));
        }
        Self { addresses: written.into_iter().filter_map(without_credentials).collect(), options }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NATS at {}", Vec::from_iter(self.addresses.iter().map(ServerAddr::as_url_str)).join(", "))
    }
}

fn parse_addresses(list: &str) -> Option<Vec<ServerAddr>> {
    let parse = |text: &str| {
        let address: ServerAddr = text.parse().ok()?;
        // A password with an unescaped `/`, `?` or `#` would otherwise be read, and shown, as part of the address.
        let url = address.clone().into_inner();
        let bare = matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none();
        (bare && !address.is_websocket() && !address.host().is_empty()).then_some(address)
    };
    let written = list.split(',').map(str::trim).filter(|text| !text.is_empty());
    written.map(parse).collect::<Option<Vec<_>>>().filter(|addresses| !addresses.is_empty())
}

fn without_credentials(address: ServerAddr) -> Option<ServerAddr> {
    let mut url = address.into_inner();
    url.set_password(None).and(url.set_username("")).ok()?;
    ServerAddr::from_url(url).ok()
}

fn both<'a>(reader: &mut OptionReader<'a>, one: &'static str, other: &'static str) -> Option<(&'a str, &'a str)> {
    match (reader.text(one), reader.text(other)) {
        (Some(_), None) => reader.refuse(one, format!("needs {other} too")),
        (None, Some(_)) => reader.refuse(other, format!("needs {one} too")),
        (one, other) => return one.zip(other),
    }
    None
}

fn is_pem(text: &str) -> bool {
    text.contains("-----BEGIN")
}

fn parse_seed(seed: &str) -> Option<Arc<KeyPair>> {
    KeyPair::from_seed(seed).ok().map(Arc::new)
}

fn sign(key: &KeyPair, nonce: &[u8]) -> Result<Vec<u8>, AuthError> {
    key.sign(nonce).map_err(AuthError::new)
}
