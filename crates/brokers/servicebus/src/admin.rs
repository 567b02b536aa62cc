//! The admin API: reading, creating and deleting entities. It needs the Manage right.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use jiff::SignedDuration;
use pillion_azure::{Http, Namespace, status_error};
use pillion_core::BrokerError;
use roxmltree::Document;

use crate::layout::{Kind, Layout};
use crate::settings::{Creation, SHORTEST_AUTO_DELETE};

const SCHEMA: &str = "http://schemas.microsoft.com/netservices/2010/10/servicebus/connect";

pub struct Admin {
    namespace: Namespace,
    http: Http,
    creation: Creation,
}

/// What Azure says of an entity.
#[derive(Clone, Copy, Default)]
pub struct Description {
    pub lock: Option<Duration>,
    pub sessions: bool,
    pub deliveries: Option<u64>,
    pub active: Option<u64>,
    pub dead: Option<u64>,
    pub subscriptions: Option<u64>,
}

impl Admin {
    pub fn new(namespace: Namespace, creation: Creation) -> Self {
        Self { namespace, http: Http::default(), creation }
    }

    pub async fn describe(&self, kind: Kind, path: &str) -> Result<Option<Description>, BrokerError> {
        let answer = self.call(Method::GET, path, String::new()).await?;
        match answer.status() {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => Description::read(kind, path, answer.body()),
            _ => Err(refusal("read", kind, path, &answer)),
        }
    }

    /// Creates the queue or subscription unless it exists, and says what it is.
    pub async fn provide(&self, layout: &Layout) -> Result<Description, BrokerError> {
        if let Some(topic) = &layout.topic {
            self.provide_target(Kind::Topic, topic).await?;
        }
        // Closing deletes a per-process subscription. This is for one whose sidecar is killed.
        let auto_delete = self.creation.auto_delete.or(layout.per_process.then_some(SHORTEST_AUTO_DELETE));
        let creation = Creation { auto_delete, ..self.creation };
        self.ensure(layout.kind(), &layout.path, creation, layout.sessions.is_some()).await
    }

    pub async fn provide_replay(&self, path: &str) -> Result<Description, BrokerError> {
        self.ensure(Kind::Queue, path, Creation { time_to_live: None, ..self.creation }, false).await
    }

    /// Creates what a publish goes to. A topic gets Azure's defaults.
    pub async fn provide_target(&self, kind: Kind, path: &str) -> Result<Description, BrokerError> {
        self.ensure(kind, path, if kind == Kind::Topic { Creation::default() } else { self.creation }, false).await
    }

    pub async fn delete(&self, kind: Kind, path: &str) -> Result<(), BrokerError> {
        let answer = self.call(Method::DELETE, path, String::new()).await?;
        let gone = answer.status().is_success() || answer.status() == StatusCode::NOT_FOUND;
        if gone { Ok(()) } else { Err(refusal("delete", kind, path, &answer)) }
    }

    async fn ensure(
        &self,
        kind: Kind,
        path: &str,
        creation: Creation,
        sessions: bool,
    ) -> Result<Description, BrokerError> {
        if let Some(description) = self.describe(kind, path).await? {
            return Ok(description);
        }
        let answer = self.call(Method::PUT, path, entry(kind, creation, sessions)).await?;
        let made = match answer.status() {
            // Another replica was quicker, and may not have finished.
            StatusCode::CONFLICT => self.describe(kind, path).await?,
            status if status.is_success() => Description::read(kind, path, answer.body())?,
            _ => return Err(refusal("create", kind, path, &answer)),
        };
        made.ok_or_else(|| BrokerError::unavailable(format!("{kind} {path:?} is still being created")))
    }

    /// `path` has been checked, so it needs no escaping.
    async fn call(&self, method: Method, path: &str, body: String) -> Result<Response<Bytes>, BrokerError> {
        let url = format!("{}://{}/{path}", if self.namespace.plain { "http" } else { "https" }, self.namespace.host);
        let request = Request::builder()
            .method(method)
            .uri(format!("{url}?api-version=2021-05"))
            .header(AUTHORIZATION, self.namespace.authorization(&url).await?)
            .header(CONTENT_TYPE, "application/atom+xml;type=entry;charset=utf-8");
        let malformed = |_| BrokerError::denied("the token or signature has characters that no header may have");
        self.http.send(request.body(body.into()).map_err(malformed)?).await
    }
}

impl Description {
    /// Azure answers for a missing queue or topic with 200 and an empty feed.
    fn read(kind: Kind, path: &str, body: &[u8]) -> Result<Option<Self>, BrokerError> {
        let text = String::from_utf8_lossy(body);
        let document = Document::parse(&text)
            .map_err(|error| BrokerError::unavailable(format!("the admin API's answer is no XML: {error}")))?;
        if !document.root_element().has_tag_name("entry") {
            return Ok(None);
        }
        if !document.descendants().any(|node| node.has_tag_name(format!("{kind:?}Description").as_str())) {
            return Err(BrokerError::rejected(format!(
                "{path:?} exists but is no {kind}; pubsub.azure.servicebus.queues is for queues, and \
                 pubsub.azure.servicebus.topics for topics"
            )));
        }
        let number = |name| element(&document, name)?.parse().ok();
        let lock = element(&document, "LockDuration").and_then(|text| text.parse::<SignedDuration>().ok());
        Ok(Some(Self {
            lock: lock.map(SignedDuration::unsigned_abs),
            sessions: element(&document, "RequiresSession") == Some("true"),
            deliveries: number("MaxDeliveryCount"),
            active: number("ActiveMessageCount"),
            dead: number("DeadLetterMessageCount"),
            subscriptions: number("SubscriptionCount"),
        }))
    }
}

fn element<'a>(document: &'a Document, name: &str) -> Option<&'a str> {
    document.descendants().find(|node| node.has_tag_name(name))?.text().map(str::trim)
}

/// Azure reads the properties only in this order.
fn entry(kind: Kind, creation: Creation, sessions: bool) -> String {
    let time = |time: Duration| format!("PT{}S", time.as_secs());
    let properties = [
        ("LockDuration", creation.lock.map(time)),
        ("RequiresSession", sessions.then(|| "true".to_owned())),
        ("DefaultMessageTimeToLive", creation.time_to_live.map(time)),
        ("MaxDeliveryCount", creation.deliveries.map(|count| count.to_string())),
        ("AutoDeleteOnIdle", creation.auto_delete.map(time)),
    ];
    let properties: String =
        properties.into_iter().filter_map(|(name, value)| Some(format!("<{name}>{}</{name}>", value?))).collect();
    format!(
        "<entry xmlns=\"http://www.w3.org/2005/Atom\"><content type=\"application/xml\">\
         <{kind:?}Description xmlns=\"{SCHEMA}\">{properties}</{kind:?}Description></content></entry>"
    )
}

fn refusal(verb: &str, kind: Kind, path: &str, answer: &Response<Bytes>) -> BrokerError {
    let (status, text) = (answer.status(), String::from_utf8_lossy(answer.body()));
    let document = Document::parse(&text).ok();
    let detail = document.as_ref().and_then(|document| element(document, "Detail")).unwrap_or("no reason given");
    let remedy = match status {
        StatusCode::UNAUTHORIZED => {
            "; this needs the Manage right (the role Azure Service Bus Data Owner), or make the entities yourself \
             and set disableEntityManagement"
        }
        _ => "",
    };
    status_error(status, format!("cannot {verb} {kind} {path:?}: {status}: {detail}{remedy}"))
}
