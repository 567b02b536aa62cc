//! The secrets API, over the stores that components use too.

use std::collections::BTreeMap;
use std::time::Instant;

use http::StatusCode;
use pillion_config::{Resources, SecretStore};
use pillion_core::Metadata;
use tonic::Code;

use super::{Api, ApiError};

impl Api {
    /// Whether a request for this store belongs to the daprd beside us.
    pub(crate) fn forwards_secrets_of(&self, store: &str) -> bool {
        self.forward.is_some() && find(&self.resources(), store).is_err()
    }

    pub(crate) async fn secret(&self, store: &str, key: &str, metadata: &Metadata) -> Result<Metadata, ApiError> {
        let (resources, start) = (self.resources(), Instant::now());
        let found = find(&resources, store)?;
        if !allows(&resources, found, key) {
            let message = format!("access denied by policy to get {key:?} from {store:?}");
            return Err(ApiError::new(StatusCode::FORBIDDEN, Code::PermissionDenied, "ERR_PERMISSION_DENIED", message));
        }
        let secret = found.get(key, metadata).await;
        self.metrics.secrets.record([store, "get", if secret.is_ok() { "true" } else { "false" }], start.elapsed());
        secret.map_err(|cause| {
            let message = format!("failed getting secret with key {key} from secret store {store}: {cause}");
            ApiError::internal("ERR_SECRET_GET", message)
        })
    }

    pub(crate) async fn all_secrets(
        &self,
        store: &str,
        metadata: &Metadata,
    ) -> Result<BTreeMap<String, Metadata>, ApiError> {
        let (resources, start) = (self.resources(), Instant::now());
        let found = find(&resources, store)?;
        let secrets = found.all(|key| allows(&resources, found, key), metadata).await;
        self.metrics
            .secrets
            .record([store, "bulk_get", if secrets.is_ok() { "true" } else { "false" }], start.elapsed());
        secrets.map_err(|cause| {
            ApiError::internal("ERR_SECRET_GET", format!("failed getting secrets from secret store {store}: {cause}"))
        })
    }
}

fn allows(resources: &Resources, store: &SecretStore, key: &str) -> bool {
    let scopes = &resources.configuration.secret_scopes;
    if store.ignores_case() { scopes.allows_in_any_case(&store.name, key) } else { scopes.allows(&store.name, key) }
}

fn find<'a>(resources: &'a Resources, name: &str) -> Result<&'a SecretStore, ApiError> {
    if resources.secret_stores.is_empty() {
        let (http, grpc) = (StatusCode::INTERNAL_SERVER_ERROR, Code::FailedPrecondition);
        return Err(ApiError::new(http, grpc, "ERR_SECRET_STORES_NOT_CONFIGURED", "secret store is not configured"));
    }
    resources.secret_stores.iter().find(|store| store.name == name).map(|store| &**store).ok_or_else(|| {
        let message = format!("failed finding secret store with key {name}");
        ApiError::new(StatusCode::UNAUTHORIZED, Code::InvalidArgument, "ERR_SECRET_STORE_NOT_FOUND", message)
    })
}
