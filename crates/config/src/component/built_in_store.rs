//! In a cluster, Dapr has a secret store named `kubernetes` that no file declares, and it is the default one.

use serde_json::json;

use crate::documents::{Document, Kind};
use crate::yaml::Node;
use crate::{Identity, Scopes};

pub(crate) const BUILT_IN_STORE: &str = "kubernetes";

impl Document {
    /// Whether its references lead to the built-in store. One that names no store does so only in a pod, or if it
    /// came from a cluster.
    pub fn uses_built_in_store(&self, identity: &Identity) -> bool {
        let is_of_cluster = identity.variable("KUBERNETES_SERVICE_HOST").is_some()
            || self.node.get("metadata").is_some_and(|it| it.get("uid").or(it.get("resourceVersion")).is_some());
        let store = self.secret_store_name();
        self.option_entries().iter().any(|entry| entry.get("secretKeyRef").is_some())
            && (store == BUILT_IN_STORE || store.is_empty() && is_of_cluster)
    }
}

/// The store's document, if one of these components needs it and none has its name.
pub(crate) fn built_in_store(components: &[&Document], identity: &Identity) -> Option<Document> {
    let user = components.iter().find(|component| component.uses_built_in_store(identity))?;
    let options = [json!({"name": "defaultNamespace", "value": user.namespace.as_deref().unwrap_or_default()})];
    let node = json!({"spec": {"type": "secretstores.kubernetes", "metadata": options}});
    components.iter().all(|component| component.name != BUILT_IN_STORE).then(|| Document {
        file: user.file.clone(),
        node: Node::from_json(&node),
        kind: Kind::Component,
        name: BUILT_IN_STORE.into(),
        namespace: None,
        scopes: Scopes::default(),
        secret_options: Vec::new(),
    })
}
