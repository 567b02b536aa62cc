//! What bulk deliveries have in common over HTTP and gRPC.

use std::collections::HashMap;

use pillion_core::Metadata;
use pillion_core::envelope::{CLOUD_EVENT_JSON, OCTET_STREAM};
use pillion_engine::{Answer, Call};

use super::ATTEMPT;

pub const BULK_EVENT_TYPE: &str = "com.dapr.event.sent.bulk";

pub fn content_type(call: &Call) -> &'static str {
    if call.raw { OCTET_STREAM } else { CLOUD_EVENT_JSON }
}

pub fn request_metadata(call: &Call) -> Metadata {
    [("pubsubName".into(), call.pubsub.into())].into()
}

pub fn entry_metadata(call: &Call) -> Metadata {
    let mut metadata = call.message.metadata.clone();
    metadata.insert(ATTEMPT.into(), call.attempt.to_string());
    metadata
}

/// One answer for each call, from the app's answers by entry id. An entry that it left out has failed.
pub fn in_order(calls: &[Call], answered: impl Iterator<Item = (String, Answer)>) -> Vec<Answer> {
    let mut answers: HashMap<_, _> =
        answered.filter_map(|(id, answer)| Some((id.parse::<uuid::Uuid>().ok()?, answer))).collect();
    let missing = || Answer::failed("the response has no status for this entry");
    calls.iter().map(|call| answers.remove(&call.id).unwrap_or_else(missing)).collect()
}
