//! Prometheus series with the user's Configuration applied, and a bound on their number.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::RandomState;
use parking_lot::Mutex;
use pillion_config::MetricsSettings;
use prometheus::core::{MetricVec, MetricVecBuilder};
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};
pub use prometheus::{IntCounter as Counter, IntGauge as Gauge};

/// Series of one metric past this many are counted together, with every label set to "overflow".
const MOST_SERIES: usize = 5_000;
/// A label's value is cut to this many bytes.
const LONGEST_LABEL: usize = 512;

#[derive(Clone)]
pub struct Meter {
    registry: Registry,
    settings: Arc<MetricsSettings>,
    constant: HashMap<String, String>,
    namespace: String,
}

type Make<M, const N: usize> = Box<dyn Fn([&str; N]) -> M + Send + Sync>;

/// The series of one metric. Each appears when it is first used.
pub struct Family<M, const N: usize> {
    hasher: RandomState,
    series: Mutex<foldhash::HashMap<u64, M>>,
    make: Make<M, N>,
}

/// A count and a latency histogram with the same labels, as Dapr has for most things.
pub struct Timing(Counter, Histogram);

impl Meter {
    pub fn new(app_id: &str, namespace: &str, settings: MetricsSettings) -> Self {
        let constant = [("app_id".into(), app_id.into())].into();
        Self { registry: Registry::new(), settings: Arc::new(settings), constant, namespace: namespace.into() }
    }

    /// A meter whose metrics also have the label `namespace`.
    pub fn in_namespace(&self) -> Self {
        let mut meter = self.clone();
        meter.constant.insert("namespace".into(), self.namespace.clone());
        meter
    }

    pub fn settings(&self) -> &MetricsSettings {
        &self.settings
    }

    pub fn counters<const N: usize>(
        &self,
        name: &'static str,
        help: &str,
        labels: [&'static str; N],
    ) -> Family<Counter, N> {
        Family::new(self.register(name, labels, IntCounterVec::new(self.options(name, help), &labels)))
    }

    pub fn gauges<const N: usize>(
        &self,
        name: &'static str,
        help: &str,
        labels: [&'static str; N],
    ) -> Family<Gauge, N> {
        Family::new(self.register(name, labels, IntGaugeVec::new(self.options(name, help), &labels)))
    }

    pub fn timings<const N: usize>(
        &self,
        [count, latency]: [&'static str; 2],
        help: &str,
        labels: [&'static str; N],
    ) -> Family<Timing, N> {
        let options = HistogramOpts::from(self.options(latency, &format!("{help}: milliseconds taken")));
        let histograms = HistogramVec::new(options.buckets(self.settings.latency_buckets.clone()), &labels);
        let histogram = self.register(latency, labels, histograms);
        let counter = self.register(count, labels, IntCounterVec::new(self.options(count, help), &labels));
        Family::new(Box::new(move |values| Timing(counter(values), histogram(values))))
    }

    /// Everything, in Prometheus's text format.
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("gathered metrics are well formed")
    }

    fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).const_labels(self.constant.clone())
    }

    fn register<B: MetricVecBuilder + 'static, const N: usize>(
        &self,
        name: &'static str,
        labels: [&'static str; N],
        metric: prometheus::Result<MetricVec<B>>,
    ) -> Make<B::M, N> {
        let metric = metric.expect("our metric and label names are valid");
        self.registry.register(Box::new(metric.clone())).expect("each metric is registered once");
        let settings = self.settings.clone();
        Box::new(move |values| {
            let values: [String; N] = std::array::from_fn(|i| settings.rules.rewrite(name, labels[i], values[i]));
            metric.with_label_values(&values.each_ref().map(|value| &value[..value.floor_char_boundary(LONGEST_LABEL)]))
        })
    }
}

impl<M, const N: usize> Family<M, N> {
    fn new(make: Make<M, N>) -> Self {
        Self { hasher: RandomState::default(), series: Mutex::default(), make }
    }

    pub fn for_each(&self, update: impl Fn(&M)) {
        self.series.lock().values().for_each(update);
    }

    pub fn with<R>(&self, values: [&str; N], update: impl FnOnce(&M) -> R) -> R {
        let mut series = self.series.lock();
        let key = self.hasher.hash_one(values);
        match series.get(&key) {
            Some(metric) => update(metric),
            None if series.len() < MOST_SERIES => update(series.entry(key).or_insert((self.make)(values))),
            None => update(&(self.make)(["overflow"; N])),
        }
    }
}

impl<const N: usize> Family<Counter, N> {
    pub fn count(&self, values: [&str; N]) {
        self.with(values, Counter::inc);
    }
}

impl<const N: usize> Family<Timing, N> {
    pub fn record(&self, values: [&str; N], took: Duration) {
        self.with(values, |Timing(count, latency)| {
            count.inc();
            latency.observe(took.as_secs_f64() * 1000.0);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_bounded_and_nothing_goes_uncounted() {
        let meter = Meter::new("app", "", MetricsSettings::default());
        let family = meter.counters("things", "Things", ["topic"]);
        for topic in 0..MOST_SERIES + 7 {
            family.count([&topic.to_string()]);
        }
        let text = meter.render();
        assert_eq!(text.lines().filter(|line| line.starts_with("things")).count(), MOST_SERIES + 1);
        assert!(text.contains(r#"things{app_id="app",topic="overflow"} 7"#));
    }
}
