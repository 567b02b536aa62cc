//! `pillion dead`: its flags. `read` lists and shows letters, and `remove` replays and purges them.

mod read;
mod remove;

use std::process::ExitCode;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args, Subcommand};
use jiff::Timestamp;
use pillion_core::{DeadReason, duration};
use pillion_ops::{Fate, Filter, Target};

use super::print::{self, counted};
use super::targets::TargetArgs;

#[derive(Subcommand)]
pub enum DeadCommand {
    /// List dead letters, with why each failed. It takes none of them
    #[command(after_help = "Examples:
  pillion dead list -f dapr.yaml
  pillion dead list -f dapr.yaml --since 1h --contains 'HTTP 503'
  pillion dead list --resources-path components --app-id worker --topic requested --json")]
    List {
        /// The most letters to show for each subscription; 0 means all
        #[arg(long, value_name = "N", default_value_t = 1000)]
        limit: usize,
        #[command(flatten)]
        filter: FilterArgs,
        #[command(flatten)]
        targets: TargetArgs,
    },
    /// Show one dead letter in full
    #[command(after_help = "Example:
  pillion dead show 9b1f04c7e2aa -f dapr.yaml")]
    Show {
        /// The letter's id, or its event's
        id: String,
        #[command(flatten)]
        targets: TargetArgs,
    },
    /// Send dead letters back to the subscription that failed them, and to no other
    #[command(after_help = "Examples:
  pillion dead replay 9b1f04c7e2aa -f dapr.yaml
  pillion dead replay --reason failed --since 2h -f dapr.yaml --topic requested
  pillion dead replay --all -f dapr.yaml --app-id worker --topic requested")]
    Replay(RemoveArgs),
    /// Delete dead letters for good. It asks first
    #[command(after_help = "Examples:
  pillion dead purge 9b1f04c7e2aa -f dapr.yaml
  pillion dead purge --before 720h --yes -f dapr.yaml --topic requested")]
    Purge {
        /// Do not ask
        #[arg(short = 'y', long)]
        yes: bool,
        #[command(flatten)]
        letters: RemoveArgs,
    },
}

const FILTERS: [&str; 5] = ["ids", "reason", "since", "before", "contains"];

#[derive(Args)]
#[command(group(ArgGroup::new("letters").args(FILTERS).arg("all").required(true).multiple(true)))]
pub struct RemoveArgs {
    /// Letters of one subscription, each by its id or its event's
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Every dead letter that the subscription has now
    #[arg(long, conflicts_with_all = FILTERS)]
    all: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    targets: TargetArgs,
}

#[derive(Args)]
pub struct FilterArgs {
    /// Only letters that died for this reason
    #[arg(long, value_parser = PossibleValuesParser::new(DeadReason::ALL.map(DeadReason::as_str)), help_heading = "Letters")]
    reason: Option<String>,
    /// Only those that died since this time, or in this long: 2027-01-04T09:00:00Z or 90m
    #[arg(long, value_name = "TIME", value_parser = moment, help_heading = "Letters")]
    since: Option<Timestamp>,
    /// Only those that died before this time, or longer ago than this
    #[arg(long, value_name = "TIME", value_parser = moment, help_heading = "Letters")]
    before: Option<Timestamp>,
    /// Only those with this text in their payload or in the app's last response
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Letters")]
    contains: Option<String>,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(duration::parse(text)?).ok();
    text.parse().ok().or_else(ago).ok_or("write a time such as 2027-01-04T09:00:00Z, or a duration such as 90m or 48h")
}

impl FilterArgs {
    fn with_ids(self, ids: Vec<String>) -> Filter {
        let Self { reason, since, before, contains } = self;
        Filter { ids, reason, since, before, contains }
    }
}

impl DeadCommand {
    pub async fn execute(self) -> Result<ExitCode> {
        let remove = async |RemoveArgs { ids, filter, targets, .. }, fate, asks| {
            remove::remove(&targets, &filter.with_ids(ids), fate, asks).await
        };
        match self {
            Self::List { limit, filter, targets } => {
                read::list(&targets, &filter.with_ids(Vec::new()), if limit == 0 { usize::MAX } else { limit }).await
            }
            Self::Show { id, targets } => read::show(&targets, id).await,
            Self::Replay(letters) => remove(letters, Fate::Replay, false).await,
            Self::Purge { yes, letters } => remove(letters, Fate::Purge, !yes).await,
        }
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
        None if found_none && !target.is_known => print::remark(
            "note: the subscription is not in the files; if its app gives it a dead-letter topic, add --dead-letter-topic",
        ),
        _ => {}
    }
}
