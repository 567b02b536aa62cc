//! `pillion status`.

use std::io::{IsTerminal, stdout};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use pillion_activity::{RunningCall, Scope};
use pillion_core::duration;
use pillion_ops::{AppStatus, Counts, Name, Observer, Overview, SeenProblem, Status};
use tokio::time::sleep;

use super::exit_code;
use super::print::{self, Page, shortened};
use super::targets::{TargetArgs, refusal, report_errors, tracked};

const CALLS_SHOWN: usize = 20;

#[derive(Args)]
#[command(after_help = "Running calls, retries and the sidecars' problems are shown for sidecars that can be asked:
those under `pillion run`, or those named by --sidecar.

Examples:
  pillion status -f dapr.yaml --watch
  pillion status --resources-path components --app-id worker --topic requested --json
  pillion status --sidecar http://127.0.0.1:3500")]
pub struct StatusArgs {
    /// Keep it up to date, until Ctrl-C. With --json, one line for each look
    #[arg(short = 'w', long)]
    watch: bool,
    #[command(flatten)]
    targets: TargetArgs,
}

impl StatusArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let Self { watch, targets: args } = self;
        let (fleet, selection) = (args.fleet(), args.selection());
        let has_files = args.files.names_files() || fleet.named.is_empty();
        let files = has_files.then(|| tracked(&args.files)).transpose()?;
        let app_id = args.files.app_id().map(String::from);
        let scope = Scope { app_id, pubsub: selection.pubsub.clone(), topic: selection.topic.clone() };
        let (mut observer, mut is_sound, mut with_backlog) = (Observer::default(), None, true);
        loop {
            let survey = fleet.survey(with_backlog).await;
            let mut targets = Vec::new();
            if let Some(files) = &files {
                let project = files.project(&survey.known()).await;
                is_sound.get_or_insert_with(|| report_errors(&project) || selection.topic.is_some());
                targets = match project.select(&selection) {
                    Ok(targets) => targets,
                    // Why there is no subscription may be just what a sidecar has to tell.
                    Err(_) if !survey.is_empty() || !survey.errors.is_empty() => project.known(&selection).0,
                    Err(error) => return Err(refusal(error)),
                };
            }
            let overview = observer.look(&targets, &survey, &scope).await;
            if !watch {
                report(&overview, args.json)?;
                for target in targets.iter().filter(|target| !target.is_known && !args.json) {
                    let name = &target.name;
                    print::remark(format_args!("note: no file or sidecar says that there is a subscription to {name}"));
                }
                let is_whole = overview.errors.is_empty() && overview.subscriptions.iter().all(|it| it.error.is_none());
                return Ok(exit_code(is_sound != Some(false) && is_whole));
            }
            let screen = if args.json { Page::json_line(&overview)? } else { screen(&overview) };
            if !screen.offer()? {
                return Ok(ExitCode::SUCCESS);
            }
            with_backlog = Observer::needs_backlogs(&targets, &overview);
            sleep(Observer::period(&targets)).await;
        }
    }
}

fn report(overview: &Overview, as_json: bool) -> Result<()> {
    if as_json {
        return print::json(overview);
    }
    page(overview, Page::default()).print()?;
    failures(overview).for_each(print::remark);
    Ok(())
}

fn screen(overview: &Overview) -> Page {
    let mut screen = page(overview, if stdout().is_terminal() { Page::on_a_clear_screen() } else { Page::default() });
    failures(overview).for_each(|failure| screen.line(failure));
    screen.line("");
    screen
}

fn failures(overview: &Overview) -> impl Iterator<Item = String> {
    let uncounted = overview
        .subscriptions
        .iter()
        .filter_map(|it| Some(format!("cannot count {}: {}", it.name, it.error.as_ref()?)));
    uncounted.chain(overview.errors.clone()).map(|cause| format!("error: {cause}"))
}

fn page(overview: &Overview, mut page: Page) -> Page {
    let reports = &overview.subscriptions;
    let mut head = vec!["APP", "PUBSUB", "TOPIC", "WAITING", "RUNNING", "OLDEST", "DEAD"];
    if reports.iter().any(|report| report.in_replicas.is_some()) {
        head.extend(["RETRYING", "REPLICAS"]);
    }
    if reports.iter().any(|report| report.in_replicas.as_ref().is_some_and(|it| it.per_second.is_some())) {
        head.push("DONE/S");
    }
    page.table(&head, reports.iter().map(row));
    calls(reports, &mut page);
    for SeenProblem { problem, app_ids } in &overview.problems {
        page.line(format_args!("{}: {}: {}", problem.severity, app_ids.join(", "), problem.cause));
    }
    for AppStatus { app_id, sidecars, draining, .. } in overview.apps.iter().filter(|app| app.draining > 0) {
        let of = sidecars.len();
        page.line(format_args!("note: {app_id}: sidecars that drain, and take no message again: {draining} of {of}"));
    }
    for Status { name, skipped, warnings, promises, .. } in reports.iter().filter(|report| report.error.is_none()) {
        if let Some(why) = skipped {
            page.line(format_args!("note: {name} is not counted: {why}"));
            continue;
        }
        warnings.iter().for_each(|warning| page.line(format_args!("warning: {name}: {warning}")));
        for verdict in promises.iter().filter(|verdict| !verdict.holds) {
            page.line(format_args!("note: {name} is not {:?}: {}", verdict.promise, verdict.instead.join("; ")));
        }
    }
    page
}

fn row(status: &Status) -> Vec<String> {
    let Name { app_id, pubsub, topic } = status.name.clone();
    let mut row = vec![if app_id.is_empty() { "-".into() } else { app_id }, pubsub, topic];
    row.extend(match (&status.counts, &status.dead_letter_topic) {
        (None, _) => ["?"; 4].map(String::from),
        (Some(Counts { waiting, running, parked, on_dead_letter_topic, oldest_seconds }), dead_letter_topic) => [
            waiting.to_string(),
            running.map_or_else(|| "?".into(), |running| running.to_string()),
            oldest_seconds.map_or_else(|| "-".into(), age),
            match on_dead_letter_topic.zip(dead_letter_topic.as_ref()) {
                Some((count, topic)) => format!("{parked} parked, {count} on {topic:?}"),
                None => parked.to_string(),
            },
        ],
    });
    row.extend(status.in_replicas.as_ref().map_or(["?"; 3].map(String::from), |it| {
        let replicas = format!("{}{}", it.replicas, if it.paused { ", paused" } else { "" });
        [it.retrying.to_string(), replicas, format!("{:.1}", it.per_second.unwrap_or(0.0))]
    }));
    row
}

fn calls(reports: &[Status], page: &mut Page) {
    let in_replicas = reports.iter().filter_map(|report| Some((&report.name, report.in_replicas.as_ref()?)));
    let total: u64 = in_replicas.clone().map(|(_, it)| it.running_calls).sum();
    let mut calls: Vec<_> = in_replicas.flat_map(|(name, it)| it.calls.iter().map(move |call| (name, call))).collect();
    if calls.is_empty() {
        return;
    }
    calls.sort_by(|(_, a), (_, b)| b.age_seconds.total_cmp(&a.age_seconds));
    let row = |(name, call): (&Name, &RunningCall)| {
        let age = format!("{}{}", age(call.age_seconds as u64), if call.overdue { ", overdue" } else { "" });
        vec![
            call.id.clone(),
            name.app_id.clone(),
            name.topic.clone(),
            age,
            call.attempt.to_string(),
            shortened(&call.excerpt, 60),
        ]
    };
    page.line("");
    page.table(&["CALL", "APP", "TOPIC", "AGE", "ATTEMPT", "DATA"], calls.into_iter().take(CALLS_SHOWN).map(row));
    if let Some(more @ 1..) = total.checked_sub(CALLS_SHOWN as u64) {
        page.line(format_args!("and {more} younger calls"));
    }
    page.line("");
}

fn age(seconds: u64) -> String {
    duration::format(Duration::from_secs(seconds))
}
