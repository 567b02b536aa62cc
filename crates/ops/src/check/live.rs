//! What only the brokers can tell. No queue is created or changed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_config::{ClaimStore, Claims, Diagnostic, PubSub, Resources, Severity};
use pillion_core::{Broker, BrokerError, ErrorKind, Queue, random_id};

use super::{Running, running};
use crate::status::unfinished;
use crate::target::{open, why_unreachable};
use crate::{Project, Target};

const SEE_DRIVER: &str = "the broker's page in docs/brokers says more";

pub(super) async fn ask_brokers(project: &Project, for_daprd: bool) -> Vec<(&str, Diagnostic)> {
    let running = running(project);
    let components = project.readings().flat_map(|resources| {
        // Options that are filled in with an app's id mean nothing without one.
        let is_usable = |pubsub: &&Arc<PubSub>| {
            !resources.app_id.is_empty() || !project.apps.iter().any(|app| app.resources.pubsub(&pubsub.name).is_some())
        };
        resources.pubsubs.iter().filter(is_usable).map(move |pubsub| (resources, pubsub))
    });
    let unseen = components.clone().filter(|(_, pubsub)| {
        why_unreachable(pubsub).is_none() && running.iter().all(|it| it.pubsub.name != pubsub.name)
    });
    let unreachable: Vec<_> = join_all(components.map(ping)).await.into_iter().flatten().collect();
    let reachable = running.iter().filter(|it| !unreachable.iter().any(|(name, ..)| *name == it.pubsub.name));
    let refusals = join_all(reachable.map(|running| look_at(project, running, for_daprd))).await.into_iter().flatten();
    let unreachable = unreachable.iter().map(|(_, app, diagnostic)| (*app, diagnostic.clone()));
    unreachable.chain(refusals).chain(unseen.map(not_looked_at)).collect()
}

/// Silence would pass for a clean bill.
fn not_looked_at<'a>((resources, pubsub): (&'a Resources, &Arc<PubSub>)) -> (&'a str, Diagnostic) {
    let cause = format!("component {:?}: the files have no subscription to it, so no queue was looked at", pubsub.name);
    let remedy = "if an app subscribes in its code, run `pillion subscriptions export`, and give that file too";
    (&resources.app_id, Diagnostic::new(Severity::Warning, cause, resources.place_of(&pubsub.name), remedy))
}

async fn ping<'a>((resources, pubsub): (&'a Resources, &'a Arc<PubSub>)) -> Option<(&'a str, &'a str, Diagnostic)> {
    let error = open(pubsub).ping().await.err()?;
    let cause = format!("component {:?}: {error}", pubsub.name);
    let diagnostic = Diagnostic::new(Severity::Error, cause, resources.place_of(&pubsub.name), remedy(&error));
    Some((&pubsub.name, &resources.app_id, diagnostic))
}

async fn look_at<'a>(
    project: &Project,
    &Running { resources, pubsub, subscription }: &Running<'a>,
    for_daprd: bool,
) -> Vec<(&'a str, Diagnostic)> {
    let target = project.target(&resources.app_id, pubsub, subscription);
    let is_known = !resources.app_id.is_empty() || !pubsub.depends_on_app;
    let Some(broker) = target.broker().ok().filter(|_| is_known) else { return Vec::new() };
    let asked = async {
        let parked = unfinished(broker.backlog(&target.group, Queue::Dead).await?);
        let live = unfinished(broker.backlog(&target.group, Queue::Live).await?);
        let mut found = match for_daprd {
            true => before_a_move(&target, broker, parked, live).await?,
            false => {
                let findings = broker.findings(&target.group).await?.into_iter();
                findings.map(|cause| (Severity::Warning, cause, SEE_DRIVER)).collect()
            }
        };
        if let Ok(Claims::In(store)) = pubsub.claims(&subscription.settings)
            && let Err(error) = try_claim(store).await
        {
            found.push((Severity::Error, format!("its claimStore {:?}: {error}", store.name), remedy(&error)));
        }
        Ok::<_, BrokerError>(found)
    };
    let found = asked.await.unwrap_or_else(|error| vec![(Severity::Error, error.to_string(), remedy(&error))]);
    let diagnostic = |(severity, cause, remedy): (_, String, &str)| {
        let cause = format!("subscription {:?}: {cause}", subscription.name);
        (&*resources.app_id, Diagnostic::new(severity, cause, subscription.place.clone(), remedy))
    };
    found.into_iter().map(diagnostic).collect()
}

async fn before_a_move(
    target: &Target,
    broker: &dyn Broker,
    parked: u64,
    live: u64,
) -> Result<Vec<(Severity, String, &'static str)>, BrokerError> {
    let obstacles = broker.obstacles_to_daprd(&target.group).await?.into_iter();
    let mut found: Vec<_> = obstacles.map(|cause| (Severity::Error, cause, SEE_DRIVER)).collect();
    if parked > 0 {
        let cause = format!("a move to daprd would strand its parked letters, now {parked}");
        found.push((Severity::Error, cause, "run `pillion dead replay --all`, and let them finish"));
    }
    // Only RabbitMQ replays into the queue itself.
    if live > 0 && !target.pubsub.driver.types.contains(&"pubsub.rabbitmq") {
        let cause =
            format!("a move to daprd would strand any of its unfinished messages, now {live}, that was replayed");
        found.push((Severity::Warning, cause, "after a replay, let the backlog empty before the move"));
    }
    Ok(found)
}

/// Only a write shows that the store can be written to. The key is one of its own, and lapses at once.
async fn try_claim(store: &ClaimStore) -> Result<(), BrokerError> {
    let ledger = (store.driver.open)(&store.options).expect("a store is usable only if its driver accepts its options");
    let owner = random_id().to_string();
    ledger.acquire("check", &owner, Duration::from_secs(1)).await?;
    ledger.release("check", &owner).await
}

fn remedy(error: &BrokerError) -> &'static str {
    match error.kind {
        ErrorKind::Unavailable => "start the server, or correct its address",
        ErrorKind::Denied => "correct the credentials, or give their user this right",
        ErrorKind::Rejected => "make the component and the broker agree",
    }
}
