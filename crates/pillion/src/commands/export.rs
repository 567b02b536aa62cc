//! `pillion subscriptions export`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use pillion_activity::Activity;
use pillion_config::{Origin, RunApp, Severity, Subscription, drift, export};
use pillion_ops::{Inputs, Known};

use super::exit_code;
use super::files::FileArgs;
use super::print::{self, Page, counted};
use super::targets::SidecarArgs;
use crate::run;

#[derive(Subcommand)]
pub enum SubscriptionsCommand {
    /// Ask apps for the subscriptions in their code, and write them as YAML for the commands that read files
    #[command(
        after_help = "An app that is not running is started, on a broker that is thrown away, and takes no message.

Examples:
  pillion subscriptions export -f dapr.yaml --output components/exported.yaml
  pillion subscriptions export -f dapr.yaml --check
  pillion subscriptions export --app-id worker --app-port 8000
  pillion subscriptions export --app-id worker --app-port 8000 -- python3 app.py
  pillion subscriptions export --sidecar http://127.0.0.1:3500"
    )]
    Export(ExportArgs),
}

#[derive(Args)]
pub struct ExportArgs {
    /// Write this file in place of standard output
    #[arg(short = 'o', long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write nothing, and exit with 1 if the files and the code disagree
    #[arg(long, conflicts_with = "output")]
    check: bool,
    /// The port that the app listens on
    #[arg(short = 'p', long, value_name = "PORT", requires = "app_id", conflicts_with_all = ["run_file", "named"])]
    app_port: Option<u16>,
    /// http, https, h2c, grpc or grpcs
    #[arg(short = 'P', long, value_name = "PROTOCOL", requires = "app_port")]
    app_protocol: Option<String>,
    /// The app, after --, if it is to be started
    #[arg(last = true, requires = "app_id", conflicts_with_all = ["run_file", "named"])]
    command: Vec<String>,
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    sidecars: SidecarArgs,
}

impl ExportArgs {
    pub async fn execute(self) -> Result<ExitCode> {
        let names_app = self.app_port.is_some() || !self.command.is_empty() || !self.sidecars.named.is_empty();
        let inputs =
            (self.check || self.files.names_files() || !names_app).then(|| self.files.usable_inputs()).transpose()?;
        let in_code = self.ask(inputs.as_ref(), names_app).await?;
        if let Some(inputs) = inputs.filter(|_| self.check) {
            return self.compare(inputs, &in_code);
        }
        let all: Vec<_> = in_code.into_iter().flat_map(|(_, subscriptions)| subscriptions).collect();
        match &self.output {
            Some(path) => replace(path, &export(&all)).with_context(|| format!("cannot write {path:?}"))?,
            None => Page::escaped(export(&all)).print()?,
        }
        print::remark(format_args!("exported {}", counted(all.len(), "subscription")));
        Ok(ExitCode::SUCCESS)
    }

    /// Each app that was asked, with the subscriptions in its code.
    async fn ask(&self, inputs: Option<&Inputs>, names_app: bool) -> Result<Vec<(String, Vec<Arc<Subscription>>)>> {
        let is_meant = |id: &str| self.files.app_id().is_none_or(|meant| meant == id);
        let runs = if names_app { pillion_ops::Runs::None } else { self.files.runs() };
        let mut survey = self.sidecars.or(runs).survey(false).await;
        ensure!(survey.errors.is_empty(), "{}", survey.errors.join("; "));
        if self.sidecars.named.is_empty() {
            let is_known = |app: &RunApp| survey.known().contains_key(&app.app_id);
            let mut apps = self.apps(inputs)?;
            apps.retain(|app| is_meant(&app.app_id) && !is_known(app));
            survey.sidecars.extend(run::introduce(apps).await?);
        }
        let mut known: Known = survey.known();
        for (_, activity) in survey.sidecars.iter().filter(|(_, activity)| is_meant(&activity.app_id)) {
            ensure_whole(activity)?;
            known.entry(activity.app_id.clone()).or_default();
        }
        known.retain(|id, _| is_meant(id));
        ensure!(!known.is_empty(), "there is no app to ask; name one that has no appPort with --app-id");
        let of_app = |(id, stated): (String, Vec<pillion_activity::Stated>)| {
            let in_code = stated.iter().filter(|it| it.origin != Origin::Declarative).filter_map(|it| it.of_app(&id));
            let subscriptions = in_code.map(Arc::new).collect();
            (id, subscriptions)
        };
        Ok(known.into_iter().map(of_app).collect())
    }

    fn apps(&self, inputs: Option<&Inputs>) -> Result<Vec<RunApp>> {
        if let Some(Inputs::RunFile(apps)) = inputs.filter(|_| self.app_port.is_none() && self.command.is_empty()) {
            // One without a port is most likely a publisher, which has nothing to tell.
            let is_asked =
                |app: &RunApp| app.app_port.is_some() || app.scale.is_some() || self.files.app_id().is_some();
            return Ok(apps.iter().map(|(app, _)| app.clone()).filter(is_asked).collect());
        }
        let Some(app_id) = self.files.app_id().filter(|_| self.app_port.is_some() || !self.command.is_empty()) else {
            bail!("say which app to ask: -f dapr.yaml, --app-id with --app-port, or --sidecar URL");
        };
        let resource_paths = match inputs {
            Some(Inputs::Shared(sources)) => sources.resource_paths.clone(),
            _ => Vec::new(),
        };
        Ok(vec![RunApp {
            app_id: app_id.into(),
            dir: std::env::current_dir().context("cannot find the working directory")?,
            command: self.command.clone(),
            app_port: self.app_port,
            app_protocol: self.app_protocol.clone(),
            resource_paths,
            ..RunApp::default()
        }])
    }

    fn compare(&self, inputs: Inputs, in_code: &[(String, Vec<Arc<Subscription>>)]) -> Result<ExitCode> {
        let project = self.files.project(inputs)?;
        let found =
            in_code.iter().flat_map(|(id, coded)| drift(project.subscriptions_in_files(id), coded, Severity::Error));
        let mut page = Page::default();
        let differences = found.inspect(|difference| page.paragraph(difference)).count();
        page.line(match differences {
            0 => "The files agree with the code.".into(),
            _ => format!("{} between the files and the code.", counted(differences, "difference")),
        });
        page.print().map(|()| exit_code(differences == 0))
    }
}

/// A list with a subscription missing would scale the app for too little.
fn ensure_whole(activity: &Activity) -> Result<()> {
    let (id, mut problems) = (&activity.app_id, activity.problems.iter());
    ensure!(
        activity.subscribed,
        "the sidecar of app {id:?} has not learnt its subscriptions yet; see `pillion status`"
    );
    problems.find(|it| it.kind == "unusableSubscription").map_or(Ok(()), |it| bail!("app {id:?}: {}", it.cause))
}

/// Sidecars and scalers watch the folder, and must never read half of the file.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let draft = path.with_added_extension("new");
    std::fs::write(&draft, text)?;
    std::fs::rename(draft, path)
}
