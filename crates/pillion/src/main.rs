//! The `pillion` binary: the sidecar, the supervisor and the operator's commands.

mod cli;
mod commands;
mod drivers;
mod run;
mod sidecar;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// The system's allocator takes a tenth of the sidecar's time under load.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One thread does it all: a sidecar waits on sockets, and handing work between threads costs more than it saves.
fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let result = match is_sidecar() {
        true => runtime.block_on(sidecar::main(sidecar::Flags::read(std::env::args_os()))),
        false => runtime.block_on(cli::Cli::parse().execute()),
    };
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", pillion_config::printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn is_sidecar() -> bool {
    let mut arguments = std::env::args_os();
    let is_daprd = arguments.next().is_some_and(|program| Path::new(&program).ends_with("daprd"));
    match arguments.next() {
        Some(first) => first.as_encoded_bytes().starts_with(b"-") && (is_daprd || first != "-h" && first != "--help"),
        None => is_daprd,
    }
}
