//! Key Vault's REST API for secrets.

use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};
use pillion_azure::{Credential, Http, status_error};
use pillion_core::{BrokerError, OptionError, Options};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::address::{self, Address, is_name};

const API_VERSION: &str = "api-version=7.5";
/// For one call, with its token and its retries.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

pub struct Client {
    origin: String,
    scope: String,
    credential: Credential,
    http: Http,
}

impl Client {
    pub fn new(options: &Options) -> Result<Self, Vec<OptionError>> {
        let address = options.get("vaultName").and_then(Address::parse);
        let implied = match address {
            Some(Address::Named { cloud, .. }) => cloud.map(|cloud| ("azureEnvironment", cloud)),
            _ => None,
        };
        let options: Options = options.iter().chain(implied).collect();
        let mut reader = options.reader();
        let credential = Credential::read(&mut reader);
        let suffix = credential.cloud().vault_suffix;
        let origin = match address {
            Some(Address::Named { name, .. }) => format!("https://{name}.{suffix}"),
            Some(Address::Loopback { origin }) => origin,
            None => {
                reader.refuse("vaultName", format!("must be {}", address::EXPECTED));
                String::new()
            }
        };
        reader.finish()?;
        Ok(Self { origin, scope: format!("https://{suffix}/.default"), credential, http: Http::default() })
    }

    /// An empty `version` means the latest.
    pub async fn secret(&self, name: &str, version: &str) -> Result<Option<String>, BrokerError> {
        if !is_name(name) || !(version.is_empty() || is_name(version)) {
            return Err(BrokerError::rejected("a Key Vault secret's name and version have only letters, digits and -"));
        }
        let Some(secret) = self.get(&format!("/secrets/{name}/{version}?{API_VERSION}")).await? else {
            return Ok(None);
        };
        secret["value"].as_str().map(|value| Some(value.to_owned())).ok_or_else(|| self.unexpected())
    }

    /// Those of the secrets that are enabled.
    pub async fn names(&self) -> Result<Vec<String>, BrokerError> {
        let (mut names, mut query) = (Vec::new(), API_VERSION.to_owned());
        loop {
            let page = self.get(&format!("/secrets?{query}")).await?.unwrap_or_default();
            let items = page["value"].as_array().ok_or_else(|| self.unexpected())?;
            let enabled = items.iter().filter(|item| item["attributes"]["enabled"] == true);
            names.extend(enabled.filter_map(|item| Some(item["id"].as_str()?.rsplit_once("/secrets/")?.1.to_owned())));
            // Only the link's query is used, so the token goes nowhere else.
            match page["nextLink"].as_str().and_then(|link| link.split_once('?')) {
                Some((_, next)) => next.clone_into(&mut query),
                None => return Ok(names),
            }
        }
    }

    async fn get(&self, path: &str) -> Result<Option<Value>, BrokerError> {
        let tries = async {
            for pause in PAUSES {
                match self.get_once(path).await {
                    Err(error) if error.is_transient() => sleep(pause).await,
                    result => return result,
                }
            }
            self.get_once(path).await
        };
        let late = || format!("{} or Entra ID gave no answer within {} s", self.origin, PATIENCE.as_secs());
        timeout(PATIENCE, tries).await.map_err(|_| BrokerError::unavailable(late()))?
    }

    async fn get_once(&self, path: &str) -> Result<Option<Value>, BrokerError> {
        let token = self.credential.token(&self.scope).await?;
        let request =
            Request::get(format!("{}{path}", self.origin)).header(AUTHORIZATION, format!("Bearer {}", token.value));
        let response = self.http.send(request.body(Bytes::new()).map_err(|_| self.unexpected())?).await?;
        let (status, body) = (response.status(), serde_json::from_slice::<Value>(response.body()).unwrap_or_default());
        match status {
            StatusCode::OK => Ok(Some(body)),
            StatusCode::NOT_FOUND if body["error"]["code"] == "SecretNotFound" => Ok(None),
            _ => {
                let words = body["error"]["message"].as_str().unwrap_or_default().split_whitespace();
                let words = Vec::from_iter(words).join(" ");
                Err(status_error(status, format!("{} answered {status}: {words}", self.origin)))
            }
        }
    }

    /// It quotes nothing, as the answer may hold a secret.
    fn unexpected(&self) -> BrokerError {
        BrokerError::unavailable(format!("the answer of {} is not Key Vault's", self.origin))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cloud_decides_the_address_and_the_scope() {
        for (name, cloud, suffix) in [
            ("v", "", "vault.azure.net"),
            ("v", "AzureUSGovernmentCloud", "vault.usgovcloudapi.net"),
            ("v.vault.azure.cn", "AzurePublicCloud", "vault.azure.cn"),
        ] {
            let client =
                Client::new(&[("vaultName", name), ("azureEnvironment", cloud)].into_iter().collect()).unwrap();
            assert_eq!(
                [client.origin, client.scope],
                [format!("https://v.{suffix}"), format!("https://{suffix}/.default")]
            );
        }
        assert_eq!(Client::new(&Options::default()).err().unwrap()[0].option, "vaultName");
    }
}
