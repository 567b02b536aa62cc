//! `spec.metrics`.

use regex::Regex;

use super::layers::Layers;
use crate::expression::regex;
use crate::yaml::Field;

const DAPR_LATENCY_BUCKETS: [u32; 34] = [
    1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 30, 40, 50, 65, 80, 100, 130, 160, 200, 250, 300, 400, 500, 650, 800,
    1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000,
];

#[derive(Clone, Debug, PartialEq)]
pub struct MetricsSettings {
    pub enabled: bool,
    /// In milliseconds, rising; Dapr's defaults unless written.
    pub latency_buckets: Vec<f64>,
    pub record_error_codes: bool,
    /// `http.increasedCardinality`.
    pub http_paths: bool,
    /// `http.excludeVerbs`.
    pub exclude_verbs: bool,
    pub rules: LabelRules,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        Self::read(&Layers::default())
    }
}

impl MetricsSettings {
    pub(super) fn read(metrics: &Layers) -> Self {
        let keys = ["enabled", "latencyDistributionBuckets", "recordErrorCodes", "rules", "http", "workflow"];
        let metrics = metrics.clone().fields(&keys);
        let http = metrics.get("http").fields(&["increasedCardinality", "pathMatching", "excludeVerbs"]);
        let written = metrics.get("latencyDistributionBuckets").items();
        let mut buckets: Vec<u32> = written.filter_map(|bound| bound.number("whole milliseconds")).collect();
        if buckets.is_empty() {
            buckets = DAPR_LATENCY_BUCKETS.into();
        }
        buckets.sort_unstable();
        buckets.dedup();
        Self {
            enabled: metrics.get("enabled").flag(true),
            latency_buckets: buckets.into_iter().map(f64::from).collect(),
            record_error_codes: metrics.get("recordErrorCodes").flag(false),
            http_paths: http.get("increasedCardinality").flag(true),
            exclude_verbs: http.get("excludeVerbs").flag(false),
            rules: LabelRules {
                rewrites: metrics.get("rules").items().flat_map(read_rewrites).collect(),
                patterns: read_patterns(&http.get("pathMatching")),
            },
        }
    }
}

/// `rules` and `http.pathMatching`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelRules {
    rewrites: Vec<Rewrite>,
    /// The most specific first.
    patterns: Vec<String>,
}

#[derive(Clone, Debug)]
struct Rewrite {
    metric: String,
    label: String,
    regex: Regex,
    replacement: String,
}

impl PartialEq for Rewrite {
    fn eq(&self, other: &Self) -> bool {
        (&self.metric, &self.label, self.regex.as_str(), &self.replacement)
            == (&other.metric, &other.label, other.regex.as_str(), &other.replacement)
    }
}

impl LabelRules {
    /// The value that a label of a metric is given.
    pub fn rewrite(&self, metric: &str, label: &str, value: &str) -> String {
        let metric = without_prefix(metric);
        (self.rewrites.iter().filter(|rule| rule.metric == metric && rule.label == label))
            .fold(value.to_owned(), |value, rule| rule.regex.replace_all(&value, &rule.replacement).into_owned())
    }

    /// `None` unless `pathMatching` is written; then the matching pattern, or "" if there is none.
    pub fn match_path(&self, path: &str) -> Option<&str> {
        let found = self.patterns.iter().find(|pattern| fits(pattern, path));
        (!self.patterns.is_empty()).then(|| found.map_or("", String::as_str))
    }
}

fn without_prefix(metric: &str) -> &str {
    metric.strip_prefix("dapr_").unwrap_or(metric)
}

fn read_rewrites(rule: Field) -> Vec<Rewrite> {
    let rule = rule.fields(&["name", "labels"]);
    let metric = without_prefix(&rule.get("name").string()).replace('/', "_");
    let mut rewrites = Vec::new();
    for label in rule.get("labels").items().map(|label| label.fields(&["name", "regex"])) {
        rewrites.extend(label.get("regex").entries().filter_map(|entry| {
            Some(Rewrite {
                regex: entry.parse("a regular expression", regex)?,
                metric: metric.clone(),
                label: label.get("name").string(),
                replacement: entry.name.to_owned(),
            })
        }));
    }
    rewrites
}

fn read_patterns(written: &Layers) -> Vec<String> {
    let mut patterns = Vec::new();
    for pattern in written.items().filter_map(Field::text) {
        let pattern = format!("/{}", pattern.trim_start_matches('/'));
        if !pattern.starts_with("/v1.0/invoke/") {
            patterns.push(format!("/v1.0/invoke/{{app_id}}/method{pattern}"));
        }
        patterns.push(pattern);
    }
    let looseness = |segment: &str| if takes_the_rest(segment) { 2 } else { u8::from(is_wildcard(segment)) };
    patterns.sort_by_cached_key(|pattern| segments(pattern).map(looseness).collect::<Vec<_>>());
    patterns
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.trim_start_matches('/').split('/')
}

fn takes_the_rest(segment: &str) -> bool {
    segment.is_empty() || segment.ends_with("...}")
}

fn is_wildcard(segment: &str) -> bool {
    segment.starts_with('{') && segment != "{$}"
}

/// The patterns of Go's router: `{name}` is one segment, `{name...}` or a last `/` the rest, and `{$}` the end.
fn fits(pattern: &str, path: &str) -> bool {
    let mut path = segments(path);
    for wanted in segments(pattern) {
        match path.next() {
            Some(_) if takes_the_rest(wanted) => return true,
            Some("") if wanted == "{$}" => {}
            Some(segment) if segment == wanted || (is_wildcard(wanted) && !segment.is_empty()) => {}
            _ => return false,
        }
    }
    path.next().is_none()
}
