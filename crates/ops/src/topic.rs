//! Publishing to a topic and listening in on one, straight through the broker.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use pillion_config::{PubSub, Resources};
use pillion_core::envelope::Trace;
use pillion_core::{BrokerError, Consumer, Credit, Metadata};
use pillion_engine::meter::Meter;
use pillion_engine::{Engine, EngineSettings, Publication};
use pillion_telemetry::Tracer;
use tokio_util::sync::CancellationToken;

use crate::Content;
use crate::target::{open, why_unreachable};

/// The `source` of what is published for no app in particular.
const SOURCE: &str = "pillion";
const TAIL_CREDIT: usize = 256;

pub struct Topic {
    pub name: String,
    pub(crate) pubsub: Arc<PubSub>,
    pub(crate) app_id: Option<String>,
}

/// One payload to publish.
pub struct Draft {
    pub payload: Bytes,
    pub content_type: String,
}

/// Publishes as a sidecar does: the same envelope, scopes, policies and confirmation.
pub struct Outlet<'a> {
    topic: &'a Topic,
    engine: Engine,
}

pub struct Tail(Arc<dyn Consumer>);

impl Topic {
    pub fn pubsub(&self) -> &str {
        &self.pubsub.name
    }

    pub async fn outlet(&self) -> Result<Outlet<'_>, BrokerError> {
        self.check_reach()?;
        let (app_id, resources) = (self.app_id.as_deref().unwrap_or(SOURCE), Resources::default());
        let meter = Meter::new(app_id, "", resources.configuration.metrics.clone());
        let tracer = Tracer::new(app_id, &resources.configuration.tracing);
        let engine = Engine::new(EngineSettings { app_id: app_id.into(), ..EngineSettings::default() }, &meter, tracer);
        engine.apply(&Resources { pubsubs: vec![self.pubsub.clone()], ..resources }, &[], None).await;
        Ok(Outlet { topic: self, engine })
    }

    /// A copy of what is published from now on. No subscriber loses a message to it.
    pub async fn tail(&self) -> Result<Tail, BrokerError> {
        self.check_reach()?;
        open(&self.pubsub).tail(&format!("{}{}", self.pubsub.topic_prefix, self.name)).await.map(Tail)
    }

    fn check_reach(&self) -> Result<(), BrokerError> {
        why_unreachable(&self.pubsub).map_or(Ok(()), |why| Err(BrokerError::rejected(why)))
    }
}

impl Draft {
    /// Without a content type, the payload's own form decides. Text that only starts like JSON is taken for a mistake.
    pub fn new(payload: Bytes, content_type: Option<&str>) -> Result<Self, String> {
        let found = || match (serde_json::from_slice::<serde::de::IgnoredAny>(&payload), str::from_utf8(&payload)) {
            (_, Err(_)) => Ok("application/octet-stream"),
            (Ok(_), _) => Ok("application/json"),
            (Err(error), Ok(text)) if text.trim_start().starts_with(['{', '[']) => {
                Err(format!("it is not valid JSON ({error}); to send it as it is, give the content type text/plain"))
            }
            (Err(_), Ok(_)) => Ok("text/plain"),
        };
        Ok(Self { content_type: content_type.map_or_else(found, Ok)?.to_owned(), payload })
    }
}

impl Outlet<'_> {
    /// Returns once the broker has confirmed them all. The error is the index of the first that it has not, and why.
    pub async fn publish(&self, drafts: &[Draft], metadata: &Metadata, raw: bool) -> Result<(), (usize, String)> {
        let publisher = self.engine.publisher(self.topic.pubsub()).expect("its options were accepted at loading");
        let publications = drafts.iter().map(|Draft { payload, content_type }| {
            let (payload, metadata, trace) = (payload.clone(), metadata.clone(), Cow::Owned(Trace::default()));
            Publication { payload, content_type, metadata, raw, trace }
        });
        let failed = publisher.publish_bulk(&self.topic.name, publications.collect()).await;
        let first = failed.map_err(|error| (0, error.to_string()))?.into_iter().min_by_key(|(index, _)| *index);
        first.map_or(Ok(()), |(index, error)| Err((index, error.cause)))
    }

    /// Such as that the topic has no subscription.
    pub fn warnings(&self) -> Vec<String> {
        let problems = self.engine.problems().list().into_iter();
        problems.filter(|problem| problem.severity == "warning").map(|problem| problem.cause).collect()
    }
}

impl Tail {
    /// Waits for messages. Once `stop` fires it may return none.
    pub async fn next(&self, stop: &CancellationToken) -> Result<Vec<Content>, BrokerError> {
        let batch = self.0.fetch(Credit::of(TAIL_CREDIT), stop).await?;
        if !batch.is_empty() {
            self.0.finish(&batch.iter().map(|delivery| delivery.loan.receipt).collect::<Vec<_>>()).await?;
        }
        Ok(batch.into_iter().map(|delivery| Content::of(delivery.message, false)).collect())
    }

    pub async fn close(self) {
        self.0.close().await;
        self.0.dissolve().await;
    }
}
