//! Creating a subscription at its broker, so that messages wait for its first replica.

use pillion_core::BrokerError;
use serde::Serialize;

use crate::{Name, Target};

#[derive(Debug, Serialize)]
pub struct Provisioned {
    #[serde(flatten)]
    pub name: Name,
    /// What now exists at the broker.
    pub entities: Vec<String>,
    /// Why there is nothing to create.
    pub skipped: Option<&'static str>,
    pub error: Option<String>,
}

/// Changes nothing that exists, so it can be run again.
pub async fn provision(target: &Target) -> Provisioned {
    let skipped = target.why_out_of_reach();
    let created = if skipped.is_some() { Ok(Vec::new()) } else { create(target).await };
    let error = created.as_ref().err().map(ToString::to_string);
    Provisioned { name: target.name.clone(), entities: created.unwrap_or_default(), skipped, error }
}

async fn create(target: &Target) -> Result<Vec<String>, BrokerError> {
    if !target.pubsub.scopes.may_subscribe(&target.name.topic) {
        return Err(BrokerError::denied("the component's topic scopes do not let this app subscribe to it"));
    }
    let mut entities = Vec::new();
    for group in [target.group.clone()].into_iter().chain(target.dead_letter_group()) {
        target.broker()?.provision(&group).await?;
        entities.push(target.entities(&group));
    }
    Ok(entities)
}
