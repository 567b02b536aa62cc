//! A subscription's dead letters, wherever they are kept.

mod filter;
mod list;
mod pick;
mod removal;

use pillion_core::{Broker, BrokerError, DeadLetter, Group, Message, Peeked, Queue};
use serde::Serialize;

pub use filter::Filter;
pub use list::{Letter, Letters, list_dead};
pub use pick::{Fate, Pick, Removed};

use crate::Target;

/// Where a dead letter is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Shelf {
    Parked,
    DeadLetterTopic,
}

/// One shelf of one subscription.
struct Store<'a> {
    target: &'a Target,
    broker: &'a dyn Broker,
    shelf: Shelf,
    group: Group,
    queue: Queue,
}

impl<'a> Store<'a> {
    /// One with a dead-letter topic has parked letters too, from whenever that topic could not be used.
    fn all_of(target: &'a Target) -> Result<Vec<Self>, BrokerError> {
        let broker = target.broker()?;
        let parked = Self { target, broker, shelf: Shelf::Parked, group: target.group.clone(), queue: Queue::Dead };
        let on_topic = |group| Self { target, broker, shelf: Shelf::DeadLetterTopic, group, queue: Queue::Live };
        Ok([parked].into_iter().chain(target.dead_letter_group().map(on_topic)).collect())
    }

    /// Other subscriptions, apps and daprds may send to the same dead-letter topic, so there a letter's record decides.
    fn owns(&self, message: &Message) -> bool {
        let is_ours = |record: DeadLetter| {
            record.topic == self.target.name.topic && record.consumer_id == self.target.group.consumer_id
        };
        self.shelf == Shelf::Parked || DeadLetter::read(&message.metadata).is_some_and(is_ours)
    }

    /// Shows `visit` each message in turn, taking none, until it answers false.
    async fn scan(&self, visit: impl FnMut(Peeked) -> bool) -> Result<(), BrokerError> {
        crate::peek::scan(self.broker, &self.group, self.queue, usize::MAX, visit).await
    }
}
