//! Sending events. A lone publish is never put into a batch with others, since a batch goes to one partition.

use std::ops::Range;

use futures_util::future::join_all;
use pillion_azure::amqp::{self, Payload};
use pillion_core::{BrokerError, Message, Stored};

use crate::event::{key_of, outgoing, routing};
use crate::hub::Hub;

pub async fn one(hub: &Hub, message: &Message) -> Result<Stored, BrokerError> {
    send(hub, Payload::single(&outgoing(message))).await
}

/// Neighbours with one partition key, or with none, share a batch as far as it has room.
pub async fn all(hub: &Hub, messages: &[&Message]) -> Result<Vec<Result<Stored, BrokerError>>, BrokerError> {
    let link_limit = hub.client.size_limit(&hub.name).await.map_err(|fault| hub.explain(fault))?;
    let written = messages.first().and_then(|first| first.metadata.get("maxBulkPubBytes")?.trim().parse().ok());
    let limit = written.filter(|bytes| *bytes > 0).map_or(link_limit, |bytes: usize| bytes.min(link_limit));

    let envelope = |index: usize| amqp::Message { annotations: routing(key_of(messages[index])), ..Default::default() };
    let encoded = Vec::from_iter(messages.iter().map(|message| outgoing(message).encode()));
    let (mut batches, mut size) = (Vec::<Range<usize>>::new(), 0);
    for (index, event) in encoded.iter().enumerate() {
        let added = event.len() + Payload::BATCH_OVERHEAD;
        size += added;
        match batches.last_mut() {
            Some(batch) if size <= limit && key_of(messages[batch.start]) == key_of(messages[index]) => batch.end += 1,
            _ => {
                batches.push(index..index + 1);
                size = envelope(index).encode().len() + added;
            }
        }
    }
    let payload = |batch: &Range<usize>| match batch.len() {
        1 => Payload::single(&outgoing(messages[batch.start])),
        _ => Payload::batch(&envelope(batch.start), encoded[batch.clone()].iter().map(Vec::as_slice)),
    };
    let results = join_all(batches.iter().map(|batch| send(hub, payload(batch)))).await;
    Ok(batches.into_iter().zip(results).flat_map(|(batch, result)| std::iter::repeat_n(result, batch.len())).collect())
}

async fn send(hub: &Hub, payload: Payload) -> Result<Stored, BrokerError> {
    hub.client.send(&hub.name, payload).await.map(|()| Stored::Confirmed).map_err(|fault| hub.explain(fault))
}
