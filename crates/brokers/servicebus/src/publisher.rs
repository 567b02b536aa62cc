//! Sending: single messages, batches, and creating what they go to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_azure::amqp::types::messaging::Properties;
use pillion_azure::amqp::{self, Client, Fault, Payload, text_of};
use pillion_azure::{Batch, Batches, Reopening};
use pillion_core::{BrokerError, BulkEntry, ErrorKind, Message, Stored, random_id};
use tokio::time::{Instant, sleep, timeout};

use crate::admin::Admin;
use crate::layout::{Kind, check_name};
use crate::message::{BATCH_BYTES, PARTITION_KEY, to_publish};

/// What Azure asks of a client that it throttles.
const THROTTLED_PAUSE: Duration = Duration::from_secs(2);
/// Azure's limits on a batch. Only the Premium tier takes so many bytes.
const MOST_BATCH_BYTES: usize = 1 << 20;
const MOST_IN_A_BATCH: usize = 100;
/// A look at a topic costs as much of the namespace's quota as ten messages.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Past this many topics, those that are not in use are forgotten.
const REMEMBERED_TOPICS: usize = 1024;
const LOOK_PATIENCE: Duration = Duration::from_secs(1);

pub struct Publisher {
    kind: Kind,
    client: Client,
    admin: Option<Arc<Admin>>,
    targets: Mutex<HashMap<String, Arc<Target>>>,
}

struct Target {
    created: Reopening<Instant, BrokerError>,
    /// When to ask whether it has a subscription. `None` once it has had one, or if we may not ask.
    next_look: Mutex<Option<Instant>>,
}

impl Publisher {
    pub fn new(kind: Kind, client: Client, admin: Option<Arc<Admin>>) -> Self {
        Self { kind, client, admin, targets: Mutex::default() }
    }

    pub async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        let (target, message) = (self.target(topic)?, to_publish(message)?);
        self.reach(topic, &target, || self.client.send(topic, Payload::single(&message))).await?;
        Ok(self.stored(topic, &target).await)
    }

    pub async fn publish_all(&self, topic: &str, entries: &[BulkEntry<'_>]) -> Result<(), BrokerError> {
        let target = self.target(topic)?;
        let limit = self.reach(topic, &target, || self.client.size_limit(topic)).await?;
        let stored = self.stored(topic, &target).await;
        pack(entries, limit).send(|batch| self.send_batch(topic, &target, batch, stored)).await
    }

    async fn send_batch(
        &self,
        topic: &str,
        target: &Target,
        batch: &Batch<&BulkEntry<'_>>,
        stored: Stored,
    ) -> Result<(), BrokerError> {
        let together = self.reach(topic, target, || self.client.send(topic, batch.payload())).await;
        for entry in &batch.items {
            let result = match &together {
                // Sent alone, only the message that is at fault fails.
                Err(error) if error.kind == ErrorKind::Rejected => self.publish(topic, entry.message).await.map(drop),
                result => result.clone(),
            };
            match result {
                Err(error) if error.is_transient() => return Err(error),
                result => entry.settle(result.map(|()| stored)),
            }
        }
        Ok(())
    }

    fn target(&self, topic: &str) -> Result<Arc<Target>, BrokerError> {
        let mut targets = self.targets.lock();
        if let Some(target) = targets.get(topic) {
            return Ok(target.clone());
        }
        check_name(self.kind, topic)?;
        if targets.len() >= REMEMBERED_TOPICS {
            targets.retain(|_, target| Arc::strong_count(target) > 1);
        }
        let next_look = Mutex::new((self.kind == Kind::Topic).then(Instant::now));
        Ok(targets
            .entry(topic.to_owned())
            .or_insert(Arc::new(Target { created: Reopening::default(), next_look }))
            .clone())
    }

    /// Creates the entity only if it turns out to be missing, so the Send right is enough for one that exists.
    async fn reach<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        topic: &str,
        target: &Target,
        act: impl Fn() -> F,
    ) -> Result<T, BrokerError> {
        let start = Instant::now();
        let mut result = act().await;
        if result.as_ref().is_err_and(|fault| fault.is(Fault::NOT_FOUND)) {
            let Some(admin) = &self.admin else { return Err(missing(self.kind, topic)) };
            let create = || async { admin.provide_target(self.kind, topic).await.map(|_| Instant::now()) };
            target.created.get(|created| *created > start, create).await?;
            result = Box::pin(act()).await;
        }
        match result {
            Ok(value) => Ok(value),
            // A new entity can take a moment to be known everywhere.
            Err(fault) if fault.is(Fault::NOT_FOUND) => Err(BrokerError::unavailable(fault.error.cause)),
            Err(fault) => {
                if fault.is(Fault::BUSY) {
                    sleep(THROTTLED_PAUSE).await;
                }
                Err(fault.error)
            }
        }
    }

    async fn stored(&self, topic: &str, target: &Target) -> Stored {
        let Some(admin) = self.admin.as_ref().filter(|_| target.look_is_due()) else { return Stored::Confirmed };
        match timeout(LOOK_PATIENCE, Box::pin(admin.describe(Kind::Topic, topic))).await {
            Ok(Ok(Some(found))) if found.subscriptions == Some(0) => return Stored::NoSubscription,
            Ok(Err(error)) if error.is_transient() => {}
            _ => *target.next_look.lock() = None,
        }
        Stored::Confirmed
    }
}

impl Target {
    fn look_is_due(&self) -> bool {
        let mut next = self.next_look.lock();
        next.as_mut().filter(|next| **next <= Instant::now()).map(|next| *next = Instant::now() + LOOK_EVERY).is_some()
    }
}

fn pack<'a>(entries: &'a [BulkEntry<'a>], link_limit: usize) -> Batches<&'a BulkEntry<'a>> {
    let written = entries.first().and_then(|first| first.message.metadata.get(BATCH_BYTES)?.trim().parse().ok());
    let limit = written.unwrap_or(MOST_BATCH_BYTES).min(MOST_BATCH_BYTES).min(link_limit);
    let mut batches = Batches::new(limit, MOST_IN_A_BATCH);
    for entry in entries {
        let Ok(mut message) = to_publish(entry.message).map_err(|error| entry.settle(Err(error))) else { continue };
        message.properties.message_id.get_or_insert_with(|| random_id().to_string().into());
        // A partition key beside a session is equal to it.
        let in_session = message.properties.group_id.as_ref().map(|id| format!("session {id}"));
        let key = in_session.or_else(|| Some(format!("key {}", text_of(message.annotation(PARTITION_KEY)?)?)));
        batches.add(entry, key, message.encode(), || {
            let Properties { message_id, group_id, .. } = message.properties;
            amqp::Message {
                annotations: message.annotations.into_iter().filter(|(key, _)| key.0 == PARTITION_KEY).collect(),
                properties: Properties { message_id, group_id, ..Properties::default() },
                ..amqp::Message::default()
            }
        });
    }
    batches
}

pub fn missing(kind: Kind, path: &str) -> BrokerError {
    BrokerError::rejected(format!("{kind} {path:?} does not exist; create it, or turn disableEntityManagement off"))
}
