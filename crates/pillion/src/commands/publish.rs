//! `pillion publish`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use clap::Args;
use encoding_rs_io::DecodeReaderBytesBuilder;
use pillion_core::Metadata;
use pillion_ops::{Draft, Outlet};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::mpsc;

use super::exit_code;
use super::print::{self, Page, counted};
use super::targets::{TopicArgs, pair};

/// A sidecar's default limit on a request.
const LARGEST: u64 = 4 << 20;
const MOST_IN_A_BATCH: usize = 128;

#[derive(Args)]
#[command(after_help = "With neither a value nor a file, each line of standard input is one JSON message.

Examples:
  pillion publish -f dapr.yaml --topic requested '{\"jobId\": \"job-1\"}'
  pillion publish -f dapr.yaml --topic photos --file cat.jpg --content-type image/jpeg
  pillion publish -f dapr.yaml --topic requested --metadata ttlInSeconds=600 < jobs.jsonl")]
pub struct PublishArgs {
    /// The payload: JSON, or else text
    #[arg(group = "payload", allow_negative_numbers = true)]
    value: Option<String>,
    /// Dapr's name for the value
    #[arg(short = 'd', long, group = "payload", hide = true, allow_hyphen_values = true)]
    data: Option<String>,
    /// Publish this file as one message
    #[arg(long, alias = "data-file", group = "payload", value_name = "FILE")]
    file: Option<PathBuf>,
    /// [default: JSON if it is JSON, text if it is text, or else bytes]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// Publish metadata, such as ttlInSeconds, partitionKey or deliverAfter
    #[arg(short = 'm', long, value_name = "KEY=VALUE", value_parser = pair)]
    metadata: Vec<(String, String)>,
    /// Send the payload as it is, with no CloudEvent around it
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    topic: TopicArgs,
}

/// A line's number, and its payload or what is wrong with it.
type Line = (usize, Result<Bytes>);

impl PublishArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let payload = match (self.value.clone().or(self.data.clone()), &self.file) {
            (Some(value), _) => Some(value.into()),
            (None, Some(path)) => Some(self.read(path).with_context(|| format!("cannot read {path:?}"))?),
            (None, None) if self.topic.files.reads_standard_input() => {
                bail!("standard input cannot hold both the run file and the messages")
            }
            (None, None) => None,
        };
        let draft = payload.map(|payload| Draft::new(payload, self.content_type.as_deref())).transpose();
        let draft = draft.map_err(|cause| anyhow!("nothing was published, as {cause}"))?;
        let topic = self.topic.choose()?;
        let outlet = topic.outlet().await.context("cannot publish")?;

        let mut published = 0;
        let result = match draft {
            Some(draft) => self.send(&outlet, &[draft], &mut published).await.map_err(|(_, cause)| anyhow!(cause)),
            None => self.send_lines(&outlet, &mut published).await,
        };
        let error = result.err().map(|error| format!("{error:#}"));
        if self.topic.json {
            print::json(&json!({ "published": published, "warnings": outlet.warnings(), "error": error }))?;
        } else {
            let (messages, name, pubsub) = (counted(published, "message"), &topic.name, topic.pubsub());
            Page::of(format_args!("Published {messages} to topic {name:?} on {pubsub:?}")).print()?;
        }
        error.iter().for_each(|error| print::remark(format_args!("error: {error}")));
        Ok(exit_code(error.is_none()))
    }

    /// A file is text, however it was saved, unless it is given a type or cannot be read so.
    fn read(&self, path: &Path) -> Result<Bytes> {
        let mut bytes = Vec::new();
        File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST, "it is larger than the limit of {} MiB", LARGEST >> 20);
        let is_text = |kind: &str| kind.contains("json") || kind.starts_with("text/");
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) if self.content_type.as_deref().is_none_or(is_text) => Ok(text.into_owned().into()),
            _ => Ok(bytes.into()),
        }
    }

    async fn send(&self, outlet: &Outlet<'_>, drafts: &[Draft], published: &mut usize) -> Result<(), (usize, String)> {
        let metadata: Metadata = self.metadata.iter().cloned().collect();
        let result = outlet.publish(drafts, &metadata, self.raw).await;
        *published += result.as_ref().map_or_else(|(first, _)| *first, |()| drafts.len());
        result
    }

    /// Lines that are ready together travel together, and none waits for the next.
    async fn send_lines(&self, outlet: &Outlet<'_>, published: &mut usize) -> Result<()> {
        if io::stdin().is_terminal() {
            print::remark("type one JSON message a line; Ctrl-D ends");
        }
        let (sender, mut lines) = mpsc::channel(MOST_IN_A_BATCH);
        std::thread::spawn(move || read_lines(io::stdin().lock(), &sender));
        let (content_type, mut batch) = (self.content_type.as_deref().unwrap_or("application/json"), Vec::new());
        while lines.recv_many(&mut batch, MOST_IN_A_BATCH).await > 0 {
            let good = batch.iter().map_while(|(_, line): &Line| line.as_ref().ok().cloned());
            let drafts: Vec<_> = good.map(|payload| Draft { payload, content_type: content_type.into() }).collect();
            if let Err((index, cause)) = self.send(outlet, &drafts, published).await {
                bail!(
                    "line {} was not confirmed: {cause}; those before it were, and some after it may be stored",
                    batch[index].0
                );
            }
            if let Some((number, Err(error))) = batch.drain(..).nth(drafts.len()) {
                bail!("line {number} {error}; those before it were published, and none after it");
            }
        }
        Ok(())
    }
}

fn read_lines(input: impl Read, lines: &mpsc::Sender<Line>) {
    let mut input = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input));
    for number in 1.. {
        let mut line = String::new();
        let checked = match (&mut input).take(LARGEST + 1).read_line(&mut line) {
            Ok(0) => return,
            Ok(length) if length as u64 > LARGEST => Err(anyhow!("is longer than the limit of {} MiB", LARGEST >> 20)),
            Ok(_) if line.trim().is_empty() => continue,
            Ok(_) => match serde_json::from_str::<IgnoredAny>(&line) {
                Ok(_) => Ok(Bytes::copy_from_slice(line.trim().as_bytes())),
                Err(error) => {
                    let cause = error.to_string().replace(&format!(" line {}", error.line()), "");
                    Err(anyhow!("is not one JSON value ({cause}), and only --file sends several lines as one message"))
                }
            },
            Err(error) => Err(anyhow!("cannot be read as UTF-8, or as UTF-16 with a byte order mark: {error}")),
        };
        let is_last = checked.is_err();
        if lines.blocking_send((number, checked)).is_err() || is_last {
            return;
        }
    }
}
