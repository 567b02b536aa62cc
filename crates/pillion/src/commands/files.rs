//! The flags that say where the files are.

use std::env::current_dir;
use std::ffi::OsString;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, bail};
use clap::builder::NonEmptyStringValueParser as Name;
use clap::{Args, FromArgMatches};
use pillion_config::{DEFAULT_EMBEDDED_PATH, Diagnostic, RunApp, RunFile, Sources, printable, suggest};
use pillion_ops::{Inputs, Project, Runs};
use pillion_telemetry::{LogLevel, LogOptions, LogOutput, init_logs};

use super::print;
use crate::drivers;
use crate::run::paths::{installed, named_component};

#[derive(Args, Clone)]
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
    pub fn app_id(&self) -> Option<&str> {
        self.app_id.as_deref()
    }

    pub fn project(&self, inputs: Inputs) -> Result<Project> {
        log_warnings()?;
        Ok(Project::load(inputs, self.app_id(), drivers::loader))
    }

    /// Where the files are, unless the run file cannot be used, and what is wrong with the run file.
    pub fn inputs(&self) -> Result<(Option<Inputs>, Vec<Diagnostic>)> {
        Ok(match self.run_file.as_deref().map(RunFile::load) {
            Some(Err(errors)) => (None, errors),
            Some(Ok(file)) => (Some(self.of_run_file(file.apps)?), file.warnings),
            None if let Some(of_run) = self.of_live_run() => return of_run.inputs(),
            None => (Some(self.shared()?), Vec::new()),
        })
    }

    /// As [`Self::inputs`], for a command that has no use for a run file's warnings.
    pub fn usable_inputs(&self) -> Result<Inputs> {
        let (inputs, in_run_file) = self.inputs()?;
        let report = || in_run_file.iter().for_each(print::diagnostic);
        inputs.ok_or_else(report).ok().context("the run file cannot be used")
    }

    pub fn names_files(&self) -> bool {
        self.run_file.is_some() || !self.resources_path.is_empty() || !self.component.is_empty()
    }

    pub fn reads_standard_input(&self) -> bool {
        self.run_file.as_deref().is_some_and(|path| path == "-")
    }

    pub fn runs(&self) -> Runs {
        runs_of(self.run_file.as_deref())
    }

    /// With no files named, those of the one run file that is at work in this folder.
    fn of_live_run(&self) -> Option<Self> {
        let runs = if self.names_files() { Vec::new() } else { self.runs().records() };
        let flags = &runs.first().filter(|first| runs.iter().all(|run| run.file_flags == first.file_flags))?.file_flags;
        let words = [OsString::new()].into_iter().chain(flags.iter().cloned());
        let matches = Self::augment_args(clap::Command::new("")).try_get_matches_from(words).ok()?;
        let of_run = Self::from_arg_matches(&matches).ok().filter(Self::names_files)?;
        Some(Self { app_id: self.app_id.clone(), ..of_run })
    }

    fn of_run_file(&self, apps: Vec<RunApp>) -> Result<Inputs> {
        let ids = apps.iter().map(|app| app.app_id.as_str());
        if let Some(id) = self.app_id.as_ref().filter(|id| !ids.clone().any(|known| known == *id)) {
            bail!("the run file has no app {id:?}; {}", printable(&suggest(id, ids, "correct --app-id")));
        }
        Ok(Inputs::of_apps(apps, &self.component, self.embedded))
    }

    /// With no files named, those of a `pillion run --app-id` in this folder. A named folder that holds no pub/sub is
    /// more likely the wrong one than meant for the embedded broker.
    fn shared(&self) -> Result<Inputs> {
        let embedded = absolute(DEFAULT_EMBEDDED_PATH).context("cannot find the working directory")?;
        let is_named = self.names_files();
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

/// The runs of this run file, or without one, those around the working directory.
pub fn runs_of(run_file: Option<&Path>) -> Runs {
    match run_file.filter(|path| *path != "-") {
        Some(folder) if folder.is_dir() => Runs::OfProject(folder.into()),
        Some(file) => Runs::OfProject(Path::new(".").join(file).with_file_name(".")),
        None => current_dir().map_or(Runs::None, Runs::Around),
    }
}

/// Drivers tell through the log what does not stop them, such as a right that their user lacks.
pub fn log_warnings() -> Result<()> {
    Ok(init_logs(LogOptions {
        level: LogLevel::Warn,
        brief: true,
        outputs: vec![LogOutput::Stderr],
        ..LogOptions::default()
    })?)
}
