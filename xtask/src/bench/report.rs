//! Medians and ratios, as a Markdown table or JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

/// In the order of the table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    MessagesPerSecond,
    SidecarCpuUs,
    P50Ms,
    P99Ms,
    IdleCpuPercent,
    PeakMemoryMb,
    FirstTenthMb,
    LastTenthMb,
    FirstDeliveryMs,
    SpansPerMessage,
    LoadCpuUs,
    BrokerCpuUs,
}

impl Measure {
    fn heading(self) -> &'static str {
        match self {
            Self::MessagesPerSecond => "Messages/s",
            Self::SidecarCpuUs => "CPU µs",
            Self::P50Ms => "p50 ms",
            Self::P99Ms => "p99 ms",
            Self::IdleCpuPercent => "Idle CPU %",
            Self::PeakMemoryMb => "Peak MB",
            Self::FirstTenthMb => "First tenth MB",
            Self::LastTenthMb => "Last tenth MB",
            Self::FirstDeliveryMs => "First delivery ms",
            Self::SpansPerMessage => "Spans",
            Self::LoadCpuUs => "Load CPU µs",
            Self::BrokerCpuUs => "Broker CPU µs",
        }
    }

    /// How many times better `value` is than `baseline`. `None` for figures that only give context.
    fn ratio(self, value: f64, baseline: f64) -> Option<f64> {
        match self {
            Self::MessagesPerSecond => Some(value / baseline),
            Self::SpansPerMessage | Self::LoadCpuUs | Self::BrokerCpuUs => None,
            _ => Some(baseline / value),
        }
        .filter(|ratio| ratio.is_finite())
    }
}

type Values = BTreeMap<Measure, f64>;

/// One run.
#[derive(Clone, Default, Serialize)]
pub struct Figures {
    pub messages: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resident_mb_by_tenth: Vec<f64>,
    #[serde(flatten)]
    values: Values,
}

impl Figures {
    pub fn new(messages: usize) -> Self {
        Self { messages, ..Self::default() }
    }

    pub fn set(&mut self, measure: Measure, value: f64) {
        self.values.insert(measure, value);
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Measured(Vec<Figures>),
    Unsupported,
    Failed(String),
}

impl Outcome {
    fn medians(&self) -> Values {
        let Self::Measured(runs) = self else { return Values::new() };
        let mut samples = BTreeMap::<Measure, Vec<f64>>::new();
        for (measure, value) in runs.iter().flat_map(|run| &run.values) {
            samples.entry(*measure).or_default().push(*value);
        }
        let median = |mut values: Vec<f64>| {
            values.sort_by(f64::total_cmp);
            values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
        };
        samples.into_iter().map(|(measure, values)| (measure, median(values))).collect()
    }
}

#[derive(Serialize)]
struct Row {
    scenario: &'static str,
    sidecar: String,
    medians: Values,
    /// Against the scenario's first sidecar; above 1 is better.
    ratios: Values,
    outcome: Outcome,
}

#[derive(Default, Serialize)]
pub struct Report(Vec<Row>);

impl Report {
    pub fn add(&mut self, scenario: &'static str, outcomes: impl Iterator<Item = (String, Outcome)>) {
        let mut baseline: Option<Values> = None;
        for (sidecar, outcome) in outcomes {
            let medians = outcome.medians();
            let ratio = |(&measure, &value): (&Measure, &f64)| {
                Some((measure, measure.ratio(value, *baseline.as_ref()?.get(&measure)?)?))
            };
            let ratios = medians.iter().filter_map(ratio).collect();
            baseline.get_or_insert_with(|| medians.clone());
            self.0.push(Row { scenario, sidecar, medians, ratios, outcome });
        }
    }

    pub fn has_failure(&self) -> bool {
        self.0.iter().any(|row| matches!(row.outcome, Outcome::Failed(_)))
    }

    pub fn table(&self) -> String {
        let columns: BTreeSet<Measure> = self.0.iter().flat_map(|row| row.medians.keys().copied()).collect();
        let line = |scenario: &str, sidecar: &str, cell: &dyn Fn(Measure) -> String| {
            let cells: String = columns.iter().map(|measure| format!(" {} |", cell(*measure))).collect();
            format!("| {scenario} | {sidecar} |{cells}")
        };
        let mut lines = vec![line("Scenario", "Sidecar", &|measure| measure.heading().into())];
        lines.push(line("---", "---", &|_| "---:".into()));
        for row in &self.0 {
            let remark = match row.outcome {
                Outcome::Measured(_) => "",
                Outcome::Unsupported => " (does not start)",
                Outcome::Failed(_) => " (failed)",
            };
            let cell = |measure| match (row.medians.get(&measure), row.ratios.get(&measure)) {
                (Some(value), Some(ratio)) => format!("{} ({ratio:.1}x)", rounded(*value)),
                (Some(value), None) => rounded(*value),
                _ => String::new(),
            };
            lines.push(line(row.scenario, &format!("{}{remark}", row.sidecar), &cell));
        }
        lines.join("\n")
    }
}

fn rounded(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(runs: &[(f64, f64)]) -> Outcome {
        let figures = |&(rate, cpu): &(f64, f64)| Figures {
            values: [(Measure::MessagesPerSecond, rate), (Measure::SidecarCpuUs, cpu)].into(),
            ..Figures::new(1)
        };
        Outcome::Measured(runs.iter().map(figures).collect())
    }

    #[test]
    fn ratios_are_of_medians_and_above_one_is_better() {
        let mut report = Report::default();
        let outcomes = [
            ("old", measured(&[(900.0, 90.0), (100.0, 200.0), (200.0, 100.0)])),
            ("new", measured(&[(700.0, 10.0), (900.0, 30.0)])),
            ("bad", Outcome::Failed("lost".into())),
        ];
        report.add("http", outcomes.into_iter().map(|(name, outcome)| (name.into(), outcome)));
        let rows =
            "| http | old | 200 | 100 |\n| http | new | 800 (4.0x) | 20.0 (5.0x) |\n| http | bad (failed) |  |  |";
        assert!(report.table().ends_with(rows), "{}", report.table());
        assert!(report.has_failure());
    }
}
