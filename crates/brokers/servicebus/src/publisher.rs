//! Sending: single messages, batches, and creating what they go to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use pillion_azure::Reopening;
use pillion_azure::amqp::types::messaging::Properties;
use pillion_azure::amqp::{self, Client, Fault, Payload};
use pillion_core::{BrokerError, ErrorKind, Message, Stored, random_id};
use tokio::time::{Instant, sleep, timeout};

use crate::admin::Admin;
use crate::layout::{Kind, check_name};
use crate::message::{BATCH_BYTES, PARTITION_KEY, to_publish};

/// What Azure asks of a client that it throttles.
const THROTTLED_PAUSE: Duration = Duration::from_secs(2);
/// Azure's limits on a batch. Only the Premium tier takes so many bytes.
const MOST_BATCH_BYTES: usize = 1 << 20;
const MOST_IN_A_BATCH: usize = 100;
/// More than a batch's own sections take: an id, a session and a key of 128 characters each.
const ENVELOPE_BYTES: usize = 2048;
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

/// Messages of a bulk that travel in one transfer.
struct Batch {
    envelope: amqp::Message,
    bytes: usize,
    /// With each one's place in the bulk.
    messages: Vec<(usize, Vec<u8>)>,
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

    pub async fn publish_all(&self, topic: &str, messages: &[&Message]) -> Vec<Result<Stored, BrokerError>> {
        let reached = async {
            let target = self.target(topic)?;
            Ok((self.reach(topic, &target, || self.client.size_limit(topic)).await?, target))
        };
        let (limit, target) = match reached.await {
            Ok(reached) => reached,
            Err(error) => return vec![Err(error); messages.len()],
        };
        let mut results = vec![Ok(()); messages.len()];
        let batches = pack(messages, limit, &mut results);
        let send = |Batch { envelope, messages, .. }: &'_ Batch| {
            self.client.send(topic, Payload::batch(envelope, messages.iter().map(|(_, bytes)| &bytes[..])))
        };
        let sent = join_all(batches.iter().map(|batch| self.reach(topic, &target, move || send(batch)))).await;
        for (batch, result) in batches.iter().zip(sent) {
            for &(index, _) in &batch.messages {
                results[index] = match &result {
                    // Sent alone, only the message that is at fault fails.
                    Err(error) if error.kind == ErrorKind::Rejected => {
                        self.publish(topic, messages[index]).await.map(drop)
                    }
                    result => result.clone(),
                };
            }
        }
        let stored = self.stored(topic, &target).await;
        results.into_iter().map(|result| result.map(|()| stored)).collect()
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

/// Fills batches in order. A batch goes to one partition, so a new session or key starts a new one.
fn pack(messages: &[&Message], link_limit: usize, results: &mut [Result<(), BrokerError>]) -> Vec<Batch> {
    let written = messages.first().and_then(|first| first.metadata.get(BATCH_BYTES)?.trim().parse().ok());
    let limit = written.unwrap_or(MOST_BATCH_BYTES).min(MOST_BATCH_BYTES).min(link_limit);
    let mut batches: Vec<Batch> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let Ok(mut message) = to_publish(message).map_err(|error| results[index] = Err(error)) else { continue };
        message.properties.message_id.get_or_insert_with(|| random_id().to_string().into());
        let encoded = message.encode();
        let bytes = encoded.len() + Payload::BATCH_OVERHEAD;
        let joins = |batch: &Batch| {
            batch.bytes + bytes <= limit
                && batch.messages.len() < MOST_IN_A_BATCH
                && batch.envelope.properties.group_id == message.properties.group_id
                && batch.envelope.annotation(PARTITION_KEY) == message.annotation(PARTITION_KEY)
        };
        if !batches.last().is_some_and(joins) {
            let Properties { message_id, group_id, .. } = message.properties;
            let envelope = amqp::Message {
                annotations: message.annotations.into_iter().filter(|(key, _)| key.0 == PARTITION_KEY).collect(),
                properties: Properties { message_id, group_id, ..Properties::default() },
                ..amqp::Message::default()
            };
            batches.push(Batch { envelope, bytes: ENVELOPE_BYTES, messages: Vec::new() });
        }
        if let Some(batch) = batches.last_mut() {
            batch.bytes += bytes;
            batch.messages.push((index, encoded));
        }
    }
    batches
}

pub fn missing(kind: Kind, path: &str) -> BrokerError {
    BrokerError::rejected(format!("{kind} {path:?} does not exist; create it, or turn disableEntityManagement off"))
}
