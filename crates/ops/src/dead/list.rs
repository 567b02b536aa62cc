//! Reading dead letters without taking them.

use pillion_core::envelope::Event;
use pillion_core::{BrokerError, DeadLetter, Metadata, Peeked};
use serde::Serialize;

use super::{Shelf, Store};
use crate::{Name, Payload, Target};

#[derive(Debug, Default)]
pub struct Letters {
    pub letters: Vec<Letter>,
    /// The limit cut the list short.
    pub has_more: bool,
    /// Messages that were seen on the dead-letter topic and are not marked as this subscription's.
    pub others: u64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    #[serde(flatten)]
    pub name: Name,
    #[serde(rename = "where")]
    pub shelf: Shelf,
    /// The broker's name for it.
    pub id: String,
    pub event_id: Option<String>,
    /// These four are `None` for a letter that a broker or a daprd set aside.
    pub time: Option<String>,
    pub reason: Option<String>,
    pub attempts: Option<u32>,
    pub response: Option<String>,
    /// The publisher's.
    pub metadata: Metadata,
    #[serde(flatten)]
    pub payload: Payload,
}

/// Up to `limit` letters, oldest first: the parked ones, then those on the dead-letter topic.
pub async fn list_dead(target: &Target, limit: usize) -> Result<Letters, BrokerError> {
    let mut found = Letters::default();
    for store in Store::all_of(target)? {
        let visit = |peeked: Peeked| {
            if !store.owns(&peeked.message) {
                found.others += 1;
            } else if found.letters.len() < limit {
                found.letters.push(Letter::read(&store, peeked));
            } else {
                found.has_more = true;
            }
            !found.has_more
        };
        store.scan(visit).await?;
    }
    Ok(found)
}

impl Letter {
    fn read(store: &Store, Peeked { id, message }: Peeked) -> Self {
        let record = DeadLetter::read(&message.metadata);
        let message = DeadLetter::detach_from(message);
        let event = Event::parse(&message.body).ok().filter(|_| !store.target.subscription.raw_payload);
        let event_id = event.as_ref().filter(|event| event.is_cloud_event()).and_then(|event| event.text("id"));
        Self {
            name: store.target.name.clone(),
            shelf: store.shelf,
            id,
            event_id: event_id.map(Into::into),
            time: record.as_ref().map(|record| format!("{:.0}", record.time)),
            reason: record.as_ref().map(|record| record.reason.clone()),
            attempts: record.as_ref().map(|record| record.attempts),
            response: record.map(|record| record.response),
            payload: Payload::of(&message, event.as_ref()),
            metadata: message.metadata.clone(),
        }
    }
}
