//! Where a storage account's blobs are, and how a request to them is signed.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderValue, Request, Uri};
use pillion_azure::{ConnectionString, Credential, escape, sign};
use pillion_core::{BrokerError, parse_flag};

const SCOPE: &str = "https://storage.azure.com/.default";
/// What `UseDevelopmentStorage=true` stands for. Microsoft publishes this key.
const EMULATOR: &str = "BlobEndpoint=http://127.0.0.1:10000/devstoreaccount1;AccountName=devstoreaccount1;\
    AccountKey=Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/// Errors complete "option ...", and show nothing of its text.
pub struct Account {
    /// Without a slash at its end.
    endpoint: String,
    access: Access,
}

enum Access {
    Key { account: String, key: Vec<u8> },
    Signature(String),
    Entra(Credential),
}

impl Account {
    pub fn from_connection_string(text: &str) -> Result<Self, String> {
        let pairs = ConnectionString::parse(text)?;
        if pairs.get("UseDevelopmentStorage").and_then(parse_flag) == Some(true) {
            return Self::from_connection_string(EMULATOR);
        }
        let endpoint = pairs.get("BlobEndpoint").map(str::to_owned).or_else(|| {
            let scheme = pairs.get("DefaultEndpointsProtocol").unwrap_or("https");
            let suffix = pairs.get("EndpointSuffix").unwrap_or("core.windows.net");
            Some(format!("{scheme}://{}.blob.{suffix}", pairs.get("AccountName")?))
        });
        let endpoint = endpoint.filter(|endpoint| is_plain_url(endpoint));
        let endpoint = endpoint.ok_or("must hold an AccountName, or a BlobEndpoint that is a URL without a query")?;
        let access = match (pairs.get("AccountName").zip(pairs.get("AccountKey")), pairs.get("SharedAccessSignature")) {
            (Some((account, key)), _) => shared_key(account, key).ok_or("must have its AccountKey in base64")?,
            (None, Some(signature)) => Access::Signature(signature.trim_start_matches('?').to_owned()),
            (None, None) => return Err("must hold AccountName and AccountKey, or a SharedAccessSignature".into()),
        };
        Ok(Self { endpoint: endpoint.trim_end_matches('/').to_owned(), access })
    }

    pub fn named(name: &str, credential: &Credential) -> Result<Self, String> {
        if !name.bytes().all(|c| c.is_ascii_alphanumeric()) {
            return Err("must be the account's bare name, of letters and digits".into());
        }
        let endpoint = format!("https://{name}.blob.{}", credential.cloud().storage_suffix);
        Ok(Self { endpoint, access: Access::Entra(credential.clone()) })
    }

    pub fn with_key(self, account: &str, key: &str) -> Result<Self, String> {
        Ok(Self { access: shared_key(account, key).ok_or("must be the account's key, in base64")?, ..self })
    }

    /// On an emulator, where the account's name begins the path.
    pub fn at(self, endpoint: &str, account: &str) -> Result<Self, String> {
        let endpoint = endpoint.trim_end_matches('/');
        if endpoint.eq_ignore_ascii_case(&self.endpoint) {
            Ok(self)
        } else if !is_plain_url(endpoint) {
            Err("must be a URL without a query".into())
        } else if matches!(self.access, Access::Entra(_)) && !endpoint.starts_with("https://") {
            Err("must start with https://, or the Entra ID token would travel in the clear".into())
        } else {
            Ok(Self { endpoint: format!("{endpoint}/{account}"), ..self })
        }
    }

    /// `path` is escaped already.
    pub fn url(&self, path: &str, query: &[(&str, &str)]) -> String {
        let mut parts = Vec::from_iter(query.iter().map(|(name, value)| format!("{name}={}", escape(value))));
        if let Access::Signature(signature) = &self.access {
            parts.push(signature.clone());
        }
        format!("{}/{path}{}{}", self.endpoint, if parts.is_empty() { "" } else { "?" }, parts.join("&"))
    }

    /// `query` is the request's own, in the order of its names.
    pub async fn authorize(&self, request: &mut Request<Bytes>, query: &[(&str, &str)]) -> Result<(), BrokerError> {
        let value = match &self.access {
            Access::Key { account, key } => {
                format!("SharedKey {account}:{}", sign(key, &signed(account, request, query)))
            }
            Access::Entra(credential) => format!("Bearer {}", credential.token(SCOPE).await?.value),
            Access::Signature(_) => return Ok(()),
        };
        let value = HeaderValue::try_from(value);
        let value = value.map_err(|_| BrokerError::denied("the storage credentials are not fit for an HTTP header"))?;
        request.headers_mut().insert(AUTHORIZATION, value);
        Ok(())
    }
}

fn is_plain_url(text: &str) -> bool {
    text.parse().is_ok_and(|url: Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none())
}

fn shared_key(account: &str, key: &str) -> Option<Access> {
    Some(Access::Key { account: account.to_ascii_lowercase(), key: BASE64_STANDARD.decode(key).ok()? })
}

/// The text that a Shared Key signs. Its empty lines are standard headers that we never send.
fn signed(account: &str, request: &Request<Bytes>, query: &[(&str, &str)]) -> String {
    let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let length = header(CONTENT_LENGTH.as_str()).trim_start_matches('0');
    let (if_match, if_none_match) = (header(IF_MATCH.as_str()), header(IF_NONE_MATCH.as_str()));
    let mut names = Vec::from_iter(request.headers().keys().map(|name| name.as_str()));
    names.retain(|name| name.starts_with("x-ms-"));
    names.sort_unstable();
    let mut text = format!("{}\n\n\n{length}\n\n\n\n\n{if_match}\n{if_none_match}\n\n\n", request.method());
    text.extend(names.iter().map(|name| format!("{name}:{}\n", header(name))));
    text += &format!("/{account}{}", request.uri().path());
    text.extend(query.iter().map(|(name, value)| format!("\n{name}:{value}")));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_connection_string_gives_its_endpoint() {
        for (text, url) in [
            ("accountname=a; AccountKey=a2V5;\r\n", "https://a.blob.core.windows.net/c?x=%26"),
            (
                "AccountName=a;AccountKey=a2V5;EndpointSuffix=core.chinacloudapi.cn",
                "https://a.blob.core.chinacloudapi.cn/c?x=%26",
            ),
            (
                "BlobEndpoint=https://own.example/;SharedAccessSignature=?sv=1&sig=a%3D",
                "https://own.example/c?x=%26&sv=1&sig=a%3D",
            ),
            ("UseDevelopmentStorage=true", "http://127.0.0.1:10000/devstoreaccount1/c?x=%26"),
        ] {
            assert_eq!(Account::from_connection_string(text).unwrap().url("c", &[("x", "&")]), url);
        }
    }
}
