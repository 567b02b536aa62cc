//! `pillion peek` and `pillion tail`.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use pillion_ops::{Content, Tail, Unfinished};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::exit_code;
use super::print::{self, Page, counted};
use super::targets::{TargetArgs, TopicArgs};
use crate::run::signals::Shutdown;

#[derive(Args)]
#[command(after_help = "Examples:
  pillion peek -f dapr.yaml
  pillion peek --resources-path components --app-id worker --topic requested --limit 100 --json")]
pub struct PeekArgs {
    /// The most messages to show for each subscription
    #[arg(short = 'n', long, value_name = "N", default_value = "10")]
    limit: NonZeroUsize,
    #[command(flatten)]
    targets: TargetArgs,
}

#[derive(Serialize)]
struct Report<'a> {
    messages: Vec<Unfinished>,
    errors: &'a [String],
}

impl PeekArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let chosen = self.targets.choose().await?;
        let (mut messages, mut errors, mut page) = (Vec::new(), Vec::new(), Page::default());
        for target in &chosen.targets {
            match pillion_ops::peek(target, self.limit.get()).await {
                Ok(found) => {
                    let extent = if found.len() == self.limit.get() { "The first " } else { "" };
                    page.line(format_args!(
                        "{extent}{} of {}",
                        counted(found.len(), "unfinished message"),
                        target.name
                    ));
                    for message in &found {
                        page.line("");
                        page.line(format_args!(
                            "  {}  {}",
                            message.broker_id,
                            message.content.published.as_deref().unwrap_or("")
                        ));
                        page.details([
                            ("event", message.content.event_id.as_deref()),
                            ("data", Some(message.content.payload.as_str())),
                        ]);
                    }
                    messages.extend(found);
                }
                Err(error) => errors.push(format!("cannot peek at {}: {error}", target.name)),
            }
        }
        if self.targets.json {
            print::json(&Report { messages, errors: &errors })?
        } else {
            page.print()?
        }
        errors.iter().for_each(|error| print::remark(format_args!("error: {error}")));
        Ok(exit_code(chosen.is_complete && errors.is_empty()))
    }
}

#[derive(Args)]
#[command(after_help = "With --json, each message is one line.

Examples:
  pillion tail -f dapr.yaml --topic requested
  pillion tail --resources-path components --topic requested --json | jq .data")]
pub struct TailArgs {
    /// End after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[command(flatten)]
    topic: TopicArgs,
}

impl TailArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let topic = self.topic.choose()?;
        let (name, pubsub) = (&topic.name, topic.pubsub());
        let tail = topic.tail().await.with_context(|| format!("cannot listen to topic {name:?} on {pubsub:?}"))?;
        let shutdown = Shutdown::on_signals().context("cannot listen for signals")?;
        print::remark(format_args!("listening to topic {name:?} on {pubsub:?}; Ctrl-C stops"));
        let followed = self.follow(&tail, &shutdown.requested).await;
        shutdown.hurried.run_until_cancelled(tail.close()).await;
        followed.map(|()| ExitCode::SUCCESS)
    }

    async fn follow(&self, tail: &Tail, stop: &CancellationToken) -> Result<()> {
        let mut left = self.limit.map_or(usize::MAX, NonZeroUsize::get);
        while left > 0 && !stop.is_cancelled() {
            for content in tail.next(stop).await.context("cannot listen any longer")?.into_iter().take(left) {
                left -= 1;
                let line = if self.topic.json { Page::json_line(&content)? } else { line(&content) };
                if !line.offer()? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

fn line(Content { event_id, published, source, payload, .. }: &Content) -> Page {
    let [time, source, id] = [published, source, event_id].map(|text| text.as_deref().unwrap_or("-"));
    let mut page = Page::default();
    page.line(format_args!("{time}  {source}  {id}  {}", payload.as_str()));
    page
}
