//! The flags that say which subscriptions, which topic or which sidecars are meant.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser as Name;
use pillion_config::printable;
use pillion_ops::{Fleet, Project, Runs, Selection, SelectionError, Sidecar, Target, Topic, Tracked};

use super::files::{FileArgs, log_warnings};
use super::print;
use crate::drivers;

#[derive(Args)]
pub struct SidecarArgs {
    /// A running sidecar's HTTP API, such as http://127.0.0.1:3500; repeat it for more
    /// [default: those under `pillion run`]
    #[arg(long = "sidecar", value_name = "URL", help_heading = "Sidecars")]
    pub named: Vec<Sidecar>,
}

impl SidecarArgs {
    pub fn or(&self, runs: Runs) -> Fleet {
        Fleet { named: self.named.clone(), runs: if self.named.is_empty() { runs } else { Runs::None } }
    }
}

#[derive(Args)]
pub struct TargetArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub files: FileArgs,
    /// Only subscriptions on this pub/sub component
    #[arg(long, value_name = "NAME", value_parser = Name::new(), help_heading = "Subscriptions")]
    pubsub: Option<String>,
    /// Only subscriptions to this topic. It need not be in the files
    #[arg(long, value_name = "TOPIC", value_parser = Name::new(), help_heading = "Subscriptions")]
    topic: Option<String>,
    /// The dead-letter topic of a subscription that is in its app's code
    #[arg(long, value_name = "TOPIC", value_parser = Name::new(), requires = "topic", help_heading = "Subscriptions")]
    dead_letter_topic: Option<String>,
    /// Metadata of a subscription that is in its app's code, such as RabbitMQ's queueName
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, requires = "topic", help_heading = "Subscriptions")]
    metadata: Vec<(String, String)>,
    #[command(flatten)]
    pub sidecars: SidecarArgs,
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}

pub struct Chosen {
    pub targets: Vec<Target>,
    /// False if an error in the files, or a sidecar's silence, may have hidden a subscription that was meant.
    pub is_complete: bool,
}

impl TargetArgs {
    pub async fn choose(&self) -> Result<Chosen> {
        let (project, is_sound) = self.load().await?;
        let targets = project.select(&self.selection()).map_err(refusal)?;
        Ok(Chosen { targets, is_complete: is_sound || self.topic.is_some() })
    }

    pub async fn choose_one(&self) -> Result<Target> {
        let (project, is_sound) = self.load().await?;
        ensure!(is_sound || self.topic.is_some(), "that error may hide the subscription that is meant; add --topic");
        project.select_one(&self.selection()).map_err(refusal)
    }

    pub fn selection(&self) -> Selection {
        Selection {
            pubsub: self.pubsub.clone(),
            topic: self.topic.clone(),
            dead_letter_topic: self.dead_letter_topic.clone(),
            metadata: self.metadata.iter().cloned().collect(),
        }
    }

    pub fn fleet(&self) -> Fleet {
        self.sidecars.or(self.files.runs())
    }

    /// Prints what went wrong on the way, and tells whether nothing did.
    async fn load(&self) -> Result<(Arc<Project>, bool)> {
        let survey = self.fleet().survey(false).await;
        survey.errors.iter().for_each(|error| print::remark(format_args!("error: {error}")));
        let project = tracked(&self.files)?.project(&survey.known()).await;
        let is_sound = report_errors(&project) && survey.errors.is_empty();
        Ok((project, is_sound))
    }
}

#[derive(Args)]
pub struct TopicArgs {
    /// The topic
    #[arg(short = 't', long, value_name = "TOPIC", value_parser = Name::new())]
    topic: String,
    /// Its pub/sub component, if the files have several
    #[arg(short = 'p', long, value_name = "NAME", value_parser = Name::new())]
    pubsub: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub files: FileArgs,
}

impl TopicArgs {
    pub fn choose(&self) -> Result<Topic> {
        let project = self.files.project(self.files.usable_inputs()?)?;
        report_errors(&project);
        project.topic(self.pubsub.clone(), self.topic.clone()).map_err(refusal)
    }
}

pub fn tracked(files: &FileArgs) -> Result<Tracked> {
    log_warnings()?;
    Ok(Tracked::new(files.usable_inputs()?, files.app_id().map(String::from), drivers::loader))
}

/// Prints the errors in the files, and tells whether there were none.
pub fn report_errors(project: &Project) -> bool {
    project.errors().iter().inspect(print::diagnostic).count() == 0
}

pub fn refusal(error: SelectionError) -> anyhow::Error {
    anyhow!(printable(&error.to_string()))
}
