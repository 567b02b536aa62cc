//! The duties of a container's first process. It inherits every orphan, and one that it does not reap stays in its
//! process group, which then never counts as ended.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use futures_util::future::select_all;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

use super::process::Exit;

const HEARD: [Signal; 5] = [Signal::CHILD, Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP];

pub fn is_first_process() -> bool {
    getpid().is_init()
}

/// Runs this same command as a child, so that reaping everything takes no exit status that the run waits for.
pub async fn run_as_child() -> Result<u8> {
    let listen = |kind: &Signal| signal(SignalKind::from_raw(kind.as_raw()));
    let mut signals = HEARD.iter().map(listen).collect::<Result<Vec<_>, _>>().context("cannot listen for signals")?;
    let program = std::env::current_exe().context("cannot find the pillion binary")?;
    let run = Pid::from_child(
        &Command::new(program).args(std::env::args_os().skip(1)).spawn().context("cannot start the run")?,
    );
    loop {
        let (_, index, _) = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        if HEARD[index] != Signal::CHILD {
            let _has_ended = kill_process(run, HEARD[index]);
        }
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
            if child == run {
                return Ok(Exit(ExitStatus::from_raw(status.as_raw())).code());
            }
        }
    }
}
