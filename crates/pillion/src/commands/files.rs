//! The flags that say where the files are, and which subscriptions are meant.

use std::path::{PathBuf, absolute};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser as Name;
use pillion_config::{DEFAULT_EMBEDDED_PATH, Diagnostic, RunApp, RunFile, Sources, printable, suggest};
use pillion_ops::{Inputs, Project, Selection, Target};
use pillion_telemetry::{LogLevel, LogOptions, LogOutput, init_logs};

use super::print;
use crate::drivers;
use crate::run::paths::{installed, named_component};

#[derive(Args)]
#[command(next_help_heading = "Files")]
pub struct FileArgs {
    /// A Dapr multi-app run file, a folder that holds dapr.yaml, or - for standard input
    #[arg(short = 'f', long, value_name = "FILE", conflicts_with_all = ["resources_path", "config"])]
    run_file: Option<PathBuf>,
    /// A folder of components, subscriptions and resiliency policies [default: ~/.dapr/components]
    #[arg(long, value_name = "DIR", value_delimiter = ',', alias = "components-path")]
    resources_path: Vec<PathBuf>,
    /// A component file that has no name of its own, as Azure Container Apps writes them
    #[arg(long, value_name = "NAME=FILE", value_parser = named_component)]
    component: Vec<(String, PathBuf)>,
    /// A Configuration file
    #[arg(short = 'c', long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Use the embedded broker for every pub/sub component, as `pillion run --embedded` does
    #[arg(long)]
    embedded: bool,
    /// Read the files as this app does [default: every app that they name]
    #[arg(short = 'a', long, value_name = "ID", value_parser = Name::new())]
    app_id: Option<String>,
}

impl FileArgs {
    /// The project, unless the run file cannot be used, and what is wrong with the run file.
    pub fn load(self) -> Result<(Option<Project>, Vec<Diagnostic>)> {
        // Drivers tell through the log what does not stop them, such as a right that their user lacks.
        init_logs(LogOptions { level: LogLevel::Warn, outputs: vec![LogOutput::Stderr], ..LogOptions::default() })?;
        let (inputs, warnings) = match self.run_file.as_deref().map(RunFile::load) {
            Some(Err(errors)) => return Ok((None, errors)),
            Some(Ok(file)) => (self.of_run_file(file.apps)?, file.warnings),
            None => (self.shared()?, Vec::new()),
        };
        Ok((Some(Project::load(inputs, self.app_id.as_deref(), drivers::loader)), warnings))
    }

    fn of_run_file(&self, apps: Vec<RunApp>) -> Result<Inputs> {
        let ids = apps.iter().map(|app| app.app_id.as_str());
        if let Some(id) = self.app_id.as_ref().filter(|id| !ids.clone().any(|known| known == *id)) {
            bail!("the run file has no app {id:?}; {}", printable(&suggest(id, ids, "correct --app-id")));
        }
        let with_sources = |app: RunApp| {
            let sources = Sources { named_components: self.component.clone(), ..app.sources() };
            let embed_all = sources.embed_default.clone().filter(|_| self.embedded);
            (app, Sources { embed_all, ..sources })
        };
        Ok(Inputs::RunFile(apps.into_iter().map(with_sources).collect()))
    }

    /// With no files named, those of a `pillion run --app-id` in this folder. A named folder that holds no pub/sub is
    /// more likely the wrong one than meant for the embedded broker.
    fn shared(&self) -> Result<Inputs> {
        let embedded = absolute(DEFAULT_EMBEDDED_PATH).context("cannot find the working directory")?;
        let is_named = !self.resources_path.is_empty() || !self.component.is_empty();
        let mut resource_paths = self.resources_path.clone();
        if !is_named {
            resource_paths.extend(installed(None, "components"));
            if resource_paths.is_empty() && !embedded.exists() && !self.embedded {
                bail!("say where the files are, with -f dapr.yaml or --resources-path DIR");
            }
        }
        Ok(Inputs::Shared(Sources {
            resource_paths,
            named_components: self.component.clone(),
            config_files: self.config.clone(),
            embed_all: self.embedded.then(|| embedded.clone()),
            embed_default: (self.embedded || !is_named).then_some(embedded),
            ..Sources::default()
        }))
    }
}

#[derive(Args)]
pub struct TargetArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    files: FileArgs,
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
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}

pub struct Chosen {
    pub targets: Vec<Target>,
    /// False if an error in the files may have hidden a subscription that was meant.
    pub is_complete: bool,
}

impl TargetArgs {
    pub fn choose(self) -> Result<Chosen> {
        let (project, selection, is_sound) = self.load()?;
        let targets = project.select(&selection).map_err(|error| anyhow!(printable(&error.to_string())))?;
        Ok(Chosen { targets, is_complete: is_sound || selection.topic.is_some() })
    }

    pub fn choose_one(self) -> Result<Target> {
        let (project, selection, _) = self.load()?;
        project.select_one(&selection).map_err(|error| anyhow!(printable(&error.to_string())))
    }

    /// Prints the errors in the files, and tells whether there were none.
    fn load(self) -> Result<(Project, Selection, bool)> {
        let (project, in_run_file) = self.files.load()?;
        let Some(project) = project else {
            in_run_file.iter().for_each(print::diagnostic);
            bail!("the run file cannot be used");
        };
        let errors = project.errors();
        errors.iter().for_each(print::diagnostic);
        let Self { pubsub, topic, dead_letter_topic, metadata, .. } = self;
        let selection = Selection { pubsub, topic, dead_letter_topic, metadata: metadata.into_iter().collect() };
        Ok((project, selection, errors.is_empty()))
    }
}
