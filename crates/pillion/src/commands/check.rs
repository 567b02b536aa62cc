//! `pillion check`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use pillion_config::Workloads;
use pillion_ops::{Checked, Depth, Outlook};
use pillion_scale::{Apps, check_workloads};

use super::files::FileArgs;
use super::print::{self, Page, counted};
use super::{Peer, exit_code};
use crate::drivers;

#[derive(Args)]
#[command(after_help = "Exits with 1 if there is an error.

Examples:
  pillion check -f dapr.yaml
  pillion check --resources-path components --app-id worker --live
  pillion check --resources-path components scaledobject.yaml deployment.yaml")]
pub struct CheckArgs {
    /// Also check these scale rules: KEDA's or Container Apps' YAML, ARM JSON, or folders of them
    #[arg(value_name = "DEPLOYMENT")]
    deployments: Vec<PathBuf>,
    /// Also ask the brokers
    #[arg(long)]
    live: bool,
    /// Also list what a move back to daprd would change or strand
    #[arg(long = "for", value_name = "SIDECAR")]
    peer: Option<Peer>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    files: FileArgs,
}

impl CheckArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let depth = Depth { live: self.live, for_daprd: self.peer.is_some() };
        let checked = match self.files.inputs()? {
            (Some(inputs), mut found) => {
                let apps = Apps::new(&inputs, drivers::loader);
                let folders = Vec::from_iter(apps.all_sources().flat_map(|sources| sources.resource_paths.clone()));
                found.extend(check_workloads(Workloads::read(&self.deployments, &folders), &apps, self.files.app_id()));
                pillion_ops::check(&self.files.project(inputs)?, found, depth).await
            }
            (None, in_run_file) => Checked::of_failure(in_run_file),
        };
        if self.json {
            print::json(&checked)?
        } else {
            page(&checked).print()?
        }
        Ok(exit_code(checked.ok))
    }
}

fn page(checked: &Checked) -> Page {
    let mut page = Page::default();
    checked.findings.iter().for_each(|finding| page.paragraph(finding));
    let count = |label| {
        let count = checked.findings.iter().filter(|finding| finding.diagnostic.severity.label() == label).count();
        (count > 0).then(|| counted(count, label))
    };
    let counts: Vec<_> = ["error", "warning", "notice"].into_iter().filter_map(count).collect();
    page.line(if counts.is_empty() { "No problems found.".to_owned() } else { counts.join(", ") + "." });
    for outlook in &checked.subscriptions {
        page.line("");
        page.line(format_args!("Promises for {}:", subject(outlook)));
        for verdict in &outlook.promises {
            match verdict.holds {
                true => page.line(format_args!("  yes  {}", verdict.promise)),
                false => page.line(format_args!("  NO   {}: {}", verdict.promise, verdict.instead.join("; "))),
            }
        }
    }
    page
}

fn subject(Outlook { app_ids, pubsub, type_name, topic, .. }: &Outlook) -> String {
    let topic = topic.as_ref().map_or_else(|| "any subscription".to_owned(), |topic| format!("topic {topic:?}"));
    let apps = match app_ids.len() {
        0 => String::new(),
        1 => format!(", app {}", app_ids[0]),
        _ => format!(", apps {}", app_ids.join(", ")),
    };
    format!("{topic} on {pubsub:?} ({type_name}){apps}")
}
