//! The parsers of requests, for the fuzz targets.

use bytes::Bytes;

pub use crate::http::normalise;
use crate::service::Target;

pub fn bulk_payloads(body: Bytes) -> Option<Vec<Bytes>> {
    let entries = crate::bulk_body::entries(body, Target { app_id: "", pubsub: "", topic: "" }).ok()?;
    Some(entries.into_iter().map(|entry| entry.payload).collect())
}
