//! Creating event hubs and consumer groups, which only Azure Resource Manager can do.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use parking_lot::Mutex;
use pillion_azure::{Credential, Http, Reopening, escape, status_error};
use pillion_core::{BrokerError, OptionReader};
use serde_json::{Value, json};

use crate::hub::DEFAULT_GROUP;

const API_VERSION: &str = "2021-11-01";

pub struct Manager {
    credential: Credential,
    http: Http,
    endpoint: String,
    /// The path of the namespace's event hubs.
    hubs: String,
    new_hub: Value,
    /// The event hubs that are known to exist.
    known: Mutex<HashMap<String, Arc<Reopening<(), BrokerError>>>>,
}

impl Manager {
    pub fn read(reader: &mut OptionReader, credential: &Credential, host: &str) -> Option<Self> {
        let [subscription, resource_group] = ["subscriptionID", "resourceGroupName"].map(|name| {
            let written = reader.text(name).map(|text| escape(text.trim()));
            if written.is_none() {
                reader.refuse(name, "is required with enableEntityManagement");
            }
            written
        });
        // Dapr takes 0 for the default.
        let partitions = reader.count("partitionCount", 0..=1024_u32).unwrap_or(1).max(1);
        let days = reader.count("messageRetentionInDays", 0..=90_u32).unwrap_or(1).max(1);
        let (subscription, resource_group, namespace) = (subscription?, resource_group?, host.split('.').next()?);
        Some(Self {
            credential: credential.clone(),
            http: Http::default(),
            endpoint: credential.cloud().resource_manager.to_owned(),
            hubs: format!(
                "subscriptions/{subscription}/resourceGroups/{resource_group}/providers/Microsoft.EventHub/\
                 namespaces/{namespace}/eventhubs"
            ),
            new_hub: json!({"partitionCount": partitions, "messageRetentionInDays": days}),
            known: Mutex::default(),
        })
    }

    /// Asks once for each event hub. Callers return in the order in which they came.
    pub async fn ensure_hub(&self, hub: &str) -> Result<(), BrokerError> {
        let known = self.known.lock().entry(hub.to_owned()).or_default().clone();
        let result = known.get(|()| true, || self.ensure(hub, &self.new_hub)).await;
        if result.is_err() {
            self.known.lock().remove(hub);
        }
        result
    }

    pub async fn ensure_group(&self, hub: &str, group: &str) -> Result<(), BrokerError> {
        self.ensure(&group_path(hub, group), &json!({})).await
    }

    pub async fn delete_group(&self, hub: &str, group: &str) -> Result<(), BrokerError> {
        if group.eq_ignore_ascii_case(DEFAULT_GROUP) {
            return Ok(());
        }
        self.send(Method::DELETE, &group_path(hub, group), Bytes::new()).await.map(drop)
    }

    pub async fn has_hub(&self, hub: &str) -> Result<bool, BrokerError> {
        Ok(self.send(Method::GET, hub, Bytes::new()).await? != StatusCode::NOT_FOUND)
    }

    /// A PUT would change what exists, so it is sent only for what does not.
    async fn ensure(&self, path: &str, properties: &Value) -> Result<(), BrokerError> {
        if self.send(Method::GET, path, Bytes::new()).await? == StatusCode::NOT_FOUND {
            self.send(Method::PUT, path, json!({"properties": properties}).to_string().into()).await?;
        }
        Ok(())
    }

    async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<StatusCode, BrokerError> {
        let token = self.credential.token(&format!("{}//.default", self.credential.cloud().resource_manager)).await?;
        let request = Request::builder()
            .method(&method)
            .uri(format!("{}/{}/{path}?api-version={API_VERSION}", self.endpoint, self.hubs))
            .header("authorization", format!("Bearer {}", token.value))
            .header("content-type", "application/json");
        let unfit = |error| BrokerError::rejected(format!("the options make no valid management request: {error}"));
        let response = self.http.send(request.body(body).map_err(unfit)?).await?;
        let status = response.status();
        if status.is_success() || status == StatusCode::NOT_FOUND && method != Method::PUT {
            return Ok(status);
        }
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let cause = format!(
            "Azure Resource Manager answered {status} to {method} {path}: {}; check subscriptionID and \
             resourceGroupName, and that the identity may manage the namespace",
            answer["error"]["message"].as_str().unwrap_or("no reason was given")
        );
        // Another replica is creating it.
        Err(if status == StatusCode::CONFLICT { BrokerError::unavailable(cause) } else { status_error(status, cause) })
    }
}

fn group_path(hub: &str, group: &str) -> String {
    format!("{hub}/consumergroups/{}", escape(group))
}

#[cfg(test)]
mod tests {
    use pillion_core::Options;
    use pillion_testkit::azure::StandIn;

    use super::*;

    #[tokio::test]
    async fn creates_what_is_missing_and_changes_nothing_that_exists() {
        let stand_in = StandIn::start().await;
        stand_in.create_hub("old", 2, &[]);
        let options = Options::from_iter([
            ("subscriptionId", "s"),
            ("resourceGroupName", "my (group)"),
            ("partitionCount", "3"),
            ("messageRetentionInDays", "5"),
            ("azureAuthMethods", "creds"),
            ("azureTenantId", "tenant"),
            ("azureClientId", "app"),
            ("azureClientSecret", "secret"),
        ]);
        let (mut reader, endpoint) = (options.reader(), format!("http://{}", stand_in.address()));
        let credential =
            Credential::read_in(&mut reader, &|name| (name == "AZURE_AUTHORITY_HOST").then(|| endpoint.clone()));
        let manager = Manager { endpoint, ..Manager::read(&mut reader, &credential, "ns.example").unwrap() };

        assert!(!manager.has_hub("new").await.unwrap());
        for hub in ["old", "new", "new"] {
            manager.ensure_hub(hub).await.unwrap();
            manager.ensure_group(hub, "worker").await.unwrap();
        }
        manager.delete_group("old", "worker").await.unwrap();
        let state = stand_in.state();
        let shape =
            |hub: &Value| json!([hub["partitions"].as_array().map(Vec::len), hub["retentionDays"], hub["groups"]]);
        assert_eq!(shape(&state["hubs"]["old"]), json!([2, 1, ["$default"]]));
        assert_eq!(shape(&state["hubs"]["new"]), json!([3, 5, ["$default", "worker"]]));
        assert_eq!(state["counts"]["resource-manager PUT"], 3);
        assert!(manager.ensure_group("absent", "worker").await.unwrap_err().cause.contains("404"));
    }
}
