//! The headers of a delivery. No metadata that a publisher or a broker chose can break or redirect the call.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use pillion_engine::Call;

use crate::observe::{BAGGAGE, GRPC_TRACE_BIN, TRACEPARENT, TRACESTATE, trace_bin_value, traceparent_value};

pub const ATTEMPT: &str = "pillion-attempt";
/// The Go SDK shows a handler only the headers that start with `metadata.`.
const ATTEMPT_HEADERS: [HeaderName; 2] =
    [HeaderName::from_static(ATTEMPT), HeaderName::from_static("metadata.pillion-attempt")];
const PUBSUB_NAME: HeaderName = HeaderName::from_static("pubsubname");

/// Common servers refuse 8 KiB of headers, or 100 of them. HTTP/2 counts this much extra for each.
const MOST_BYTES: usize = 7 << 10;
const BYTES_FOR_EACH: usize = 32;
const MOST_HEADERS: usize = 80;

/// They steer HTTP itself, or are the sidecar's to set.
const RESERVED: &[&str] = &[
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "dapr-api-token",
    "dapr-app-id",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "traceparent",
    "tracestate",
    "baggage",
];

/// Adds the trace, and for a single delivery the message's metadata and attempt.
pub fn add(headers: &mut HeaderMap, call: &Call, grpc: bool, bulk: bool) {
    let metadata = &call.message.metadata;
    let mut room = MOST_BYTES;
    let mut offer = |name: Option<HeaderName>, text: &str, key: &str| {
        let header = name.zip(value(text, grpc)).filter(|_| headers.len() < MOST_HEADERS);
        let size = header
            .as_ref()
            .and_then(|(name, value)| room.checked_sub(name.as_str().len() + value.len() + BYTES_FOR_EACH));
        match header.zip(size) {
            Some(((name, value), left)) => (room, _) = (left, headers.append(name, value)),
            None => tracing::warn!(
                key,
                "a message's metadata is left out of its call: no header can have that name, or it is past {MOST_BYTES} bytes"
            ),
        }
    };
    for (name, key) in [(TRACESTATE, "tracestate"), (BAGGAGE, "baggage")] {
        let text = call.event.text(key).or_else(|| metadata.get(key).map(Cow::from));
        text.into_iter().for_each(|text| offer(Some(name.clone()), &text, key));
    }
    if !bulk {
        if call.unwrap && !grpc {
            attributes(call).for_each(|(key, text)| offer(format!("ce-{key}").try_into().ok(), &text, key));
        }
        let is_carried = |key: &str| {
            let ends_in_bin =
                key.get(key.len().saturating_sub(4)..).is_some_and(|end| end.eq_ignore_ascii_case("-bin"));
            !ends_in_bin && !RESERVED.iter().any(|reserved| key.eq_ignore_ascii_case(reserved))
        };
        // Ours go first, so that a dead letter's record is never what is left out.
        for ours in [true, false] {
            let chosen = metadata.iter().filter(|(key, _)| key.starts_with("pillion-") == ours && is_carried(key));
            chosen.for_each(|(key, text)| offer(name(key, grpc), text, key));
        }
        headers.extend(value(call.pubsub, grpc).map(|value| (PUBSUB_NAME, value)));
        let attempt = if call.attempt == 1 { const { HeaderValue::from_static("1") } } else { call.attempt.into() };
        ATTEMPT_HEADERS.into_iter().for_each(|name| drop(headers.insert(name, attempt.clone())));
    }
    if let Some(context) = call.trace {
        headers.insert(TRACEPARENT, traceparent_value(context));
        if grpc {
            headers.insert(GRPC_TRACE_BIN, trace_bin_value(context));
        }
    }
}

/// The event's attributes as the CloudEvents HTTP binding writes them in binary mode.
fn attributes<'a>(call: &'a Call) -> impl Iterator<Item = (&'a str, String)> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
    let all = call.event.attributes().filter(|_| call.event.is_cloud_event());
    let carried = all.filter(|(key, json)| {
        !matches!(*key, "data" | "data_base64" | "datacontenttype") && !matches!(*json, "null" | r#""""#)
    });
    carried.map(|(key, json)| {
        let text = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
        (key, utf8_percent_encode(&text, ESCAPED).to_string())
    })
}

fn name(key: &str, grpc: bool) -> Option<HeaderName> {
    let name = HeaderName::try_from(key).ok()?;
    if grpc && !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return None;
    }
    if name.as_str().starts_with("grpc-") { format!("dapr-{name}").try_into().ok() } else { Some(name) }
}

/// Text that a header cannot hold is percent-encoded. gRPC allows only printable ASCII.
fn value(text: &str, grpc: bool) -> Option<HeaderValue> {
    let text = text.trim_matches([' ', '\t']);
    let fits = text.bytes().all(|byte| !byte.is_ascii_control() && (byte.is_ascii() || !grpc));
    if fits {
        HeaderValue::from_bytes(text.as_bytes()).ok()
    } else {
        utf8_percent_encode(text, CONTROLS).to_string().try_into().ok()
    }
}
