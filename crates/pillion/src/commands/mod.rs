//! The operator's commands. Each reads its flags, calls `pillion_ops` and prints the report, as text or JSON.

mod check;
mod dead;
mod files;
mod print;
mod provision;
mod status;

use std::process::ExitCode;

pub use check::CheckArgs;
pub use dead::DeadCommand;
pub use provision::ProvisionArgs;
pub use status::StatusArgs;

/// The value of `--for`: the sidecar that the user means to move to.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Peer {
    Daprd,
}

fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
