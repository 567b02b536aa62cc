//! `pillion status`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use futures_util::{StreamExt, stream};
use pillion_core::duration;
use pillion_ops::{Counts, Name, Status};
use serde_json::json;

use super::exit_code;
use super::files::TargetArgs;
use super::print::{self, Page};

/// Each subscription that is being counted has a connection of its own.
const AT_ONCE: usize = 16;

#[derive(Args)]
#[command(after_help = "Examples:
  pillion status -f dapr.yaml
  pillion status --resources-path components --app-id worker --topic requested --json")]
pub struct StatusArgs {
    #[command(flatten)]
    targets: TargetArgs,
}

impl StatusArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let as_json = self.targets.json;
        let chosen = self.targets.choose()?;
        let counted = stream::iter(chosen.targets).map(async |target| pillion_ops::status(&target).await);
        let reports: Vec<_> = counted.buffered(AT_ONCE).collect().await;
        if as_json {
            print::json(&json!({ "subscriptions": reports }))?
        } else {
            page(&reports).print()?
        }
        Ok(exit_code(chosen.is_complete && reports.iter().all(|report| report.error.is_none())))
    }
}

fn page(reports: &[Status]) -> Page {
    let mut page = Page::default();
    page.table(["APP", "PUBSUB", "TOPIC", "WAITING", "RUNNING", "OLDEST", "DEAD"], reports.iter().map(row));
    for Status { name, skipped, error, warnings, promises, .. } in reports {
        if let Some(error) = error {
            print::remark(format_args!("error: cannot count {name}: {error}"));
        } else if let Some(why) = skipped {
            page.line(format_args!("note: {name} is not counted: {why}"));
        } else {
            warnings.iter().for_each(|warning| page.line(format_args!("warning: {name}: {warning}")));
            for verdict in promises.iter().filter(|verdict| !verdict.holds) {
                page.line(format_args!("note: {name} is not {:?}: {}", verdict.promise, verdict.instead.join("; ")));
            }
        }
    }
    page
}

fn row(status: &Status) -> [String; 7] {
    let Name { app_id, pubsub, topic } = status.name.clone();
    let [waiting, running, oldest, dead] = match (&status.counts, &status.dead_letter_topic) {
        (None, _) => ["?"; 4].map(String::from),
        (Some(Counts { waiting, running, parked, on_dead_letter_topic, oldest_seconds }), dead_letter_topic) => [
            waiting.to_string(),
            running.map_or_else(|| "?".into(), |running| running.to_string()),
            oldest_seconds.map_or_else(|| "-".into(), |age| duration::format(Duration::from_secs(age))),
            match on_dead_letter_topic.zip(dead_letter_topic.as_ref()) {
                Some((count, topic)) => format!("{parked} parked, {count} on {topic:?}"),
                None => parked.to_string(),
            },
        ],
    };
    [if app_id.is_empty() { "-".into() } else { app_id }, pubsub, topic, waiting, running, oldest, dead]
}
