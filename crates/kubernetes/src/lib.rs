//! The `secretstores.kubernetes` secret store.

mod access;
mod client;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pillion_core::{BrokerError, Metadata, OptionDoc, Vault, VaultDescriptor};
use serde_json::Value;

use crate::access::{Access, variable};

const OPTIONS: &[OptionDoc] = &[
    OptionDoc::honoured("defaultNamespace", "", "The namespace, unless the request or NAMESPACE names one."),
    OptionDoc::honoured(
        "kubeconfigPath",
        "",
        "A kubeconfig file. Default: the pod's service account, or kubectl's file.",
    ),
];

pub static DESCRIPTOR: VaultDescriptor = VaultDescriptor {
    type_name: "secretstores.kubernetes",
    options: OPTIONS,
    open: |options| {
        let namespace = options.get("defaultNamespace").map(|name| name.trim().to_owned());
        Ok(Arc::new(Secrets { namespace, kubeconfig: options.get("kubeconfigPath").map(PathBuf::from) }))
    },
};

/// A Secret holds up to 1 MiB.
const PAGE: usize = 20;

struct Secrets {
    namespace: Option<String>,
    kubeconfig: Option<PathBuf>,
}

impl Secrets {
    /// The way in, and the path of the namespace's secrets. Files are read for each call, as tokens are rotated.
    async fn locate(&self, metadata: &Metadata) -> Result<(Access, String), BrokerError> {
        let access = Access::find(self.kubeconfig.as_deref()).await.map_err(BrokerError::rejected)?;
        let asked = metadata.get("namespace").filter(|name| !name.is_empty()).cloned();
        let namespace = asked.or_else(|| variable("NAMESPACE")).or(self.namespace.clone());
        let path = format!("/api/v1/namespaces/{}/secrets", checked(namespace.as_ref().unwrap_or(&access.namespace))?);
        Ok((access, path))
    }
}

fn checked(name: &str) -> Result<&str, BrokerError> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_valid = name.len() <= 253 && name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed);
    let rule = "a Kubernetes secret's name and namespace have only lower-case letters, digits, - and .";
    is_valid.then_some(name).ok_or_else(|| BrokerError::rejected(rule))
}

/// A secret's text is the JSON of its `data`.
#[async_trait]
impl Vault for Secrets {
    fn ignores_case(&self) -> bool {
        false
    }

    fn entries(&self, _name: &str, text: String) -> Metadata {
        let decoded = |(key, value): (String, String)| {
            Some((key, String::from_utf8_lossy(&BASE64_STANDARD.decode(value).ok()?).into_owned()))
        };
        serde_json::from_str::<Metadata>(&text).unwrap_or_default().into_iter().filter_map(decoded).collect()
    }

    async fn get(&self, name: &str, metadata: &Metadata) -> Result<Option<String>, BrokerError> {
        let (access, path) = self.locate(metadata).await?;
        let secret = client::get(&access, &format!("{path}/{}", checked(name)?)).await?;
        Ok(secret.map(|secret| secret["data"].to_string()))
    }

    fn get_blocking(&self, name: &str) -> Result<Option<String>, BrokerError> {
        // This thread may be a runtime's, and cannot run another.
        let ask = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|error| BrokerError::unavailable(error.to_string()))?;
            let answer = runtime.block_on(self.get(name, &Metadata::new()));
            runtime.shutdown_background();
            answer
        };
        std::thread::scope(|scope| scope.spawn(ask).join()).expect("asking for a secret does not panic")
    }

    async fn all(
        &self,
        wanted: &(dyn for<'name> Fn(&'name str) -> bool + Sync),
        metadata: &Metadata,
    ) -> Result<Metadata, BrokerError> {
        let (access, path) = self.locate(metadata).await?;
        let (mut secrets, mut next) = (Metadata::new(), String::new());
        loop {
            let page = client::get(&access, &format!("{path}?limit={PAGE}&continue={next}")).await?.unwrap_or_default();
            let named = |item: &Value| Some((item["metadata"]["name"].as_str()?.to_owned(), item["data"].to_string()));
            let items = page["items"].as_array().into_iter().flatten();
            secrets.extend(items.filter_map(named).filter(|(name, _)| wanted(name)));
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => next = utf8_percent_encode(token, NON_ALPHANUMERIC).to_string(),
                None => return Ok(secrets),
            }
        }
    }
}
