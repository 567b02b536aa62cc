//! Spans as an OTLP export request.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1 as resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span, status};
use prost::Message;

use super::{Finished, Resource, SCOPE, SpanKind};

pub(super) fn encode(resource: &Resource, spans: &[&Finished]) -> Vec<u8> {
    let scope_spans = ScopeSpans {
        scope: Some(InstrumentationScope { name: SCOPE.into(), ..Default::default() }),
        spans: spans.iter().map(|span| convert(span)).collect(),
        ..Default::default()
    };
    let attributes = resource.iter().map(|(key, value)| attribute(key, value)).collect();
    let resource_spans = ResourceSpans {
        resource: Some(resource::Resource { attributes, ..Default::default() }),
        scope_spans: vec![scope_spans],
        ..Default::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![resource_spans] }.encode_to_vec()
}

fn convert(span: &Finished) -> Span {
    let kind = match span.kind {
        SpanKind::Client => span::SpanKind::Client,
        SpanKind::Producer => span::SpanKind::Producer,
    };
    Span {
        trace_id: span.context.trace_id.to_be_bytes().into(),
        span_id: span.context.span_id.to_be_bytes().into(),
        parent_span_id: span.parent_id.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
        flags: span.context.flags.into(),
        name: span.name.clone(),
        kind: kind.into(),
        start_time_unix_nano: span.start.as_nanos() as u64,
        end_time_unix_nano: (span.start + span.duration).as_nanos() as u64,
        attributes: span.attributes.iter().map(|(key, value)| attribute(key, value)).collect(),
        status: span.error.clone().map(|message| Status { message, code: status::StatusCode::Error.into() }),
        ..Default::default()
    }
}

fn attribute(key: &str, value: &str) -> KeyValue {
    let value = AnyValue { value: Some(any_value::Value::StringValue(value.into())) };
    KeyValue { key: key.into(), value: Some(value), ..Default::default() }
}
