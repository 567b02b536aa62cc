//! What `vaultName` may be.

use std::net::IpAddr;

use http::Uri;

/// Completes "must be ...".
pub const EXPECTED: &str = "a vault's name, such as my-vault, or its address, such as https://my-vault.vault.azure.net";
const CLOUDS: [(&str, &str); 3] = [
    (".vault.azure.net", "AzurePublicCloud"),
    (".vault.azure.cn", "AzureChinaCloud"),
    (".vault.usgovcloudapi.net", "AzureUSGovernmentCloud"),
];

#[derive(Debug, PartialEq)]
pub enum Address {
    /// With the `azureEnvironment` that a full address implies.
    Named { name: String, cloud: Option<&'static str> },
    /// A stand-in on this machine. A token for Key Vault opens every vault, so no other host is given one.
    Loopback { origin: String },
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        if is_loopback_origin(&text) {
            return Some(Self::Loopback { origin: text });
        }
        let host = text.strip_prefix("https://").unwrap_or(&text);
        let full = CLOUDS.iter().find_map(|(suffix, cloud)| Some((host.strip_suffix(suffix)?, Some(*cloud))));
        let (name, cloud) = full.unwrap_or((&text, None));
        is_name(name).then(|| Self::Named { name: name.to_owned(), cloud })
    }
}

/// Vaults, secrets and versions are all named so, which also makes them safe in a URL.
pub fn is_name(text: &str) -> bool {
    (1..=127).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn is_loopback_origin(text: &str) -> bool {
    let Ok(url) = text.parse::<Uri>() else { return false };
    let (Some(scheme @ ("http" | "https")), Some(host), Some(port)) = (url.scheme_str(), url.host(), url.port()) else {
        return false;
    };
    let is_loopback =
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_loopback && text == format!("{scheme}://{host}:{port}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_name_or_an_address() {
        for (text, cloud) in [
            ("My-Vault", None),
            ("my-vault.vault.azure.cn", Some("AzureChinaCloud")),
            (" https://my-vault.vault.azure.net/", Some("AzurePublicCloud")),
        ] {
            assert_eq!(Address::parse(text), Some(Address::Named { name: "my-vault".into(), cloud }));
        }
        assert_eq!(Address::parse("http://[::1]:80/"), Some(Address::Loopback { origin: "http://[::1]:80".into() }));
    }

    #[test]
    fn refuses_any_other_host() {
        for text in [
            "",
            "a.example",
            "https://a.example:443",
            "a.example/.vault.azure.net",
            "http://a.vault.azure.net",
            "http://a@localhost:1",
        ] {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }
}
