//! Sending events. A lone publish is never put into a batch with others, since a batch goes to one partition.

use pillion_azure::amqp::{self, Payload};
use pillion_azure::{Batch, Batches};
use pillion_core::{BrokerError, BulkEntry, Message, Stored};

use crate::event::{key_of, outgoing, routing};
use crate::hub::Hub;

pub async fn one(hub: &Hub, message: &Message) -> Result<Stored, BrokerError> {
    send(hub, Payload::single(&outgoing(message))).await
}

pub async fn all(hub: &Hub, entries: &[BulkEntry<'_>]) -> Result<(), BrokerError> {
    let link_limit = hub.client.size_limit(&hub.name).await.map_err(|fault| hub.explain(fault))?;
    let written = entries.first().and_then(|first| first.message.metadata.get("maxBulkPubBytes")?.trim().parse().ok());
    let limit = written.filter(|bytes| *bytes > 0).map_or(link_limit, |bytes: usize| bytes.min(link_limit));
    let mut batches = Batches::new(limit, usize::MAX);
    for entry in entries {
        let key = key_of(entry.message);
        let envelope = || amqp::Message { annotations: routing(key), ..Default::default() };
        batches.add(entry, key.map(str::to_owned), outgoing(entry.message).encode(), envelope);
    }
    batches.send(|batch| send_batch(hub, batch)).await
}

async fn send_batch(hub: &Hub, batch: &Batch<&BulkEntry<'_>>) -> Result<(), BrokerError> {
    let result = match batch.items[..] {
        [only] => one(hub, only.message).await,
        _ => send(hub, batch.payload()).await,
    };
    batch.items.iter().for_each(|entry| entry.settle(result.clone()));
    result.err().filter(BrokerError::is_transient).map_or(Ok(()), Err)
}

async fn send(hub: &Hub, payload: Payload) -> Result<Stored, BrokerError> {
    hub.client.send(&hub.name, payload).await.map(|()| Stored::Confirmed).map_err(|fault| hub.explain(fault))
}
