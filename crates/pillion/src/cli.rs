//! The subcommands. The sidecar is not one of them: it is started by daprd's flags alone.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::commands::*;
use crate::run::RunArgs;

const USAGE: &str = "pillion <COMMAND>
       pillion --app-id ID [FLAGS]...";
const SIDECAR: &str = "The sidecar:
  pillion --app-id ID ...    Serve one app, with daprd's flags
  pillion --app-id x --help  List those flags

Exit codes: 0 for success, 1 for a failure, and 2 for flags that cannot be read.";

#[derive(Parser)]
#[command(name = "pillion", about, override_usage = USAGE, after_help = SIDECAR)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run apps with their sidecars, as `dapr run` does
    Run(Box<RunArgs>),
    /// Report every problem in the files, and which promises hold for each subscription
    Check(CheckArgs),
    /// Create subscriptions at their brokers, so that messages wait for the first replica
    Provision(ProvisionArgs),
    /// Write down the subscriptions that are in the apps' code
    #[command(subcommand)]
    Subscriptions(SubscriptionsCommand),
    /// Show each subscription's backlog, running calls, retries and dead letters
    Status(StatusArgs),
    /// Serve the web console
    Console(ConsoleArgs),
    /// Publish a value, a file, or JSON Lines from standard input
    Publish(PublishArgs),
    /// Show a subscription's first messages. It takes none, and spends no attempt
    Peek(PeekArgs),
    /// Show a topic's messages as they are published. It takes nothing from subscribers
    Tail(TailArgs),
    /// List, show, replay or purge dead letters
    #[command(subcommand)]
    Dead(DeadCommand),
    /// Have running sidecars start no more calls. Messages wait at the broker
    Pause(PauseArgs),
    /// Undo a pause
    Resume(PauseArgs),
    /// Park a stuck call's message and free its slot. It cannot stop the app's own work
    Cancel(CancelArgs),
    /// Have a sidecar take no more messages, and wait for its running calls to end
    Drain(DrainArgs),
    /// Tell KEDA how much work each app has
    Scaler(ScalerArgs),
    /// Write deployment files, with scale rules that follow from the subscriptions
    #[command(subcommand)]
    Manifest(Box<ManifestCommand>),
    /// Print a script that completes commands and flags
    #[command(after_help = "Examples:
  pillion completions bash > ~/.local/share/bash-completion/completions/pillion
  pillion completions fish > ~/.config/fish/completions/pillion.fish")]
    Completions { shell: Shell },
}

impl Cli {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Run(args) => args.execute().await,
            Command::Check(args) => args.execute().await,
            Command::Provision(args) => args.execute().await,
            Command::Status(args) => args.execute().await,
            Command::Dead(command) => command.execute().await,
            Command::Subscriptions(SubscriptionsCommand::Export(args)) => args.execute().await,
            Command::Console(args) => args.execute().await,
            Command::Publish(args) => args.execute().await,
            Command::Peek(args) => args.execute().await,
            Command::Tail(args) => args.execute().await,
            Command::Pause(args) => args.execute(true).await,
            Command::Resume(args) => args.execute(false).await,
            Command::Cancel(args) => args.execute().await,
            Command::Drain(args) => args.execute().await,
            Command::Scaler(args) => args.execute().await,
            Command::Manifest(command) => command.execute(),
            Command::Completions { shell } => print_completions(shell, &mut Self::command()),
        }
    }
}
