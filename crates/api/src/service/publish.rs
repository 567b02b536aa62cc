//! Checking a publish in daprd's order, and wording what the engine made of it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use pillion_core::{Metadata, parse_flag};
use pillion_engine::{Publication, PublishError, Publisher};

use super::{Api, ApiError, Target};
use crate::intake::Share;
use crate::observe::RequestTrace;

/// With the limit on a body, this bounds what one request can cost.
pub const MOST_BULK_ENTRIES: usize = 100_000;
/// Brokers allow about 255. Drivers and logs remember names, so they cannot be as long as a body.
const LONGEST_TOPIC: usize = 4096;
/// After a wait this short, a publish keeps its whole timeout, at whose end it can say what is wrong with the broker.
const BRIEF_WAIT: Duration = Duration::from_millis(100);

pub struct BulkEntry {
    pub id: String,
    pub payload: Bytes,
    pub content_type: String,
    pub metadata: Metadata,
}

pub struct FailedEntry {
    pub id: String,
    pub error: String,
}

/// A publish whose component and topic are known to be there.
pub struct Publish<'a> {
    pub target: Target<'a>,
    publisher: Publisher<'a>,
    metadata: Metadata,
}

impl Api {
    pub(crate) fn publish_to<'a>(
        &'a self,
        pubsub: &'a str,
        topic: &'a str,
        metadata: Metadata,
    ) -> Result<Publish<'a>, ApiError> {
        let target = Target { app_id: &self.settings.app_id, pubsub, topic };
        if pubsub.is_empty() {
            return Err(target.no_name(&metadata));
        }
        let publisher = self.engine.publisher(pubsub).ok_or_else(|| target.not_found(&metadata))?;
        if topic.is_empty() {
            return Err(target.no_topic(&metadata));
        }
        if topic.len() > LONGEST_TOPIC {
            return Err(ApiError::malformed(format!("the topic is longer than the limit of {LONGEST_TOPIC} bytes")));
        }
        Ok(Publish { target, publisher, metadata })
    }
}

impl Publish<'_> {
    pub async fn one(
        mut self,
        share: &Share,
        payload: Bytes,
        content_type: &str,
        trace: &RequestTrace,
    ) -> Result<(), ApiError> {
        let raw = self.is_raw()?;
        let trace = Cow::Borrowed(&trace.carried);
        let publication =
            Publication { payload, content_type, metadata: std::mem::take(&mut self.metadata), raw, trace };
        let result = self.send(share, || self.publisher.publish(self.target.topic, publication)).await;
        if !matches!(result, Err(PublishError::Broker(_))) {
            share.answered();
        }
        result.map_err(|error| worded(error, self.target))
    }

    /// Returns the entries that the broker did not confirm. `span_name` names each entry's span.
    pub async fn bulk(
        self,
        share: &Share,
        mut entries: Vec<BulkEntry>,
        trace: &RequestTrace,
        span_name: &str,
    ) -> Result<Vec<FailedEntry>, ApiError> {
        let raw = self.is_raw()?;
        let shared_bytes: usize = self.metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        let copied_bytes = entries.len() * (shared_bytes + self.target.topic.len() + trace.size());
        if entries.len() > MOST_BULK_ENTRIES || copied_bytes > MOST_BULK_ENTRIES * 1024 {
            return Err(ApiError::too_many_entries());
        }
        let mut ids = HashSet::with_capacity(entries.len());
        if !entries.iter().all(|entry| !entry.id.is_empty() && ids.insert(entry.id.as_str())) {
            return Err(self.target.bad_entry_id());
        }

        drop(ids);
        let mut spans = Vec::new();
        let publications = entries.iter_mut().map(|BulkEntry { payload, content_type, metadata: own, .. }| {
            let mut metadata = self.metadata.clone();
            metadata.append(own);
            Publication {
                payload: std::mem::take(payload),
                content_type,
                metadata,
                raw,
                trace: trace.for_entry(&mut spans),
            }
        });
        let publications = publications.collect();
        let failed = self.send(share, || self.publisher.publish_bulk(self.target.topic, publications)).await;
        if !failed.as_ref().is_ok_and(|failed| failed.len() == entries.len()) {
            share.answered();
        }
        RequestTrace::finish_entries(spans, span_name);
        let failed = failed.map_err(|error| worded(error, self.target))?.into_iter();
        Ok(failed.map(|(index, error)| FailedEntry { id: entries[index].id.clone(), error: error.cause }).collect())
    }

    async fn send<T, F>(&self, share: &Share, publish: impl FnOnce() -> F) -> Result<T, PublishError>
    where
        F: Future<Output = Result<T, PublishError>>,
    {
        share.sent();
        if share.waited < BRIEF_WAIT {
            return publish().await;
        }
        // Boxed, so that the usual path carries a small future.
        Box::pin(self.publisher.in_time(self.target.topic, share.waited, publish())).await?
    }

    fn is_raw(&self) -> Result<bool, ApiError> {
        let Some(value) = self.metadata.get("rawPayload").filter(|value| !value.is_empty()) else { return Ok(false) };
        parse_flag(value).ok_or_else(|| {
            self.target.bad_metadata(format_args!("rawPayload value must be a valid boolean: actual is '{value}'"))
        })
    }
}

fn worded(error: PublishError, target: Target) -> ApiError {
    match error {
        PublishError::Forbidden => target.forbidden(),
        PublishError::Metadata(cause) => target.bad_metadata(cause),
        PublishError::Envelope(cause) => target.bad_cloud_event(cause),
        PublishError::Broker(cause) => target.not_published(cause),
    }
}
