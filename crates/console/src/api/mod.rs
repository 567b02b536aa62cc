//! What the page asks for. Every request is a POST of JSON, which no other site's page can send unnoticed.

mod dead;
mod look;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use pillion_activity::Scope;
use pillion_core::Metadata;
use pillion_ops::{Depth, Done, Draft, Project, Survey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Settings;
use crate::reply::{Refusal, Reply, json};

const LARGEST_REQUEST: usize = 4 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(30);

pub struct Api {
    settings: Settings,
    looks: Mutex<look::Looks>,
    /// The one that is running, or else the last.
    replay: RefCell<Option<dead::Progress>>,
    replays: TaskTracker,
    stop: CancellationToken,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Publish {
    pubsub: String,
    topic: String,
    data: String,
    content_type: Option<String>,
}

impl Api {
    pub fn new(settings: Settings, stop: CancellationToken) -> Self {
        Self { settings, looks: Mutex::default(), replay: RefCell::default(), replays: TaskTracker::new(), stop }
    }

    pub async fn replays_ended(&self) {
        self.replays.close();
        self.replays.wait().await;
    }

    pub async fn answer(self: &Rc<Self>, name: &str, request: Request<Incoming>) -> Result<Reply, Refusal> {
        let is_json =
            request.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        if request.method() != Method::POST || !is_json {
            return Err(Refusal::bad_request("the console's API takes a POST of application/json"));
        }
        match name {
            "overview" => return Ok(self.overview().await),
            "check" => {
                return Ok(json(&pillion_ops::check(&*self.project().await, Vec::new(), Depth::default()).await));
            }
            "dead" => return self.list_dead(body(request).await?).await,
            _ if self.settings.read_only => {
                return Err(Refusal::new(StatusCode::FORBIDDEN, "this console is read-only"));
            }
            _ => {}
        }
        let fleet = &self.settings.fleet;
        let reply = match name {
            "publish" => self.publish(body(request).await?).await,
            "replay" => self.start_replay(body(request).await?).await,
            "pause" | "resume" => outcome(fleet.set_paused(body::<Scope>(request).await?, name == "pause").await),
            "cancel" => outcome(fleet.cancel(&body::<String>(request).await?).await),
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, "there is no such operation")),
        };
        self.looks.lock().await.outdate();
        reply
    }

    async fn project(&self) -> Arc<Project> {
        self.project_with(&self.settings.fleet.survey(false).await).await
    }

    async fn project_with(&self, survey: &Survey) -> Arc<Project> {
        self.settings.files.project(&survey.known()).await
    }

    async fn publish(&self, Publish { pubsub, topic, data, content_type }: Publish) -> Result<Reply, Refusal> {
        let draft = Draft::new(data.into(), content_type.as_deref());
        let draft = draft.map_err(|cause| Refusal::bad_request(format!("nothing was published, as {cause}")))?;
        let topic = self.project().await.topic(Some(pubsub), topic).map_err(Refusal::bad_request)?;
        let outlet = topic.outlet().await.map_err(Refusal::failed)?;
        outlet.publish(&[draft], &Metadata::new(), false).await.map_err(|(_, cause)| Refusal::failed(cause))?;
        Ok(json(&json!({ "warnings": outlet.warnings() })))
    }
}

fn outcome<T: Serialize>(outcome: Done<T>) -> Result<Reply, Refusal> {
    if outcome.errors.is_empty() { Ok(json(&outcome)) } else { Err(Refusal::failed(outcome.errors.join("; "))) }
}

async fn body<T: DeserializeOwned>(request: Request<Incoming>) -> Result<T, Refusal> {
    let read = timeout(BODY_WITHIN, Limited::new(request.into_body(), LARGEST_REQUEST).collect()).await;
    let bytes = read.ok().and_then(Result::ok).ok_or_else(|| {
        let (size, time) = (LARGEST_REQUEST >> 20, BODY_WITHIN.as_secs());
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a request may have {size} MiB, and take {time} s"))
    })?;
    serde_json::from_slice(&bytes.to_bytes())
        .map_err(|error| Refusal::bad_request(format!("the request cannot be read: {error}")))
}
