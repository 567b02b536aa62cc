//! Benchmarks and chores, run as `cargo xtask`.

mod bench;
mod operate;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure daprd-compatible sidecars side by side
    Bench(bench::Args),
    /// Time waking from zero, and the commands on a very large backlog
    Operate(operate::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(args) => bench::run(&args),
        Task::Operate(args) => operate::run(&args),
    }
}
