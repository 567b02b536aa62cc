//! Where a group at the broker is not what its files say.

use pillion_azure::amqp::{Client, Fault};
use pillion_core::{BrokerError, ErrorKind, Group, duration};

use crate::admin::{Admin, Description};
use crate::entity::Entity;
use crate::inspect::{MOST_COUNTED, read_page};
use crate::layout::{Layout, requires_sessions};
use crate::settings::{Creation, DEFAULT_LOCK};

pub async fn of(
    group: &Group,
    layout: &Layout,
    client: &Client,
    admin: Option<&Admin>,
    written: Creation,
) -> Result<Vec<String>, BrokerError> {
    let mut findings = Vec::new();
    if layout.topic.is_none() && requires_sessions(group) {
        findings.push("requireSessions has no effect on a queue; use pubsub.azure.servicebus.topics".to_owned());
    }
    if let Some(admin) = admin {
        match admin.describe(layout.kind(), &layout.path).await {
            Ok(found) => {
                findings.extend(found.into_iter().flat_map(|found| differences(layout, found, written)));
                return Ok(findings);
            }
            Err(error) if error.kind != ErrorKind::Denied => return Err(error),
            Err(error) => findings.push(counted_by_peeking(&error.cause)),
        }
    } else if layout.is_entity() {
        findings.push(counted_by_peeking("disableEntityManagement is set, so the admin API is not asked"));
    }
    for (index, (kind, path)) in Vec::from_iter(layout.entities().enumerate()) {
        let effect = if index == 0 { "nothing is delivered" } else { "dead letters cannot be replayed" };
        match read_page(&Entity::new(client, path.to_owned(), None), 0, 1).await {
            Ok(_) => {}
            Err(fault) if fault.is(Fault::NOT_FOUND) => {
                findings.push(format!("{kind} {path:?} does not exist and may not be created, so {effect}; create it"));
            }
            Err(fault) if index > 0 && fault.error.kind == ErrorKind::Denied => {
                findings.push(format!("{kind} {path:?} may not be read, so {effect}; grant Send and Listen on it"));
            }
            Err(fault) => return Err(fault.error),
        }
    }
    Ok(findings)
}

fn counted_by_peeking(cause: &str) -> String {
    format!("backlogs are counted only up to {MOST_COUNTED}, and a long one less often, which slows scaling: {cause}")
}

fn differences(layout: &Layout, found: Description, written: Creation) -> impl Iterator<Item = String> {
    let unchanged = "options apply only to new entities, so change it in Azure";
    let lock = found.lock.filter(|lock| *lock != written.lock.unwrap_or(DEFAULT_LOCK)).map(|lock| {
        let lock = duration::format(lock);
        format!("{layout} locks for {lock}, so a killed sidecar's work waits that long; set lockDurationInSec to match")
    });
    let deliveries = found.deliveries.zip(written.deliveries).filter(|(found, written)| *found != u64::from(*written));
    let deliveries = deliveries.map(|(found, _)| format!("{layout} has a MaxDeliveryCount of {found}; {unchanged}"));
    [session_conflict(layout, found), lock, deliveries].into_iter().flatten()
}

/// Azure cannot change this in an entity that exists, and refuses the other kind of receiver.
pub fn session_conflict(layout: &Layout, found: Description) -> Option<String> {
    let problem = match (found.sessions, layout.sessions.is_some(), &layout.topic) {
        (true, false, None) => "requires sessions, which only pubsub.azure.servicebus.topics supports",
        (true, false, Some(_)) => "requires sessions; set requireSessions to true in the subscription's metadata",
        (false, true, _) => "was made without sessions; remove requireSessions, or use a new consumerID",
        _ => return None,
    };
    Some(format!("{layout} {problem}"))
}
