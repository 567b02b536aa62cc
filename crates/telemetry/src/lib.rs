//! Logs in daprd's line formats, and traces.

mod logs;
mod traces;

pub use logs::{LogLevel, LogOptions, LogOutput, init_logs, log_diagnostic};
pub use traces::{Span, SpanKind, TraceContext, TraceMode, Tracer, valid_baggage};
