//! What only the brokers can tell. No queue is created or changed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_config::{ClaimStore, Claims, Diagnostic, PubSub, Resources, Severity};
use pillion_core::{BrokerError, ErrorKind, Queue, random_id};

use super::{Running, running};
use crate::Project;
use crate::status::unfinished;
use crate::target::open;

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
    let unreachable: Vec<_> = join_all(components.map(ping)).await.into_iter().flatten().collect();
    let reachable = running.iter().filter(|it| !unreachable.iter().any(|(name, ..)| *name == it.pubsub.name));
    let refusals = join_all(reachable.map(|running| look_at(project, running, for_daprd))).await.into_iter().flatten();
    unreachable.iter().map(|(_, app, diagnostic)| (*app, diagnostic.clone())).chain(refusals).collect()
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
        let findings = broker.findings(&target.group).await?.into_iter();
        let mut found: Vec<_> = findings.map(|cause| (Severity::Warning, cause, SEE_DRIVER)).collect();
        if for_daprd && parked > 0 {
            let cause = format!("a move to daprd would strand its parked letters, now {parked}");
            found.push((Severity::Error, cause, "run `pillion dead replay --all`, and let them finish"));
        }
        if let Ok(Claims::In(store)) = pubsub.claims(&subscription.settings)
            && let Err(error) = try_claim(store).await
        {
            found.push((Severity::Error, format!("its claimStore {:?}: {error}", store.name), remedy(&error)));
        }
        broker.backlog(&target.group, Queue::Live).await.map(|_| found)
    };
    let found = asked.await.unwrap_or_else(|error| vec![(Severity::Error, error.to_string(), remedy(&error))]);
    let diagnostic = |(severity, cause, remedy): (_, String, &str)| {
        let cause = format!("subscription {:?}: {cause}", subscription.name);
        (&*resources.app_id, Diagnostic::new(severity, cause, subscription.place.clone(), remedy))
    };
    found.into_iter().map(diagnostic).collect()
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
