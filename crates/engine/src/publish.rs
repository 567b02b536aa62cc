//! Publishing: scope, envelope, and waiting for the broker's confirmation.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pillion_core::envelope::{self, EnvelopeError, Stamp, Trace};
use pillion_core::{BrokerError, ErrorKind, Message, Metadata, Stored, duration};
use tokio::time::{Instant, sleep};

use crate::backoff::Backoff;
use crate::component::Component;
use crate::engine::Shared;
use crate::{Trouble, timing};

/// How long a publish waits for a broker, unless the user wrote a timeout.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
/// The time that the last try within that limit is left with.
const LAST_TRY: Duration = Duration::from_millis(250);

/// One payload that an app publishes.
pub struct Publication<'a> {
    pub payload: Bytes,
    pub content_type: &'a str,
    pub metadata: Metadata,
    pub raw: bool,
    pub trace: Cow<'a, Trace>,
}

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error("the topic is outside this app's scopes")]
    Forbidden,
    #[error("{0}")]
    Metadata(String),
    #[error(transparent)]
    Envelope(#[from] EnvelopeError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

/// Publishes to one component.
pub struct Publisher<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) component: Arc<Component>,
}

impl Publisher<'_> {
    /// Returns once the broker has confirmed the message.
    pub async fn publish(&self, topic: &str, publication: Publication<'_>) -> Result<(), PublishError> {
        let message = self.prepare(topic, publication)?;
        self.shared.wait_for_start().await;
        let start = Instant::now();
        let result = self.store_one(topic, &message).await;
        self.shared.metrics.egress.record(self.labels(topic, result.is_ok()), start.elapsed());
        Ok(result?)
    }

    /// One invalid entry refuses them all. Otherwise it returns the index and the error of each
    /// entry that the broker did not confirm.
    pub async fn publish_bulk(
        &self,
        topic: &str,
        entries: Vec<Publication<'_>>,
    ) -> Result<Vec<(usize, BrokerError)>, PublishError> {
        let messages = entries.into_iter().map(|entry| self.prepare(topic, entry)).collect::<Result<Vec<_>, _>>()?;
        self.shared.wait_for_start().await;
        let start = Instant::now();
        let failed = self.store(topic, &messages).await;
        self.shared.metrics.egress_bulk.record(self.labels(topic, failed.is_empty()), start.elapsed());
        Ok(failed)
    }

    fn labels<'a>(&'a self, topic: &'a str, success: bool) -> [&'a str; 3] {
        [&self.component.spec.name, topic, if success { "true" } else { "false" }]
    }

    fn prepare(&self, topic: &str, publication: Publication) -> Result<Message, PublishError> {
        let Publication { payload, content_type, mut metadata, raw, trace } = publication;
        let spec = &self.component.spec;
        if !spec.scopes.may_publish(topic) {
            return Err(PublishError::Forbidden);
        }
        let due = timing::schedule(&mut metadata).map_err(PublishError::Metadata)?;
        if due.is_some() && !self.component.broker().delays() {
            return Err(PublishError::Metadata(format!(
                "deliverAfter and deliverAt are not supported by {}",
                spec.type_name
            )));
        }
        let expiration =
            timing::expiration(&metadata, due).filter(|_| !spec.driver.capabilities.contains(&"MESSAGE_TTL"));
        self.shared.tally.iter().for_each(|tally| tally.touch());
        if !raw {
            let stamp = Stamp { source: &self.shared.app_id, pubsub: &spec.name, topic, trace: &trace, expiration };
            return Ok(envelope::seal(&payload, content_type, metadata, &stamp)?);
        }
        if expiration.is_some() {
            tracing::warn!(
                "a raw payload on {} has no envelope to hold its TTL, so it will not expire",
                spec.type_name
            );
        }
        let (parent, state, baggage) = (&trace.parent, &trace.state, &trace.baggage);
        for (key, value) in [("traceid", parent), ("traceparent", parent), ("tracestate", state), ("baggage", baggage)]
        {
            if !value.is_empty() {
                metadata.entry(key.into()).or_insert_with(|| value.clone());
            }
        }
        Ok(Message { body: payload, metadata })
    }

    pub(crate) async fn store_one(&self, topic: &str, message: &Message) -> Result<(), BrokerError> {
        self.store(topic, std::slice::from_ref(message)).await.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// With a retry policy, tries as it says, each try within the timeout. Without one, rides out
    /// an outage for as long as the timeout allows.
    async fn store(&self, topic: &str, messages: &[Message]) -> Vec<(usize, BrokerError)> {
        let (policies, guard) = (&self.component.spec.outbound, &self.component.outbound);
        guard.count_use();
        let (start, patience) = (Instant::now(), policies.timeout.unwrap_or(PATIENCE));
        let mut pending: Vec<usize> = (0..messages.len()).collect();
        let mut failed = Vec::new();
        let mut tries = 0;
        while !pending.is_empty() {
            let Ok(pass) = guard.breaker.as_ref().map(|breaker| breaker.admit()).transpose() else {
                failed.extend(
                    pending.iter().map(|&index| (index, BrokerError::unavailable("the circuit breaker is open"))),
                );
                break;
            };
            let limit = if policies.retry.is_some() { patience } else { patience.saturating_sub(start.elapsed()) };
            let give_up = async {
                sleep(limit).await;
                if policies.timeout.is_some() {
                    guard.meter.activated("timeout", "");
                }
                BrokerError::unavailable(format!("the broker did not confirm it within {}", duration::format(patience)))
            };
            let results = self.send(topic, messages, &pending, give_up).await;
            if let Some(pass) = pass {
                pass.record(results.iter().all(Result::is_ok));
            }

            tries += 1;
            let mut pause = None;
            let mut results = results.into_iter();
            pending.retain(|&index| match results.next().expect("a driver gives one result for each message") {
                Ok(stored) => {
                    self.note(topic, stored);
                    false
                }
                Err(error) => match self.pause_after(&error, tries, patience.saturating_sub(start.elapsed())) {
                    Some(wait) => {
                        pause = Some(wait);
                        true
                    }
                    None => {
                        failed.push((index, error));
                        false
                    }
                },
            });
            if let Some(pause) = pause {
                if policies.retry.is_some() {
                    guard.meter.activated("retry", "");
                }
                sleep(pause).await;
            }
        }
        let (pubsub, problems) = (&self.component.spec.name, &self.shared.problems);
        self.shared.board.count_published(pubsub, topic, messages.len() - failed.len());
        match failed.first() {
            Some((_, error)) => {
                let cause = format_args!("a publish to topic {topic:?} of pub/sub {pubsub:?} failed: {error}");
                problems.raise(Trouble::PublishFailed, &[pubsub, topic], cause);
            }
            None => problems.clear(Trouble::PublishFailed, &[pubsub, topic]),
        }
        failed
    }

    async fn send(
        &self,
        topic: &str,
        messages: &[Message],
        pending: &[usize],
        give_up: impl Future<Output = BrokerError>,
    ) -> Vec<Result<Stored, BrokerError>> {
        let prefix = &self.component.spec.topic_prefix;
        let topic = if prefix.is_empty() { Cow::Borrowed(topic) } else { Cow::Owned(format!("{prefix}{topic}")) };
        let broker = self.component.broker();
        match pending {
            &[index] => tokio::select! {
                biased;
                result = broker.publish(&topic, &messages[index]) => vec![result],
                error = give_up => vec![Err(error)],
            },
            _ => {
                broker
                    .publish_all(&topic, &Vec::from_iter(pending.iter().map(|&index| &messages[index])), give_up)
                    .await
            }
        }
    }

    /// `None` if the message is not to be tried again.
    fn pause_after(&self, error: &BrokerError, tries: u32, time_left: Duration) -> Option<Duration> {
        let Some(retry) = &self.component.spec.outbound.retry else {
            let pause = Backoff::RECONNECT.after(tries).min(time_left.saturating_sub(LAST_TRY));
            return Some(pause).filter(|pause| error.is_transient() && !pause.is_zero());
        };
        let matches = match error.kind {
            ErrorKind::Unavailable => true,
            ErrorKind::Denied => retry.matching.http(403) && retry.matching.grpc(7),
            ErrorKind::Rejected => false,
        };
        (matches && retry.max_retries.is_none_or(|most| tries <= most)).then(|| Backoff::from(retry.pause).after(tries))
    }

    fn note(&self, topic: &str, stored: Stored) {
        let (pubsub, problems) = (&self.component.spec.name, &self.shared.problems);
        if stored == Stored::Confirmed {
            return problems.clear(Trouble::Unreceived, &[pubsub, topic]);
        }
        self.shared.metrics.unsubscribed.count([pubsub, topic]);
        let cause = format_args!(
            "topic {topic:?} of pub/sub {pubsub:?} has no subscription yet; check its name, \
             or run `pillion provision` before the first publish"
        );
        problems.raise(Trouble::Unreceived, &[pubsub, topic], cause);
    }
}
