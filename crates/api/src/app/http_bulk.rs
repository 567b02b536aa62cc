//! The JSON of a bulk delivery, and of its answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use pillion_core::random_id;
use pillion_engine::{Answer, Call};
use serde::Serialize;

use super::bulk::{self, BULK_EVENT_TYPE};
use super::http::answer_named;
use crate::json::Object;

/// Each event's bytes are copied in as they are, which a serialiser would do only after checking them again.
pub fn request(calls: &[Call]) -> Bytes {
    let mut json = Vec::with_capacity(calls.iter().map(|call| call.event.json().len() + 192).sum::<usize>() + 256);
    for (index, call) in calls.iter().enumerate() {
        member(
            &mut json,
            if index == 0 { r#"{"entries":[{"entryId":"# } else { r#"},{"entryId":"# },
            &call.id.to_string(),
        );
        member(&mut json, r#","contentType":"#, &bulk::content_type(call));
        member(&mut json, r#","metadata":"#, &bulk::entry_metadata(call));
        if call.raw {
            member(&mut json, r#","event":"#, &BASE64_STANDARD.encode(&call.message.body));
        } else {
            json.extend_from_slice(br#","event":"#);
            json.extend_from_slice(call.event.json());
        }
    }
    member(&mut json, r#"}],"id":"#, &random_id().to_string());
    member(&mut json, r#","metadata":"#, &bulk::request_metadata(&calls[0]));
    member(&mut json, r#","pubsubname":"#, &calls[0].pubsub);
    member(&mut json, r#","topic":"#, &calls[0].topic);
    member(&mut json, r#","type":"#, &BULK_EVENT_TYPE);
    json.push(b'}');
    json.into()
}

fn member(json: &mut Vec<u8>, before: &str, value: &impl Serialize) {
    json.extend_from_slice(before.as_bytes());
    serde_json::to_writer(json, value).expect("a Vec takes any text");
}

pub fn answers(calls: &[Call], body: &[u8]) -> Vec<Answer> {
    let response: Object = serde_json::from_slice(body).unwrap_or_default();
    let statuses: Vec<Object> = response.get("statuses", "an array").unwrap_or_default();
    let answered = statuses.iter().filter_map(|entry| {
        let status = entry.text("status").ok().filter(|status| !status.is_empty())?;
        Some((entry.text("entryId").ok()?, answer_named(&status)))
    });
    bulk::in_order(calls, answered)
}
