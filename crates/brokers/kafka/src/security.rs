//! TLS and signing in.

use pillion_core::OptionReader;
use pillion_tls::{Certificates, read_certificates, read_key};
use rdkafka::ClientConfig;

use crate::oidc::Oidc;
use crate::settings::choice;

const KINDS: &[&str] = &["none", "password", "mtls", "certificate", "oidc", "oidc_private_key_jwt"];
const MECHANISMS: &[&str] = &["PLAIN", "PLAINTEXT", "SHA-256", "SCRAM-SHA-256", "SHA-512", "SCRAM-SHA-512"];

/// Adds the security settings to `config`, and returns the source of tokens if it needs any.
pub fn read(reader: &mut OptionReader, config: &mut ClientConfig) -> Option<Oidc> {
    let kind = read_kind(reader);
    let uses_tls = reader.flag("disableTls") != Some(true) && kind != "none";
    let authorities = read_tls(reader, config, kind);
    let oidc = kind.starts_with("oidc").then(|| Oidc::read(reader, kind != "oidc", authorities)).flatten();
    if kind == "password" {
        let mechanism = match choice(reader, "saslMechanism", MECHANISMS) {
            "SHA-256" | "SCRAM-SHA-256" => "SCRAM-SHA-256",
            "SHA-512" | "SCRAM-SHA-512" => "SCRAM-SHA-512",
            _ => "PLAIN",
        };
        config.set("sasl.mechanism", mechanism);
        config.set("sasl.username", required(reader, "saslUsername", kind));
        config.set("sasl.password", required(reader, "saslPassword", kind));
    } else if oidc.is_some() {
        config.set("sasl.mechanism", "OAUTHBEARER");
    }
    if kind == "mtls" && !uses_tls {
        reader.refuse("disableTls", "cannot be true with authType mtls");
    }
    let protocol = match (config.get("sasl.mechanism").is_some(), uses_tls) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);
    oidc
}

pub fn required<'a>(reader: &mut OptionReader<'a>, name: &'static str, kind: &str) -> &'a str {
    reader.text(name).unwrap_or_else(|| {
        reader.refuse(name, format!("is required with authType {kind}"));
        ""
    })
}

fn read_kind(reader: &mut OptionReader) -> &'static str {
    match (reader.text("authType").map(str::trim), reader.flag("authRequired")) {
        (Some(kind), _) if kind.eq_ignore_ascii_case("awsiam") => {
            reader.refuse(
                "authType",
                "cannot be awsiam, which is not supported. MSK also takes password (SCRAM) and mtls",
            );
        }
        (Some(_), _) => return choice(reader, "authType", KINDS),
        (None, Some(true)) => return if reader.text("saslPassword").is_some() { "password" } else { "mtls" },
        (None, Some(false)) => {}
        (None, None) => reader.refuse("authType", format!("is required: one of {}", KINDS.join(", "))),
    }
    "none"
}

/// Returns the authorities of `caCert`.
fn read_tls(reader: &mut OptionReader, config: &mut ClientConfig, kind: &str) -> Certificates {
    if reader.flag("skipVerify") == Some(true) {
        config.set("enable.ssl.certificate.verification", "false").set("ssl.endpoint.identification.algorithm", "none");
    }
    let authorities = read_certificates(reader, "caCert").unwrap_or_default();
    read_certificates(reader, "clientCert");
    read_key(reader, "clientKey");
    if let Some(pem) = reader.text("caCert") {
        config.set("ssl.ca.pem", pem);
    }
    if kind == "mtls" || kind != "none" && reader.text("clientCert").or(reader.text("clientKey")).is_some() {
        config.set("ssl.certificate.pem", required(reader, "clientCert", "mtls"));
        config.set("ssl.key.pem", required(reader, "clientKey", "mtls"));
    }
    authorities
}
