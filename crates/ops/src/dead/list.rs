//! Reading dead letters without taking them.

use pillion_core::{BrokerError, DeadLetter, Peeked};
use serde::Serialize;

use super::filter::id_of;
use super::{Filter, Shelf, Store};
use crate::{Content, Name, Target};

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
    pub id: String,
    pub broker_id: String,
    /// These four are `None` for a letter that a broker or a daprd set aside.
    pub time: Option<String>,
    pub reason: Option<String>,
    pub attempts: Option<u32>,
    pub response: Option<String>,
    #[serde(flatten)]
    pub content: Content,
}

/// Up to `limit` letters, oldest first: the parked ones, then those on the dead-letter topic.
pub async fn list_dead(target: &Target, filter: &Filter, limit: usize) -> Result<Letters, BrokerError> {
    let mut found = Letters::default();
    for store in Store::all_of(target)? {
        let visit = |peeked: Peeked| {
            if !store.owns(&peeked.message) {
                found.others += 1;
            } else if filter.admits(&peeked.message, target.subscription.raw_payload) {
                found.has_more |= found.letters.len() == limit;
                found.letters.extend((!found.has_more).then(|| Letter::read(&store, peeked)));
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
        Self {
            name: store.target.name.clone(),
            shelf: store.shelf,
            id: id_of(&message),
            broker_id: id,
            time: record.as_ref().map(|record| format!("{:.0}", record.time)),
            reason: record.as_ref().map(|record| record.reason.clone()),
            attempts: record.as_ref().map(|record| record.attempts),
            response: record.map(|record| record.response),
            content: Content::of(DeadLetter::detach_from(message), store.target.subscription.raw_payload),
        }
    }

    pub fn is_named(&self, id: &str) -> bool {
        self.id == id || self.content.event_id.as_deref() == Some(id)
    }
}
