//! What is recorded of a request to the API: its metrics, its line in the API log and its span.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use pillion_config::MetricsSettings;
use pillion_core::envelope::Trace;
use pillion_engine::meter::{Counter, Family, Meter, Timing};
use pillion_telemetry::{Span, SpanKind, TraceContext, TraceMode, Tracer, valid_baggage};
use tonic::Code;

use crate::TOKEN_HEADER;
use crate::service::{Api, ApiError};

pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
pub const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
pub const GRPC_TRACE_BIN: HeaderName = HeaderName::from_static("grpc-trace-bin");

pub struct ServerMetrics {
    pub http: Family<Timing, 3>,
    pub grpc: Family<Timing, 2>,
    pub secrets: Family<Timing, 3>,
    error_codes: Family<Counter, 2>,
}

impl ServerMetrics {
    pub fn new(meter: &Meter) -> Self {
        Self {
            http: meter.timings(
                ["dapr_http_server_request_count", "dapr_http_server_latency"],
                "Requests to the HTTP API",
                ["method", "path", "status"],
            ),
            grpc: meter.timings(
                ["dapr_grpc_io_server_completed_rpcs", "dapr_grpc_io_server_server_latency"],
                "Calls to the gRPC API",
                ["grpc_server_method", "grpc_server_status"],
            ),
            secrets: meter.in_namespace().timings(
                ["dapr_component_secret_count", "dapr_component_secret_latencies"],
                "Reads of a secret store",
                ["component", "operation", "success"],
            ),
            error_codes: meter.counters(
                "dapr_error_code_total",
                "Errors that the API answered",
                ["category", "error_code"],
            ),
        }
    }
}

impl Api {
    pub(crate) fn count_error(&self, error: &ApiError) {
        if self.meter.settings().record_error_codes {
            let category = match error.code.split('_').nth(1) {
                Some("PUBSUB" | "TOPIC") => "pubsub",
                Some("SECRET" | "PERMISSION") => "secret",
                Some("HEALTH") => "health",
                Some("DIRECT") => "service-invocation",
                _ => "common",
            };
            self.metrics.error_codes.count([category, error.code]);
        }
    }

    pub(crate) fn logs_calls(&self, configured: bool) -> bool {
        self.settings.api_logging.unwrap_or(configured)
    }
}

pub fn log_call(protocol: &str, method: &str, code: u16, took: Duration, user_agent: Option<&HeaderValue>) {
    let (duration, useragent) = (took.as_millis() as u64, user_agent.and_then(|agent| agent.to_str().ok()));
    tracing::info!(target: "pillion.api_log", method, code, duration, useragent, "{protocol} API Called");
}

/// Copied only when there is a log to write it to.
pub fn user_agent(headers: &HeaderMap, logged: bool) -> Option<HeaderValue> {
    logged.then(|| headers.get(USER_AGENT).cloned()).flatten()
}

/// The `method` and `path` labels of an HTTP metric.
pub fn http_labels<'a>(settings: &'a MetricsSettings, method: &'a Method, path: &'a str) -> [&'a str; 2] {
    let unmatched = if settings.http_paths { path } else { "" };
    let path = settings.rules.match_path(path).filter(|pattern| !pattern.is_empty()).unwrap_or(unmatched);
    [if settings.exclude_verbs { "" } else { method.as_str() }, path]
}

/// As Go spells it, which is what dashboards filter on.
pub fn code_name(code: Code) -> Cow<'static, str> {
    match code {
        Code::Ok => "OK".into(),
        Code::Cancelled => "Canceled".into(),
        other => format!("{other:?}").into(),
    }
}

/// A publish's part in a trace.
pub struct RequestTrace {
    tracer: Arc<Tracer>,
    span: Span,
    /// What its message takes along.
    pub carried: Trace,
}

impl RequestTrace {
    pub fn start(tracer: Arc<Tracer>, headers: &HeaderMap) -> Result<Self, ApiError> {
        let list = |name| {
            Vec::from_iter(headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())))
                .join(",")
        };
        let baggage = list(BAGGAGE);
        if !valid_baggage(&baggage) {
            return Err(ApiError::malformed("invalid baggage header: it must follow W3C Baggage, within 8192 bytes"));
        }
        let binary = headers.get(GRPC_TRACE_BIN).and_then(|value| {
            TraceContext::from_grpc_bin(
                &BASE64_STANDARD_NO_PAD.decode(value.to_str().ok()?.trim_end_matches('=')).ok()?,
            )
        });
        let parent = binary.or_else(|| TraceContext::parse(headers.get(TRACEPARENT)?.to_str().ok()?));
        let span = tracer.start(parent);
        let mut carried = Trace { baggage, ..Trace::default() };
        if span.context() != TraceContext::ZERO {
            carried.parent = span.context().to_string();
            carried.state = parent.map(|_| list(TRACESTATE)).unwrap_or_default();
        }
        Ok(Self { tracer, span, carried })
    }

    pub fn context(&self) -> Option<TraceContext> {
        Some(self.span.context()).filter(|context| *context != TraceContext::ZERO)
    }

    pub fn size(&self) -> usize {
        self.carried.state.len() + self.carried.baggage.len()
    }

    /// Gives a bulk entry a span of its own, which is added to `spans` if it is to be exported.
    pub fn for_entry(&self, spans: &mut Vec<Span>) -> Cow<'_, Trace> {
        if self.tracer.mode() != TraceMode::On {
            return Cow::Borrowed(&self.carried);
        }
        let span = self.tracer.start(self.context());
        let carried = Trace { parent: span.context().to_string(), ..self.carried.clone() };
        spans.extend(Some(span).filter(Span::is_recorded));
        Cow::Owned(carried)
    }

    pub fn finish_entries(spans: Vec<Span>, name: &str) {
        spans.into_iter().for_each(|span| span.finish(name.into(), SpanKind::Producer, Vec::new(), None));
    }

    pub fn is_recorded(&self) -> bool {
        self.span.is_recorded()
    }

    /// Request headers that start with `dapr-` become attributes too.
    pub fn finish(
        self,
        name: &str,
        topic: &str,
        particular: &[(&str, &str)],
        headers: &HeaderMap,
        error: Option<&ApiError>,
    ) {
        let common = [("messaging.system", "pubsub"), ("messaging.destination.name", topic)];
        let chosen = headers.iter().filter(|(name, _)| name.as_str().starts_with("dapr-") && **name != TOKEN_HEADER);
        let chosen = chosen.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let attributes = common.into_iter().chain(particular.iter().copied()).chain(chosen);
        let attributes = attributes.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        self.span.finish(name.into(), SpanKind::Client, attributes, error.map(|error| error.message.clone()));
    }
}

pub fn traceparent_value(context: TraceContext) -> HeaderValue {
    match context {
        TraceContext::ZERO => {
            const { HeaderValue::from_static("00-00000000000000000000000000000000-0000000000000000-00") }
        }
        _ => HeaderValue::try_from(context.to_string()).expect("hexadecimal digits fit a header"),
    }
}

pub fn trace_bin_value(context: TraceContext) -> HeaderValue {
    HeaderValue::try_from(BASE64_STANDARD_NO_PAD.encode(context.to_grpc_bin())).expect("base64 fits a header")
}
