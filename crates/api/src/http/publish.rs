//! Single and bulk publish over HTTP.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;
use pillion_core::Metadata;
use serde_json::{Value, json};

use super::body::{self, Reply};
use super::path::decode;
use crate::bulk_body;
use crate::intake::Upload;
use crate::observe::{RequestTrace, TRACEPARENT, traceparent_value};
use crate::service::{Api, ApiError, FailedEntry, Target};

pub struct Request<'a> {
    pub head: &'a Parts,
    pub body: &'a mut Incoming,
    pub path: &'a str,
    pub bulk: bool,
}

pub async fn publish(api: &Api, pubsub: &str, topic: &str, mut request: Request<'_>) -> Result<Reply, ApiError> {
    let (pubsub, topic) = (decode(pubsub)?, decode(topic)?);
    let trace = RequestTrace::start(api.engine.tracer(), &request.head.headers)?;
    let mut result = send(api, &pubsub, &topic, &mut request, &trace).await;
    if let (Ok(reply), Some(context)) = (&mut result, trace.context()) {
        reply.headers_mut().insert(TRACEPARENT, traceparent_value(context));
    }
    if trace.is_recorded() {
        let Request { head, path, .. } = request;
        let status = result.as_ref().map_or_else(|error| error.http, Reply::status);
        let attributes = [
            ("dapr.protocol", "http"),
            ("dapr.api", &format!("{} {path}", head.method)),
            ("dapr.status_code", status.as_str()),
            ("http.request.method", head.method.as_str()),
        ];
        let partial = status.is_server_error().then(|| ApiError::internal("", "the broker did not take every entry"));
        trace.finish(path, &topic, &attributes, &head.headers, result.as_ref().err().or(partial.as_ref()));
    }
    result
}

async fn send(
    api: &Api,
    pubsub: &str,
    topic: &str,
    request: &mut Request<'_>,
    trace: &RequestTrace,
) -> Result<Reply, ApiError> {
    let publish = api.publish_to(pubsub, topic, query_metadata(request.head.uri.query()))?;
    let (target, mut upload) = (publish.target, Upload::new(request.body, api.settings.max_body_size, 0)?);
    upload.begin().await?;
    let share = api.take_in(target, &mut upload, request.bulk).await?;
    let payload = upload.into_bytes();
    if !request.bulk {
        let content_type = request.head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        publish.one(&share, payload, &String::from_utf8_lossy(content_type), trace).await?;
        return Ok(body::empty(StatusCode::NO_CONTENT));
    }
    let entries = bulk_body::entries(payload, target)?;
    let failed = Box::pin(publish.bulk(&share, entries, trace, request.path)).await?;
    Ok(if failed.is_empty() { body::empty(StatusCode::NO_CONTENT) } else { partial_failure(api, target, &failed) })
}

/// Of repeated keys the first counts.
pub fn query_metadata(query: Option<&str>) -> Metadata {
    let mut metadata = Metadata::new();
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        if let Some(key) = name.strip_prefix("metadata.") {
            metadata.entry(key.to_owned()).or_insert(value.into_owned());
        }
    }
    metadata
}

fn partial_failure(api: &Api, target: Target, failed: &[FailedEntry]) -> Reply {
    let error = target.not_published(&failed[0].error);
    api.count_error(&error);
    // The JavaScript SDK reads `entryID`, and would otherwise report that nothing failed.
    let entries =
        failed.iter().map(|FailedEntry { id, error }| json!({ "entryId": id, "entryID": id, "error": error }));
    body::json(error.http, &json!({ "errorCode": error.code, "failedEntries": Value::from_iter(entries) }))
}
