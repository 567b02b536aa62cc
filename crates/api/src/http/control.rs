//! The operator's API: what the sidecar is doing, and pausing, cancelling and draining it.

use std::time::Duration;

use http::header::ORIGIN;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use pillion_config::Configuration;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::body::{self, Reply};
use crate::service::{Api, ApiError};

/// The kubelet starts all of a pod's hooks together, but not at the same moment.
const DRAIN_BEGINS_WITHIN: Duration = Duration::from_secs(5);
const LARGEST_REQUEST: usize = 64 << 10;

pub async fn serve(
    api: &Api,
    configuration: &Configuration,
    name: &str,
    request: Request<Incoming>,
) -> Result<Reply, ApiError> {
    let (head, mut incoming) = request.into_parts();
    // A local app gains nothing that it could not do by not answering. Others need the right to shut it down.
    if !api.settings.is_local && !configuration.api.allows_http("/v1.0/shutdown") {
        return Err(ApiError::denied_api());
    }
    if head.headers.contains_key(ORIGIN) {
        return Err(ApiError::malformed("the operator's API is not for web pages; use `pillion console`"));
    }
    let engine = &api.engine;
    match (&head.method, name) {
        (&Method::GET, "activity") => {
            Ok(body::json(StatusCode::OK, &api.activity(head.uri.query() == Some("backlog")).await))
        }
        (&Method::POST, "pause" | "resume") => {
            let scope = json(&mut incoming).await?;
            tracing::info!("an operator asks to {name} {}", serde_json::json!(scope));
            match engine.set_paused(scope, name == "pause") {
                true => Ok(body::json(StatusCode::OK, &api.activity(false).await)),
                false => Err(ApiError::too_large("too many topics are paused or resumed one by one; resume them all")),
            }
        }
        (&Method::POST, "cancel") => {
            Ok(body::json(StatusCode::OK, &engine.cancel(&json::<String>(&mut incoming).await?)))
        }
        (&Method::POST, "drain") => {
            tracing::info!("draining, as asked: no more messages are taken, and publishing goes on");
            // It goes on if the caller hangs up.
            let engine = engine.clone();
            let _ended = tokio::spawn(async move { engine.drain().await }).await;
            Ok(body::empty(StatusCode::NO_CONTENT))
        }
        (method, _) => Err(ApiError::unknown(format!("there is no API at {method} {}", head.uri.path()))),
    }
}

/// It changes nothing, so it needs no token: the hook of an app's container waits here for the sidecar's drain.
pub async fn drained(api: &Api) -> Reply {
    if timeout(DRAIN_BEGINS_WITHIN, api.engine.draining()).await.is_err() {
        return body::text(StatusCode::OK, "no drain has begun");
    }
    api.engine.drained().await;
    body::text(StatusCode::OK, "drained")
}

async fn json<T: DeserializeOwned>(incoming: &mut Incoming) -> Result<T, ApiError> {
    serde_json::from_slice(&body::read(incoming, LARGEST_REQUEST).await?)
        .map_err(|error| ApiError::malformed(format!("the body cannot be read: {error}")))
}
