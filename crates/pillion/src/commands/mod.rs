//! The operator's commands. Each reads its flags, calls `pillion_ops` and prints the report, as text or JSON.

mod check;
mod console;
mod control;
mod dead;
mod export;
mod files;
mod manifest;
mod messages;
mod print;
mod provision;
mod publish;
mod scaler;
mod status;
mod targets;

use std::process::ExitCode;

use clap_complete::Shell;

pub use check::CheckArgs;
pub use console::ConsoleArgs;
pub use control::{CancelArgs, DrainArgs, PauseArgs};
pub use dead::DeadCommand;
pub use export::SubscriptionsCommand;
pub use manifest::ManifestCommand;
pub use messages::{PeekArgs, TailArgs};
pub use provision::ProvisionArgs;
pub use publish::PublishArgs;
pub use scaler::ScalerArgs;
pub use status::StatusArgs;

/// The value of `--for`: the sidecar that the user means to move to.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Peer {
    Daprd,
}

pub fn print_completions(shell: Shell, command: &mut clap::Command) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, command, "pillion", &mut script);
    print::Page::escaped(String::from_utf8(script)?).print().map(|()| ExitCode::SUCCESS)
}

fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
