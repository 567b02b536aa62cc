//! What apps and other producers send.

use bytes::Bytes;
use pillion_api::parsers;
use pillion_core::Metadata;
use pillion_core::envelope::{Content, Event, Stamp, Trace, seal};
use pillion_telemetry::{TraceContext, valid_baggage};

use crate::first_line;

/// A content type, and a payload that must come out of its envelope unchanged.
pub fn envelope(input: &[u8]) {
    let (content_type, payload) = first_line(input);
    let payload = Bytes::copy_from_slice(payload);
    if let Ok(foreign) = Event::parse(&payload) {
        drop((foreign.payload(&Metadata::new()), foreign.expiration(), foreign.trace_parent()));
    }
    let stamp = Stamp { source: "app", pubsub: "bus", topic: "jobs", trace: &Trace::default(), expiration: None };
    let is_own_event = Content::of(&content_type) == Content::CloudEvent;
    let Ok(message) = seal(&payload, &content_type, Metadata::new(), &stamp) else { return assert!(is_own_event) };
    let event = Event::parse(&message.body).expect("an envelope of ours");
    assert!(event.is_cloud_event());
    assert_eq!(event.text("topic").as_deref(), Some("jobs"));
    if !is_own_event {
        assert_eq!(event.payload(&message.metadata).expect("its payload"), payload);
    }
}

pub fn path(input: &[u8]) {
    let sent = String::from_utf8_lossy(input);
    let path = parsers::normalise(&sent);
    assert_eq!(parsers::normalise(&path), path);
    assert!(path == "/" || path.split('/').skip(1).all(|segment| !matches!(segment, "" | "." | "..")));
}

pub fn bulk(input: &[u8]) {
    if let Some(payloads) = parsers::bulk_payloads(Bytes::copy_from_slice(input)) {
        assert!(payloads.iter().map(Bytes::len).sum::<usize>() <= input.len());
    }
}

pub fn trace(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    valid_baggage(&text);
    for context in [TraceContext::parse(&text), TraceContext::from_grpc_bin(input)].into_iter().flatten() {
        assert!(TraceContext::parse(&context.to_string()) == Some(context));
        assert!(TraceContext::from_grpc_bin(&context.to_grpc_bin()) == Some(context));
    }
}
