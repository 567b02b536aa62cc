//! Reading a subscription's messages without taking them.

use pillion_core::{Broker, BrokerError, Group, Peeked, Queue};
use serde::Serialize;

use crate::{Content, Name, Target};

const PAGE: usize = 256;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unfinished {
    #[serde(flatten)]
    pub name: Name,
    pub broker_id: String,
    #[serde(flatten)]
    pub content: Content,
}

/// The first `limit` messages that are not finished, in the broker's order. No attempt is spent.
pub async fn peek(target: &Target, limit: usize) -> Result<Vec<Unfinished>, BrokerError> {
    let mut found = Vec::new();
    let visit = |Peeked { id, message }| {
        let content = Content::of(message, target.subscription.raw_payload);
        found.push(Unfinished { name: target.name.clone(), broker_id: id, content });
        found.len() < limit
    };
    scan(target.broker()?, &target.group, Queue::Live, limit, visit).await?;
    Ok(found)
}

/// Shows `visit` each message in turn until it answers false, which is `expected` to be after so many.
pub(crate) async fn scan(
    broker: &dyn Broker,
    group: &Group,
    queue: Queue,
    expected: usize,
    mut visit: impl FnMut(Peeked) -> bool,
) -> Result<(), BrokerError> {
    let (mut after, mut size) = (None, expected.clamp(1, PAGE));
    loop {
        let page = broker.peek(group, queue, after.as_deref(), size).await?;
        (after, size) = (page.last().map(|last| last.id.clone()), PAGE);
        if after.is_none() || !page.into_iter().all(&mut visit) {
            return Ok(());
        }
    }
}
