//! Taking in the message of a publish before tonic sees it, which would read it whole at once.

use std::sync::Arc;

use bytes::Buf;
use http::Request;
use http_body_util::Full;
use hyper::body::Incoming;
use prost::Message;
use tonic::body::Body;

use crate::intake::Upload;
use crate::service::{Api, ApiError, Target};

/// A flag for compression, and the message's length.
const PREFIX: usize = 5;

/// How a single and a bulk publish both begin.
#[derive(Message)]
struct Names {
    #[prost(string, tag = "1")]
    pubsub: String,
    #[prost(string, tag = "2")]
    topic: String,
}

/// The request with all of its body, and its `Arc<Share>` among the extensions.
pub async fn take_in(api: &Api, request: Request<Incoming>, bulk: bool) -> Result<Request<Body>, ApiError> {
    let (mut head, mut body) = request.into_parts();
    let mut upload = Upload::new(&mut body, api.settings.max_body_size, PREFIX)?;
    upload.begin().await?;
    let mut names = Names::default();
    if let Some((prefix, message)) = upload.received().split_at_checked(PREFIX) {
        // A message that is cut short gives the fields before the cut. Tonic reports one that is really broken.
        let _rest_is_to_come = names.merge(message);
        upload.announce(PREFIX + (&prefix[1..]).get_u32() as usize)?;
    }
    let target = Target { app_id: &api.settings.app_id, pubsub: &names.pubsub, topic: &names.topic };
    head.extensions.insert(Arc::new(api.take_in(target, &mut upload, bulk).await?));
    Ok(Request::from_parts(head, Body::new(Full::new(upload.into_bytes()))))
}
