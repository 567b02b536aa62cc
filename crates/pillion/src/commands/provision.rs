//! `pillion provision`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use pillion_ops::{Existing, Provisioned};
use serde_json::json;

use super::print::{self, Page};
use super::targets::TargetArgs;
use super::{Peer, exit_code};

#[derive(Args)]
#[command(after_help = "Examples:
  pillion provision -f dapr.yaml
  pillion provision --resources-path components --app-id worker --pubsub jobs --topic requested")]
pub struct ProvisionArgs {
    /// Make anew, with its messages, a queue that differs from the files. Stop its consumers first, but those of
    /// an auto-delete queue only when this says so
    #[arg(long)]
    recreate: bool,
    /// Make it what daprd will declare
    #[arg(long = "for", value_name = "SIDECAR", requires = "recreate")]
    peer: Option<Peer>,
    #[command(flatten)]
    targets: TargetArgs,
}

impl ProvisionArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let existing = match (self.recreate, self.peer) {
            (false, _) => Existing::Keep,
            (true, None) => Existing::Recreate,
            (true, Some(Peer::Daprd)) => Existing::RecreateForDaprd,
        };
        let as_json = self.targets.json;
        let chosen = self.targets.choose().await?;
        let mut reports = Vec::new();
        // One at a time, since subscriptions share topics.
        for target in &chosen.targets {
            reports.push(pillion_ops::provision(target, existing).await);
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
    for Provisioned { name, entities, changes, warnings, skipped, error } in reports {
        match (error, skipped) {
            (Some(error), _) => print::remark(format_args!("error: cannot provision {name}: {error}")),
            (None, Some(why)) => page.line(format_args!("Skipped {name}: {why}")),
            (None, None) => {}
        }
        if !entities.is_empty() {
            page.line(format_args!("{} {name}:", if error.is_some() { "Partly provisioned" } else { "Provisioned" }));
        }
        entities.iter().chain(changes).for_each(|line| page.line(format_args!("  {line}")));
        warnings.iter().for_each(|warning| page.line(format_args!("  warning: {warning}")));
    }
    page
}
