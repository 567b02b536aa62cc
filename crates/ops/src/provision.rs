//! Creating a subscription at its broker, so that messages wait for its first replica.

use pillion_core::BrokerError;
use serde::Serialize;

use crate::{Name, Target};

/// What to do with a queue that exists, and differs from the files in a way that its broker cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Keep,
    /// Make it anew, with its messages.
    Recreate,
    /// Likewise, as daprd will declare it.
    RecreateForDaprd,
}

#[derive(Debug, Serialize)]
pub struct Provisioned {
    #[serde(flatten)]
    pub name: Name,
    /// What now exists at the broker.
    pub entities: Vec<String>,
    /// What was recreated.
    pub changes: Vec<String>,
    /// What the driver finds amiss at the broker.
    pub warnings: Vec<String>,
    /// Why there is nothing to create.
    pub skipped: Option<&'static str>,
    pub error: Option<String>,
}

/// It can be run again, also after an interruption. Recreating takes as long as moving the messages does.
pub async fn provision(target: &Target, existing: Existing) -> Provisioned {
    let (name, skipped) = (target.name.clone(), target.why_out_of_reach());
    let mut report = Provisioned { name, entities: vec![], changes: vec![], warnings: vec![], skipped, error: None };
    if skipped.is_none() {
        report.error = create(target, existing, &mut report).await.err().map(|error| error.cause);
    }
    report
}

async fn create(target: &Target, existing: Existing, report: &mut Provisioned) -> Result<(), BrokerError> {
    if !target.pubsub.scopes.may_subscribe(&target.name.topic) {
        return Err(BrokerError::denied("the component's topic scopes do not let this app subscribe to it"));
    }
    let (broker, for_daprd) = (target.broker()?, existing == Existing::RecreateForDaprd);
    for group in [target.group.clone()].into_iter().chain(target.dead_letter_group()) {
        match existing {
            Existing::Keep => broker.provision(&group).await?,
            _ => report.changes.extend(broker.recreate(&group, for_daprd).await?),
        }
        report.entities.push(target.entities(&group));
        // Made for daprd, a queue differs from Pillion's on purpose.
        if !for_daprd {
            let findings = broker.findings(&group).await?;
            report.warnings.extend(Vec::from_iter(findings.into_iter().filter(|it| !report.warnings.contains(it))));
        } else if let Some(obstacle) = broker.obstacles_to_daprd(&group).await?.pop() {
            return Err(BrokerError::rejected(obstacle));
        }
    }
    Ok(())
}
