//! `pillion dead list` and `pillion dead replay`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Subcommand;
use pillion_ops::{Letter, Replayed, Shelf, Target};
use serde::Serialize;

use super::exit_code;
use super::files::TargetArgs;
use super::print::{self, Page, counted, shortened};
use crate::run::signals::Shutdown;

/// How much of a response or a payload the text form shows.
const SHOWN: usize = 200;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum DeadCommand {
    /// Show dead letters, with why each failed. It takes none of them
    #[command(after_help = "Examples:
  pillion dead list -f dapr.yaml
  pillion dead list --resources-path components --app-id worker --topic requested --json")]
    List {
        /// The most letters to show for each subscription; 0 means all
        #[arg(long, value_name = "N", default_value_t = 1000)]
        limit: usize,
        #[command(flatten)]
        targets: TargetArgs,
    },
    /// Send one subscription's dead letters back to it, and to no other
    #[command(after_help = "Example:
  pillion dead replay --all -f dapr.yaml --app-id worker --topic requested")]
    Replay {
        /// Every dead letter that the subscription has now
        #[arg(long, required = true)]
        all: bool,
        #[command(flatten)]
        target: TargetArgs,
    },
}

impl DeadCommand {
    pub async fn execute(self) -> Result<ExitCode> {
        match self {
            Self::List { limit, targets } => list(targets, if limit == 0 { usize::MAX } else { limit }).await,
            Self::Replay { target, .. } => replay(target).await,
        }
    }
}

#[derive(Default, Serialize)]
struct Listing {
    letters: Vec<Letter>,
    more: bool,
    errors: Vec<String>,
}

async fn list(args: TargetArgs, limit: usize) -> Result<ExitCode> {
    let as_json = args.json;
    let chosen = args.choose()?;
    let (mut listing, mut page) = (Listing::default(), Page::default());
    for target in &chosen.targets {
        let name = &target.name;
        if let Some(why) = target.why_out_of_reach().filter(|_| chosen.targets.len() > 1) {
            print::remark(format_args!("note: {name} is skipped: {why}"));
            continue;
        }
        let found = match pillion_ops::list_dead(target, limit).await {
            Ok(found) => found,
            Err(error) => {
                listing.errors.push(format!("cannot list the dead letters of {name}: {error}"));
                continue;
            }
        };
        let extent = if found.has_more { "The first " } else { "" };
        page.line(format_args!("{extent}{} of {name}", counted(found.letters.len(), "dead letter")));
        found.letters.iter().for_each(|letter| describe(letter, target, &mut page));
        if found.has_more {
            print::remark(format_args!("note: {name} has more dead letters; --limit 0 lists them all"));
        }
        remark_on_topic(target, found.letters.is_empty(), found.others);
        listing.more |= found.has_more;
        listing.letters.extend(found.letters);
    }
    if as_json {
        print::json(&listing)?
    } else {
        page.print()?
    }
    listing.errors.iter().for_each(|error| print::remark(format_args!("error: {error}")));
    Ok(exit_code(chosen.is_complete && listing.errors.is_empty()))
}

fn describe(letter: &Letter, target: &Target, page: &mut Page) {
    let shelf = match (letter.shelf, target.dead_letter_topic()) {
        (Shelf::DeadLetterTopic, Some(topic)) => format!("on topic {topic:?}"),
        _ => "parked".to_owned(),
    };
    page.line("");
    match (&letter.time, &letter.reason, letter.attempts) {
        (Some(time), Some(reason), Some(attempts)) => {
            page.line(format_args!(
                "  {}  {time}  {reason} after {}, {shelf}",
                letter.id,
                counted(attempts, "attempt")
            ));
        }
        _ => page.line(format_args!("  {}  {shelf} by the broker or a daprd, with no reason", letter.id)),
    }
    let response = letter.response.as_deref().filter(|response| !response.is_empty());
    let details =
        [("event", letter.event_id.as_deref()), ("response", response), ("data", Some(letter.payload.as_str()))];
    for (label, text) in details.into_iter().filter_map(|(label, text)| Some((label, text?))) {
        page.line(format_args!("    {label:9} {}", shortened(text, SHOWN)));
    }
}

/// Says where letters may be that the command did not count as the subscription's.
fn remark_on_topic(target: &Target, found_none: bool, others: u64) {
    match target.dead_letter_topic() {
        Some(topic) if others > 0 => {
            let others = counted(others, "message");
            print::remark(format_args!(
                "note: topic {topic:?} also holds {others} from other subscriptions or a daprd"
            ));
        }
        None if found_none && !target.is_in_files => print::remark(
            "note: the subscription is not in the files; if its app gives it a dead-letter topic, add --dead-letter-topic",
        ),
        _ => {}
    }
}

async fn replay(args: TargetArgs) -> Result<ExitCode> {
    let as_json = args.json;
    let target = args.choose_one()?;
    let shutdown = Shutdown::on_signals().context("cannot listen for signals")?;
    let mut last_shown = Instant::now();
    let show_progress = |Replayed { replayed, found, .. }: &Replayed| {
        if last_shown.elapsed() >= PROGRESS_EVERY {
            print::remark(format_args!("replayed {replayed} of {found}"));
            last_shown = Instant::now();
        }
    };
    let replaying = pillion_ops::replay_all(&target, &shutdown.requested, show_progress);
    let report = shutdown.hurried.run_until_cancelled(replaying).await;
    let report = report.context("stopped at once; nothing is lost, but a second replay may repeat a few letters")?;

    if as_json {
        print::json(&report)?;
    } else {
        let mut page = Page::default();
        page.line(format_args!(
            "Replayed {} of {} to {}",
            report.replayed,
            counted(report.found, "dead letter"),
            report.name
        ));
        page.print()?;
    }
    match &report.error {
        Some(error) => print::remark(format_args!("error: the replay is not complete, and nothing is lost: {error}")),
        None => remark_on_topic(&target, report.found == 0, report.others),
    }
    Ok(exit_code(report.error.is_none()))
}
