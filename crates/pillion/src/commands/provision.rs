//! `pillion provision`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use pillion_ops::Provisioned;
use serde_json::json;

use super::exit_code;
use super::files::TargetArgs;
use super::print::{self, Page};

#[derive(Args)]
#[command(after_help = "Examples:
  pillion provision -f dapr.yaml
  pillion provision --resources-path components --app-id worker --pubsub jobs --topic requested")]
pub struct ProvisionArgs {
    #[command(flatten)]
    targets: TargetArgs,
}

impl ProvisionArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let as_json = self.targets.json;
        let chosen = self.targets.choose()?;
        let mut reports = Vec::new();
        // One at a time, since subscriptions share topics.
        for target in &chosen.targets {
            reports.push(pillion_ops::provision(target).await);
        }
        if as_json {
            print::json(&json!({ "subscriptions": reports }))?
        } else {
            page(&reports).print()?
        }
        Ok(exit_code(chosen.is_complete && reports.iter().all(|report| report.error.is_none())))
    }
}

fn page(reports: &[Provisioned]) -> Page {
    let mut page = Page::default();
    for Provisioned { name, entities, skipped, error } in reports {
        match (error, skipped) {
            (Some(error), _) => print::remark(format_args!("error: cannot provision {name}: {error}")),
            (None, Some(why)) => page.line(format_args!("Skipped {name}: {why}")),
            (None, None) => page.line(format_args!("Provisioned {name}:")),
        }
        entities.iter().for_each(|entity| page.line(format_args!("  {entity}")));
    }
    page
}
