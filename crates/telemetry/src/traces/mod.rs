//! Spans: starting and sampling them, and handing finished ones to the exporters.

mod collector;
mod context;
mod export;
mod otlp;
mod zipkin;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use pillion_config::Tracing;

pub use context::{TraceContext, valid_baggage};
use export::{Destination, Exporter};

const DEFAULT_RATE: f64 = 0.0001;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// The instrumentation scope, as daprd names it.
const SCOPE: &str = "dapr-diagnostics";
/// Callers choose some of a span's text. These limits make a queue of so many spans one of so many bytes.
const MOST_ATTRIBUTES: usize = 64;
const LONGEST_TEXT: usize = 1024;

/// The attributes of the process, `service.name` among them.
type Resource = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceMode {
    /// Tracing is not set up: a caller's context travels on unchanged.
    PassThrough,
    /// The sampling rate is 0: no context travels.
    Off,
    On,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    Client,
    Producer,
}

/// Once it and its spans are dropped, the exporters send what is left and end.
#[derive(Clone, Debug)]
pub struct Tracer {
    mode: TraceMode,
    /// A root is sampled if 63 bits of its trace id are below this, as in OpenTelemetry's ratio sampler.
    threshold: u64,
    exporters: Arc<[Exporter]>,
}

impl Tracer {
    /// Needs a runtime if the settings name an exporter.
    pub fn new(app_id: &str, settings: &Tracing) -> Self {
        let mut destinations = Vec::new();
        destinations.extend(settings.otlp.clone().map(Destination::Otlp));
        destinations.extend(settings.zipkin.clone().map(Destination::Zipkin));
        destinations.extend(settings.stdout.then_some(Destination::Log));
        let mode = match settings.sampling_rate {
            None if destinations.is_empty() => TraceMode::PassThrough,
            Some(0.0) => TraceMode::Off,
            _ => TraceMode::On,
        };
        if mode == TraceMode::Off {
            destinations.clear();
        }
        let mut resource = Resource::from([("service.name".into(), app_id.into())]);
        resource.extend(settings.resource.iter().cloned());
        Self {
            mode,
            threshold: (settings.sampling_rate.unwrap_or(DEFAULT_RATE) * (1u64 << 63) as f64) as u64,
            exporters: destinations.into_iter().map(|to| Exporter::start(to, resource.clone())).collect(),
        }
    }

    pub fn mode(&self) -> TraceMode {
        self.mode
    }

    /// A parent's sampling decision wins. Unless the mode is `On` the span only carries a context:
    /// the parent's when passing through, and otherwise [`TraceContext::ZERO`].
    pub fn start(&self, parent: Option<TraceContext>) -> Span {
        let parent = parent.and_then(TraceContext::valid);
        let context = match self.mode {
            TraceMode::PassThrough => parent.unwrap_or(TraceContext::ZERO),
            TraceMode::Off => TraceContext::ZERO,
            TraceMode::On => TraceContext { span_id: fastrand::u64(1..), ..parent.unwrap_or_else(|| self.new_trace()) },
        };
        let recording = (context.is_sampled() && !self.exporters.is_empty()).then(|| Recording {
            exporters: self.exporters.clone(),
            parent_id: parent.map(|parent| parent.span_id),
            start: SystemTime::now(),
            clock: Instant::now(),
        });
        Span { context, recording }
    }

    fn new_trace(&self) -> TraceContext {
        let trace_id = fastrand::u128(1..);
        let sampled = trace_id as u64 >> 1 < self.threshold;
        TraceContext { trace_id, span_id: 0, flags: if sampled { TraceContext::SAMPLED } else { 0 } }
    }

    /// Sends the spans that have finished, and gives up after a second.
    pub async fn flush(&self) {
        if !self.exporters.is_empty() {
            let _ = tokio::time::timeout(FLUSH_LIMIT, join_all(self.exporters.iter().map(Exporter::flush))).await;
        }
    }
}

/// One that is dropped unfinished is not exported.
#[derive(Debug)]
pub struct Span {
    context: TraceContext,
    recording: Option<Recording>,
}

#[derive(Debug)]
struct Recording {
    exporters: Arc<[Exporter]>,
    parent_id: Option<u64>,
    start: SystemTime,
    clock: Instant,
}

impl Span {
    pub fn context(&self) -> TraceContext {
        self.context
    }

    /// Whether [`Self::finish`] has any use for a name and attributes.
    pub fn is_recorded(&self) -> bool {
        self.recording.is_some()
    }

    /// Never waits: when an exporter's queue is full, the span is dropped and counted.
    pub fn finish(
        self,
        mut name: String,
        kind: SpanKind,
        mut attributes: Vec<(String, String)>,
        mut error: Option<String>,
    ) {
        let Some(Recording { exporters, parent_id, start, clock }) = self.recording else { return };
        attributes.truncate(MOST_ATTRIBUTES);
        let texts = attributes.iter_mut().flat_map(|(key, value)| [key, value]).chain([&mut name]).chain(&mut error);
        for text in texts.filter(|text| text.len() > LONGEST_TEXT) {
            *text = text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
        }
        let span = Arc::new(Finished {
            context: self.context,
            parent_id,
            start: start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
            duration: clock.elapsed(),
            name,
            kind,
            attributes,
            error,
        });
        for exporter in exporters.iter() {
            exporter.offer(span.clone());
        }
    }
}

#[derive(Debug)]
struct Finished {
    context: TraceContext,
    parent_id: Option<u64>,
    /// Since the Unix epoch.
    start: Duration,
    duration: Duration,
    name: String,
    kind: SpanKind,
    attributes: Vec<(String, String)>,
    error: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tracer(sampling_rate: Option<f64>) -> Tracer {
        Tracer::new("app", &Tracing { sampling_rate, ..Tracing::default() })
    }

    #[test]
    fn the_mode_decides_which_context_travels() {
        let parent = TraceContext { trace_id: 7, span_id: 8, flags: 1 };
        assert_eq!(tracer(None).mode(), TraceMode::PassThrough);
        assert_eq!(tracer(None).start(Some(parent)).context(), parent);
        assert_eq!(tracer(Some(0.0)).mode(), TraceMode::Off);
        assert_eq!(tracer(Some(0.0)).start(Some(parent)).context(), TraceContext::ZERO);
        let span = tracer(Some(1e-12)).start(Some(parent));
        assert_eq!(TraceContext { span_id: 8, ..span.context() }, parent);
        assert!(span.context().span_id != 8 && !span.is_recorded());
        assert!(!tracer(Some(1.0)).start(Some(TraceContext { flags: 0, ..parent })).context().is_sampled());
    }

    #[test]
    fn roots_are_sampled_at_the_rate() {
        fastrand::seed(1);
        let sampled = |rate| (0..10_000).filter(|_| tracer(Some(rate)).start(None).context().is_sampled()).count();
        assert_eq!(sampled(1.0), 10_000);
        assert!((2300..2700).contains(&sampled(0.25)));
    }
}
