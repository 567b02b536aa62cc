//! Reading a request's body, and making responses.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use serde::Serialize;

use crate::intake::{UNHURRIED, Upload};
use crate::service::ApiError;

/// Ours, or one that is forwarded.
pub type Reply = Response<Either<Full<Bytes>, Incoming>>;

/// Many clients read no answer until they have sent everything, and would see only a broken connection.
const DISCARD_FOR: Duration = Duration::from_secs(1);

pub async fn read(body: &mut Incoming, limit: usize) -> Result<Bytes, ApiError> {
    let mut upload = Upload::new(body, limit, 0)?;
    upload.finish_within(UNHURRIED).await?;
    Ok(upload.into_bytes())
}

/// Reads and drops the rest of a refused request, in the background.
pub fn discard(mut body: Incoming) {
    if !body.is_end_stream() {
        tokio::spawn(tokio::time::timeout(DISCARD_FOR, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}

pub fn empty(status: StatusCode) -> Reply {
    let mut reply = Response::new(Either::Left(Full::default()));
    *reply.status_mut() = status;
    reply
}

pub fn content(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = empty(status).map(|_| Either::Left(Full::new(body.into())));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub fn text(status: StatusCode, body: &'static str) -> Reply {
    content(status, "text/plain; charset=utf-8", body)
}

pub fn json(status: StatusCode, body: &impl Serialize) -> Reply {
    content(status, "application/json", serde_json::to_vec(body).expect("our answers have only text keys"))
}
