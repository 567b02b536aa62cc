//! Which written values are secrets. A doubt counts as yes: all that it costs is a reference.

/// Parts of an option's name, in lower case.
const IN_NAME: &[&str] = &[
    "password",
    "secret",
    "token",
    "key",
    "connectionstring",
    "credential",
    "jwt",
    "certificate",
    "signature",
    "extensions",
];
/// Names that have such a part, and hold no secret.
const HARMLESS: &[&str] = &["idempotencykey", "orderingkey", "keyprefix", "oidctokenendpoint", "azurecertificatefile"];
const IN_VALUE: &[&str] = &["private key", "password=", "key=", "secret=", "token=", "signature=", "sig="];

pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_lowercase(), value.to_lowercase());
    if HARMLESS.contains(&&*name) && !value.contains("://") {
        return false;
    }
    let is_address = ["host", "url", "endpoint", "brokers"].iter().any(|part| name.contains(part));
    !HARMLESS.contains(&&*name) && IN_NAME.iter().any(|part| name.contains(part))
        || IN_VALUE.iter().any(|part| value.contains(part))
        || value.contains('@') && (is_address || value.contains("://"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_its_name_or_its_value() {
        for (name, value) in [
            ("redisPassword", "x"),
            ("SEEDKEY", "x"),
            ("natsURL", "token@nats:4222"),
            ("host", "amqp://me:x@rabbit"),
            ("endpoint", "https://a/?sig=x"),
            ("oidcTokenEndpoint", "https://me:x@a/token"),
            ("clientCert", "-----BEGIN PRIVATE KEY-----"),
        ] {
            assert!(is_secret(name, value), "{name}");
        }
        for (name, value) in [
            ("idempotencyKey", "event.data.key==1 ? 'a' : 'b'"),
            ("host", "amqp://rabbit"),
            ("clientEmail", "me@example.com"),
            ("oidcTokenEndpoint", "https://a/token"),
        ] {
            assert!(!is_secret(name, value), "{name}");
        }
    }
}
