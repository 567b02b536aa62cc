//! A subscription's backlog and dead letters, as its broker counts them.

use pillion_activity::AtBroker;
use pillion_core::{Backlog, BrokerError, Queue};
use serde::Serialize;

use crate::{InReplicas, Name, Target, Verdict};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    pub name: Name,
    pub entities: String,
    pub dead_letter_topic: Option<String>,
    /// `None` with `skipped` or `error`: a count that cannot be had never reads as zero.
    #[serde(flatten)]
    pub counts: Option<Counts>,
    /// `None` unless the app's sidecars or its run were asked.
    #[serde(flatten)]
    pub in_replicas: Option<InReplicas>,
    pub skipped: Option<&'static str>,
    pub error: Option<String>,
    /// What the driver finds amiss at the broker.
    pub warnings: Vec<String>,
    pub promises: Vec<Verdict>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// Where the broker cannot tell `running`, this includes it.
    pub waiting: u64,
    pub running: Option<u64>,
    pub parked: u64,
    /// All that waits for this consumer id on the dead-letter topic, whichever subscription sent it.
    pub on_dead_letter_topic: Option<u64>,
    /// The age of the first unfinished message, if its envelope has a time.
    pub oldest_seconds: Option<u64>,
}

impl From<AtBroker> for Counts {
    fn from(AtBroker { waiting, running, parked }: AtBroker) -> Self {
        Self { waiting, running, parked, on_dead_letter_topic: None, oldest_seconds: None }
    }
}

/// With `warnings` from an earlier time, the driver is not asked for them again.
pub(crate) async fn status(target: &Target, warnings: Option<Vec<String>>) -> Status {
    let skipped = target.why_out_of_reach();
    let counted = if skipped.is_some() { None } else { Some(count(target).await) };
    let warnings = match (warnings, &counted, target.broker()) {
        (Some(earlier), ..) => earlier,
        (_, Some(Ok(_)), Ok(broker)) => broker.findings(&target.group).await.unwrap_or_else(|error| vec![error.cause]),
        _ => Vec::new(),
    };
    Status {
        warnings,
        name: target.name.clone(),
        entities: target.entities(&target.group),
        dead_letter_topic: target.dead_letter_topic().map(str::to_owned),
        error: counted.as_ref().and_then(|counted| Some(counted.as_ref().err()?.to_string())),
        counts: counted.and_then(Result::ok),
        in_replicas: None,
        skipped,
        promises: target.promises(),
    }
}

async fn count(target: &Target) -> Result<Counts, BrokerError> {
    let broker = target.broker()?;
    let live = broker.backlog(&target.group, Queue::Live).await?;
    let parked = unfinished(broker.backlog(&target.group, Queue::Dead).await?);
    let on_dead_letter_topic = match target.dead_letter_group() {
        Some(group) => Some(unfinished(broker.backlog(&group, Queue::Live).await?)),
        None => None,
    };
    let oldest_seconds = if unfinished(live) > 0 { broker.oldest_seconds(&target.group).await } else { None };
    Ok(Counts { waiting: live.waiting, running: live.running, parked, on_dead_letter_topic, oldest_seconds })
}

pub(crate) fn unfinished(backlog: Backlog) -> u64 {
    backlog.waiting + backlog.running.unwrap_or(0)
}
