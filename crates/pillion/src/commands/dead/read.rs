//! `pillion dead list` and `pillion dead show`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use pillion_ops::{Filter, Letter, Shelf, Target, list_dead};
use serde::Serialize;

use super::remark_on_topic;
use crate::commands::exit_code;
use crate::commands::print::{self, Page, counted};
use crate::commands::targets::TargetArgs;

#[derive(Default, Serialize)]
struct Listing {
    letters: Vec<Letter>,
    more: bool,
    errors: Vec<String>,
}

pub async fn list(args: &TargetArgs, filter: &Filter, limit: usize) -> Result<ExitCode> {
    let chosen = args.choose().await?;
    let (mut listing, mut page) = (Listing::default(), Page::default());
    for target in &chosen.targets {
        let name = &target.name;
        if let Some(why) = target.why_out_of_reach().filter(|_| chosen.targets.len() > 1) {
            print::remark(format_args!("note: {name} is skipped: {why}"));
            continue;
        }
        let found = match list_dead(target, filter, limit).await {
            Ok(found) => found,
            Err(error) => {
                listing.errors.push(format!("cannot list the dead letters of {name}: {error}"));
                continue;
            }
        };
        let extent = if found.has_more { "The first " } else { "" };
        page.line(format_args!("{extent}{} of {name}", counted(found.letters.len(), "dead letter")));
        for letter in &found.letters {
            page.line("");
            page.line(format_args!("  {}  {}", letter.id, death(letter, target)));
            let (event, data) = (letter.content.event_id.as_deref(), letter.content.payload.as_str());
            page.details([("event", event), ("response", response(letter)), ("data", Some(data))]);
        }
        if found.has_more {
            print::remark(format_args!("note: {name} has more dead letters; --limit 0 lists them all"));
        }
        remark_on_topic(target, found.letters.is_empty(), found.others);
        listing.more |= found.has_more;
        listing.letters.extend(found.letters);
    }
    if args.json {
        print::json(&listing)?
    } else {
        page.print()?
    }
    listing.errors.iter().for_each(|error| print::remark(format_args!("error: {error}")));
    Ok(exit_code(chosen.is_complete && listing.errors.is_empty()))
}

pub async fn show(args: &TargetArgs, id: String) -> Result<ExitCode> {
    let (target, letters) = find(args, &[id]).await?;
    let [letter] = &letters[..] else {
        let ids: Vec<_> = letters.iter().map(|letter| letter.id.as_str()).collect();
        bail!(
            "{} have that event id; name one of them: {}",
            counted(ids.len(), "dead letter"),
            pillion_config::listed(ids)
        );
    };
    if args.json {
        return print::json(letter).map(|()| ExitCode::SUCCESS);
    }
    let (content, mut page) = (&letter.content, Page::default());
    let [subscription, death] = [letter.name.to_string(), death(letter, &target)];
    let metadata: Vec<_> = content.metadata.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let facts = [
        ("letter", Some(&*letter.id)),
        ("of", Some(&subscription)),
        ("died", Some(&death)),
        ("event", content.event_id.as_deref()),
        ("published", content.published.as_deref()),
        ("by", content.source.as_deref()),
    ];
    let facts = facts.into_iter().chain(metadata.iter().map(|pair| ("metadata", Some(&**pair))));
    for (label, text) in facts.chain([("response", response(letter)), ("data", Some(content.payload.as_str()))]) {
        for (index, line) in text.into_iter().flat_map(str::lines).enumerate() {
            page.line(format_args!("{:10} {line}", if index == 0 { label } else { "" }));
        }
    }
    page.print().map(|()| ExitCode::SUCCESS)
}

/// The one subscription that has letters with all these ids, and those letters.
pub async fn find(args: &TargetArgs, ids: &[String]) -> Result<(Target, Vec<Letter>)> {
    let (filter, mut holders) = (Filter { ids: ids.into(), ..Filter::default() }, Vec::new());
    let targets = args.choose().await?.targets;
    let is_alone = targets.len() == 1;
    for target in targets.into_iter().filter(|target| is_alone || target.why_out_of_reach().is_none()) {
        let found = list_dead(&target, &filter, usize::MAX).await;
        let found = found.with_context(|| format!("cannot read the dead letters of {}", target.name))?;
        holders.extend((!found.letters.is_empty()).then_some((target, found.letters)));
    }
    let is_held = |id: &&String| holders.iter().flat_map(|(_, letters)| letters).any(|letter| letter.is_named(id));
    if let Some(id) = ids.iter().find(|id| !is_held(id)) {
        bail!("no dead letter has the id {id:?}; `pillion dead list` shows those that there are");
    }
    if let [(first, _), (second, _), ..] = &holders[..] {
        bail!(
            "both {} and {} have such letters; choose one with --app-id, --pubsub and --topic",
            first.name,
            second.name
        );
    }
    Ok(holders.remove(0))
}

fn death(letter: &Letter, target: &Target) -> String {
    let shelf = match (letter.shelf, target.dead_letter_topic()) {
        (Shelf::DeadLetterTopic, Some(topic)) => format!("on topic {topic:?}"),
        _ => "parked".to_owned(),
    };
    match (&letter.time, &letter.reason, letter.attempts) {
        (Some(time), Some(reason), Some(attempts)) => {
            format!("{time}  {reason} after {}, {shelf}", counted(attempts, "attempt"))
        }
        _ => format!("{shelf} by the broker or a daprd, with no reason"),
    }
}

fn response(letter: &Letter) -> Option<&str> {
    letter.response.as_deref().filter(|response| !response.is_empty())
}
