//! Spans in Zipkin's JSON, version 2, mapped as OpenTelemetry specifies.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Finished, Resource, SCOPE, SpanKind};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Span<'a> {
    trace_id: String,
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<String>,
    name: &'a str,
    kind: &'static str,
    /// In microseconds, as is `duration`.
    timestamp: u64,
    duration: u64,
    local_endpoint: Endpoint<'a>,
    tags: BTreeMap<&'a str, &'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint<'a> {
    service_name: Option<&'a String>,
}

pub(super) fn encode(resource: &Resource, spans: &[&Finished]) -> Vec<u8> {
    let spans: Vec<_> = spans.iter().map(|span| convert(resource, span)).collect();
    // Strings and numbers always serialise.
    serde_json::to_vec(&spans).unwrap_or_default()
}

fn convert<'a>(resource: &'a Resource, span: &'a Finished) -> Span<'a> {
    let mut tags = BTreeMap::from([("otel.scope.name", SCOPE)]);
    tags.extend(span.attributes.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    tags.extend(resource.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    if let Some(error) = &span.error {
        tags.extend([("otel.status_code", "ERROR"), ("error", error)]);
    }
    Span {
        trace_id: format!("{:032x}", span.context.trace_id),
        id: format!("{:016x}", span.context.span_id),
        parent_id: span.parent_id.map(|id| format!("{id:016x}")),
        name: &span.name,
        kind: match span.kind {
            SpanKind::Client => "CLIENT",
            SpanKind::Producer => "PRODUCER",
        },
        timestamp: span.start.as_micros() as u64,
        duration: span.duration.as_micros().max(1) as u64,
        local_endpoint: Endpoint { service_name: resource.get("service.name") },
        tags,
    }
}
