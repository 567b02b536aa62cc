//! `pillion dead replay` and `pillion dead purge`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pillion_ops::{Fate, Filter, Pick, Removed, Target};

use super::{read, remark_on_topic};
use crate::commands::exit_code;
use crate::commands::print::{self, Page, counted};
use crate::commands::targets::TargetArgs;
use crate::run::signals::Shutdown;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub async fn remove(args: &TargetArgs, filter: &Filter, fate: Fate, asks: bool) -> Result<ExitCode> {
    let target = if filter.ids.is_empty() { args.choose_one().await? } else { read::find(args, &filter.ids).await?.0 };
    let (verb, done, if_cut_short) = match fate {
        Fate::Replay => ("Replayed", "replayed", "the replay is not complete, and nothing is lost"),
        Fate::Purge => ("Purged", "purged", "the purge is not complete"),
    };
    let report = match Pick::of(&target, filter).await {
        Ok(pick) => {
            if asks && pick.found() > 0 {
                confirm(&target, pick.found())?;
            }
            carry_out(&pick, fate, done).await?
        }
        Err(error) => Removed { name: target.name.clone(), error: Some(error.cause), ..Removed::default() },
    };

    if args.json {
        let mut json = serde_json::to_value(&report)?;
        json[done] = json.as_object_mut().and_then(|members| members.remove("done")).into();
        print::json(&json)?;
    } else {
        let (letters, relation) =
            (counted(report.found, "dead letter"), if fate == Fate::Replay { "to" } else { "of" });
        Page::of(format_args!("{verb} {} of {letters} {relation} {}", report.done, report.name)).print()?;
    }
    match &report.error {
        Some(error) => print::remark(format_args!("error: {if_cut_short}: {error}")),
        None => remark_on_topic(&target, report.found == 0, report.others),
    }
    Ok(exit_code(report.error.is_none()))
}

fn confirm(target: &Target, letters: u64) -> Result<()> {
    let what = format!("{} of {}", counted(letters, "dead letter"), target.name);
    ensure!(io::stdin().is_terminal(), "nothing was purged, as there is no terminal to ask on; --yes deletes {what}");
    print::remark(format_args!("Delete {what} for good? [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was purged");
    Ok(())
}

async fn carry_out(pick: &Pick<'_>, fate: Fate, done: &str) -> Result<Removed> {
    let shutdown = Shutdown::on_signals().context("cannot listen for signals")?;
    let mut last_shown = Instant::now();
    let show_progress = |report: &Removed| {
        if last_shown.elapsed() >= PROGRESS_EVERY {
            print::remark(format_args!("{done} {} of {}", report.done, report.found));
            last_shown = Instant::now();
        }
    };
    let report = shutdown.hurried.run_until_cancelled(pick.remove(fate, &shutdown.requested, show_progress)).await;
    report.context("stopped at once; nothing is lost, but a second replay may repeat a few letters")
}
