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

fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
