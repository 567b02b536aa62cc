//! The benchmark: this process publishes to a sidecar, is the app that it delivers to, and verifies every message.

mod app;
mod http1;
mod http2;
mod ledger;
mod payload;
mod process;
mod publisher;
mod report;
mod scenario;
mod server;
mod shapes;
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::value_parser;

use report::{Outcome, Report};
use scenario::{Broker, SCENARIOS, Scenario, Shape};
use server::Server;
use trial::{ExitedAtStart, Limits};

#[derive(clap::Args)]
pub struct Args {
    /// A binary to measure. Repeat it to compare; ratios are against the first
    #[arg(long = "sidecar", value_name = "NAME=PATH", required = true, value_parser = parse_sidecar)]
    sidecars: Vec<Sidecar>,
    /// Scenarios to run, separated by commas [default: all but soak]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|it| it.name)))]
    only: Vec<String>,
    /// The longest that one run publishes for
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// The most messages in one run; all of them for backlog, and ten times as many for soak
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1000..))]
    messages: u32,
    /// Runs of each sidecar in each scenario
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Print JSON, with every run, in place of the table
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct Sidecar {
    name: String,
    path: PathBuf,
}

fn parse_sidecar(text: &str) -> Result<Sidecar, String> {
    let (name, path) = text.split_once('=').ok_or("write it as NAME=PATH")?;
    let path = std::fs::canonicalize(path).map_err(|error| format!("{path}: {error}"))?;
    Ok(Sidecar { name: name.into(), path })
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark reads CPU time and memory from /proc, so it needs Linux");
    let mut report = Report::default();
    let is_chosen = |scenario: &&Scenario| match &args.only[..] {
        [] => scenario.shape != Shape::Soak,
        names => names.iter().any(|name| name == scenario.name),
    };
    for scenario in SCENARIOS.iter().filter(is_chosen) {
        let names = args.sidecars.iter().map(|sidecar| sidecar.name.clone());
        report.add(scenario.name, names.zip(compare(args, scenario)?));
    }
    println!("{}", if args.json { serde_json::to_string_pretty(&report)? } else { report.table() });
    ensure!(!report.has_failure(), "some runs failed, as told above");
    Ok(())
}

/// The sidecars take turns, so that a change in the machine's speed meets them all.
fn compare(args: &Args, scenario: &'static Scenario) -> Result<Vec<Outcome>> {
    let limits = Limits { time: Duration::from_secs(args.seconds), messages: args.messages as usize };
    let mut outcomes = vec![Outcome::Measured(Vec::new()); args.sidecars.len()];
    let (mut shared_server, mut trials) = (None, 0);
    for run in 1..=args.runs {
        for (sidecar, outcome) in args.sidecars.iter().zip(&mut outcomes) {
            let Outcome::Measured(runs) = outcome else { continue };
            eprint!("{}, {}, run {run}: ", scenario.name, sidecar.name);
            // Dropping a run's own runtime ends all of its tasks and connections.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            trials += 1;
            let figures = runtime.context("cannot start a runtime")?.block_on(async {
                let server = match shared_server.take() {
                    Some(server) => server,
                    None => Server::start(scenario.broker).await,
                };
                let (mut server, topic) =
                    server.prepare(&format!("{}-{trials}", scenario.topic), scenario.topics).await;
                let scenario = Box::leak(Box::new(Scenario { topic: topic.leak(), ..*scenario }));
                let figures = trial::run(&sidecar.path, scenario, &mut server, limits).await;
                shared_server = server.is_slow_to_start().then_some(server);
                figures
            });
            match figures {
                Ok(figures) => {
                    eprintln!("{} messages verified", figures.messages);
                    runs.push(figures);
                }
                Err(error) if scenario.broker == Broker::Embedded && error.is::<ExitedAtStart>() => {
                    eprintln!("does not start with this broker");
                    *outcome = Outcome::Unsupported;
                }
                Err(error) => {
                    eprintln!("{error:#}");
                    *outcome = Outcome::Failed(error.root_cause().to_string());
                }
            }
        }
    }
    Ok(outcomes)
}
