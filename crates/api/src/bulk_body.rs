//! The JSON of a bulk publish.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use pillion_core::envelope::Content;

use crate::json::{self, Object};
use crate::service::{ApiError, BulkEntry, MOST_BULK_ENTRIES, Target};

pub fn entries(body: Bytes, target: Target) -> Result<Vec<BulkEntry>, ApiError> {
    let entries = json::objects(&body, MOST_BULK_ENTRIES + 1).map_err(|cause| target.bad_bulk_body(cause))?;
    if entries.len() > MOST_BULK_ENTRIES {
        return Err(ApiError::too_many_entries());
    }
    entries.into_iter().map(|entry| read_entry(&entry, &body, target)).collect()
}

fn read_entry(entry: &Object, body: &Bytes, target: Target) -> Result<BulkEntry, ApiError> {
    let unreadable = |cause| target.bad_bulk_body(cause);
    let content_type = entry.text("contentType").map_err(unreadable)?;
    let text = || entry.raw("event").and_then(|event| serde_json::from_str::<String>(event).ok());
    let payload = match Content::of(&content_type) {
        Content::Json | Content::CloudEvent => {
            Some(entry.raw("event").map_or("null".into(), |json| body.slice_ref(json.as_bytes())))
        }
        Content::Text => text().map(Bytes::from),
        Content::Binary => text().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()).map(Bytes::from),
        Content::Other => None,
    };
    Ok(BulkEntry {
        id: entry.text("entryId").map_err(unreadable)?,
        payload: payload.ok_or_else(|| target.bad_bulk_event("error: mismatch between contentType and event"))?,
        content_type,
        metadata: entry.metadata().map_err(unreadable)?,
    })
}
