//! How long an operator waits: for a worker to wake from zero, and for commands on a very large backlog.

mod large;
mod wake;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use pillion_testkit::{TestBroker, jetstream, kafka, rabbitmq};
use tempfile::TempDir;

#[derive(clap::Args)]
pub struct Args {
    /// The binary to measure, built with all features
    pillion: PathBuf,
    /// Times to take each measurement
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

/// A folder that holds one broker's component.
struct Site<'a> {
    pillion: &'a Path,
    folder: TempDir,
    _broker: TestBroker,
    topic: String,
    runs: u32,
}

pub fn run(args: &Args) -> Result<()> {
    let pillion = args.pillion.canonicalize().with_context(|| format!("cannot find {:?}", args.pillion))?;
    let site = async |broker| Site::new(&pillion, broker, args.runs).await;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        println!("| Broker | Wait | Median ms | Longest ms |\n|---|---|---:|---:|");
        wake::measure("Embedded", &site(TestBroker::sqlite()).await?).await?;
        wake::measure("Redis", &site(TestBroker::redis().await).await?).await?;
        wake::measure("RabbitMQ", &site(rabbitmq::broker().await).await?).await?;
        wake::measure("Kafka", &site(kafka::broker().await).await?).await?;
        wake::measure("JetStream", &site(jetstream::broker().await).await?).await?;
        large::measure("Embedded", &site(TestBroker::sqlite()).await?).await?;
        large::measure("Redis", &site(TestBroker::redis().await).await?).await
    })
}

impl<'a> Site<'a> {
    async fn new(pillion: &'a Path, broker: TestBroker, runs: u32) -> Result<Self> {
        let (folder, topic) = (TempDir::new()?, broker.create_topic("jobs", 1).await);
        std::fs::create_dir(folder.path().join("res"))?;
        std::fs::write(folder.path().join("res/pubsub.yaml"), broker.component(pillion_testkit::PUBSUB))?;
        Ok(Self { pillion, folder, _broker: broker, topic, runs })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(self.pillion);
        command.args(words.split_whitespace()).current_dir(&self.folder);
        command
    }
}

fn print_row(broker: &str, what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!("| {broker} | {what} | {} | {} |", times[times.len() / 2].as_millis(), times[times.len() - 1].as_millis());
}
