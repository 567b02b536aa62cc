//! JetStream's API: requests and answers in JSON.

use async_nats::{HeaderMap, Request, Subject};
use bytes::Bytes;
use pillion_core::{BrokerError, ErrorKind};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::feed::new_inbox;
use crate::link::Link;

pub struct Api {
    pub link: Link,
    pub prefix: String,
}

#[derive(Deserialize)]
struct Answer {
    error: Option<Refusal>,
    /// Of a stored message.
    seq: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Refusal {
    code: u16,
    #[serde(default)]
    description: String,
}

impl Api {
    pub fn subject(&self, path: &str) -> Subject {
        format!("{}.{path}", self.prefix).into()
    }

    /// `None` if what is asked about does not exist.
    pub async fn ask<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<Option<T>, BrokerError> {
        let (server, subject) = (self.link.server(), self.subject(path));
        let request = Request::new().payload(if body.is_null() { Bytes::new() } else { body.to_string().into() });
        // The client's shared inbox remembers for ever a request that gets no answer, as a denied one does.
        let request = request.inbox(new_inbox());
        let Some(answer) = self.link.request(subject.clone(), request).await? else {
            return Err(BrokerError::unavailable(format!(
                "{server} has no JetStream at {}; if that lasts, enable it, or check domain and apiPrefix",
                self.prefix
            )));
        };
        match self.decode::<Answer>(&subject, &answer.payload)?.error {
            Some(Refusal { code: 404, .. }) => Ok(None),
            Some(refusal) => Err(self.refused(&subject, &refusal)),
            None => self.decode(&subject, &answer.payload).map(Some),
        }
    }

    /// The streams that keep messages of `subject`.
    pub async fn streams_of(&self, subject: &str) -> Result<Vec<String>, BrokerError> {
        #[derive(Deserialize)]
        struct Names {
            streams: Option<Vec<String>>,
        }
        let names = self.ask::<Names>("STREAM.NAMES", json!({ "subject": subject })).await?;
        Ok(names.and_then(|names| names.streams).unwrap_or_default())
    }

    pub async fn stream_info(&self, stream: &str, request: Value) -> Result<Option<Value>, BrokerError> {
        self.ask(&format!("STREAM.INFO.{stream}"), request).await
    }

    /// Returns once a stream has stored the message.
    pub async fn store(&self, subject: &str, headers: HeaderMap, body: Bytes) -> Result<(), BrokerError> {
        let request = Request::new().headers(headers).payload(body);
        let Some(answer) = self.link.request(subject.into(), request).await? else {
            // Boxed, so that the usual path carries a small future.
            return Err(Box::pin(self.explain_silence(subject)).await);
        };
        match self.decode(subject, &answer.payload)? {
            Answer { error: Some(refusal), .. } => Err(self.refused(subject, &refusal)),
            Answer { seq: None, .. } => Err(self.unexpected(subject)),
            Answer { .. } => Ok(()),
        }
    }

    async fn explain_silence(&self, subject: &str) -> BrokerError {
        match self.streams_of(subject).await {
            Ok(streams) if streams.is_empty() => self.no_stream(subject),
            Err(error) if error.is_transient() => error,
            _ => BrokerError::unavailable(format!("no stream of {} answers on {subject:?}", self.link.server())),
        }
    }

    pub fn no_stream(&self, subject: &str) -> BrokerError {
        let server = self.link.server();
        BrokerError::rejected(format!(
            "{server} has no stream for the subject {subject:?}; make one with `nats stream add`"
        ))
    }

    fn decode<T: DeserializeOwned>(&self, subject: &str, json: &[u8]) -> Result<T, BrokerError> {
        serde_json::from_slice(json).map_err(|_| self.unexpected(subject))
    }

    pub fn unexpected(&self, subject: &str) -> BrokerError {
        BrokerError::unavailable(format!("the answer of {} on {subject} is not JetStream's", self.link.server()))
    }

    fn refused(&self, subject: &str, Refusal { code, description }: &Refusal) -> BrokerError {
        let kind = if matches!(code, 429 | 503) { ErrorKind::Unavailable } else { ErrorKind::Rejected };
        BrokerError { kind, cause: format!("{} answered on {subject}: {description}", self.link.server()) }
    }
}
