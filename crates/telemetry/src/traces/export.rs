//! A bounded queue and a task for each destination, so that a slow one holds up nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use pillion_config::Otlp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use super::collector::Collector;
use super::{Finished, Resource, otlp, zipkin};
use crate::logs::SPAN_SCOPE;

const QUEUE: usize = 4096;
const BATCH: usize = 512;
/// How long a span waits for others to travel with.
const LINGER: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(300);

pub enum Destination {
    Otlp(Otlp),
    /// The full URL.
    Zipkin(String),
    Log,
}

#[derive(Debug)]
enum Item {
    Span(Arc<Finished>),
    Flush(oneshot::Sender<()>),
}

#[derive(Debug)]
pub struct Exporter {
    queue: mpsc::Sender<Item>,
    /// Spans that were lost since the last warning.
    lost: Arc<AtomicU64>,
}

impl Exporter {
    pub fn start(destination: Destination, resource: Resource) -> Self {
        let (queue, items) = mpsc::channel(QUEUE);
        let lost = Arc::<AtomicU64>::default();
        tokio::spawn(Sender { destination, resource, collector: None, lost: lost.clone(), warned: None }.run(items));
        Self { queue, lost }
    }

    pub(super) fn offer(&self, span: Arc<Finished>) {
        if self.queue.try_send(Item::Span(span)).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.send(Item::Flush(done)).await.is_ok() {
            let _ = flushed.await;
        }
    }
}

struct Sender {
    destination: Destination,
    resource: Resource,
    /// Made for the first batch, as reading the system's root certificates takes a while.
    collector: Option<Collector>,
    lost: Arc<AtomicU64>,
    warned: Option<Instant>,
}

impl Sender {
    /// Ends when the queue is closed and empty.
    async fn run(mut self, mut queue: mpsc::Receiver<Item>) {
        let mut items = Vec::new();
        while queue.recv_many(&mut items, BATCH).await > 0 {
            let deadline = Instant::now() + LINGER;
            let mut looked_at = 0;
            while items.len() < BATCH && !items[looked_at..].iter().any(|item| matches!(item, Item::Flush(_))) {
                looked_at = items.len();
                if !matches!(timeout_at(deadline, queue.recv_many(&mut items, BATCH - looked_at)).await, Ok(1..)) {
                    break;
                }
            }
            let spans = items.iter().filter_map(|item| if let Item::Span(span) = item { Some(&**span) } else { None });
            self.export(&spans.collect::<Vec<_>>()).await;
            for item in items.drain(..) {
                if let Item::Flush(done) = item {
                    let _ = done.send(());
                }
            }
        }
    }

    /// A batch gets one try: newer spans are waiting, and are worth as much.
    async fn export(&mut self, spans: &[&Finished]) {
        if spans.is_empty() {
            return;
        }
        let failure = self.send(spans).await.err();
        if failure.is_some() {
            self.lost.fetch_add(spans.len() as u64, Ordering::Relaxed);
        }
        if self.lost.load(Ordering::Relaxed) > 0 && self.warned.is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY) {
            self.warned = Some(Instant::now());
            let setting = match self.destination {
                Destination::Otlp(_) => "tracing.otel",
                Destination::Zipkin(_) => "tracing.zipkin",
                Destination::Log => "tracing.stdout",
            };
            warn!(
                target: "pillion.tracing",
                "{} spans were not exported: {}. Messages are not affected; check {setting} and tracing.samplingRate in the Configuration",
                self.lost.swap(0, Ordering::Relaxed),
                failure.as_deref().unwrap_or("the collector was down or did not keep up"),
            );
        }
    }

    async fn send(&mut self, spans: &[&Finished]) -> Result<(), String> {
        let (collector, body) = match &self.destination {
            Destination::Otlp(settings) => {
                let collector = match self.collector.take() {
                    Some(collector) => collector,
                    None => Collector::otlp(settings).await?,
                };
                (collector, otlp::encode(&self.resource, spans))
            }
            Destination::Zipkin(url) => {
                let collector = match self.collector.take() {
                    Some(collector) => collector,
                    None => Collector::zipkin(url).await?,
                };
                (collector, zipkin::encode(&self.resource, spans))
            }
            Destination::Log => {
                for span in spans {
                    log(span);
                    tokio::task::consume_budget().await;
                }
                return Ok(());
            }
        };
        self.collector.insert(collector).post(body).await
    }
}

fn log(span: &Finished) {
    info!(
        target: SPAN_SCOPE,
        traceparent = %span.context,
        parent = span.parent_id.map(|id| format!("{id:016x}")),
        kind = ?span.kind,
        duration = span.duration.as_secs_f64() * 1000.0,
        attributes = span.attributes.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", "),
        error = span.error,
        "{}",
        span.name,
    );
}
