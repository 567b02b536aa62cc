//! A child in a process group of its own. The terminal's Ctrl-C does not reach it, and a signal
//! from us reaches all that it has started.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::Child;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::output::{Log, Relay, Role};
use super::watchdog::{Watchdog, Watched};

/// How long a process has to end after SIGTERM. A sidecar's drain alone has no limit.
pub const GRACE: Duration = Duration::from_secs(10);
const HURRIED_GRACE: Duration = Duration::from_secs(1);
/// No event tells that a group is empty.
pub const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProcessGroup(pub Pid);

impl ProcessGroup {
    /// Each of these fails only if the group is already empty.
    pub fn terminate(self) {
        let _ = kill_process_group(self.0, Signal::TERM);
        // A process that tried to read the terminal is suspended, and would not act on the signal.
        let _ = kill_process_group(self.0, Signal::CONT);
    }

    pub fn kill(self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }

    pub fn is_empty(self) -> bool {
        test_kill_process_group(self.0).is_err()
    }
}

/// Dropping it before it has stopped kills its group.
pub struct Process {
    pub role: Role,
    pub output: Relay,
    child: Child,
    group: ProcessGroup,
    /// `None` once the group has ended: its id may then become another's.
    watched: Option<Watched>,
}

impl Process {
    pub fn spawn(mut command: Command, role: Role, log: Log, watchdog: &Watchdog) -> io::Result<Self> {
        let (pipe, output) = log.start()?;
        command.process_group(0).stdin(Stdio::null()).stdout(pipe.try_clone()?).stderr(pipe);
        let child = tokio::process::Command::from(command).spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
        let group = ProcessGroup(pid);
        Ok(Self { role, output, child, group, watched: Some(watchdog.watch(group, role)) })
    }

    /// The child itself, whatever it has left running.
    pub async fn exited(&mut self) -> Exit {
        // Waiting fails only if the status has been lost, which must not pass for success.
        Exit(self.child.wait().await.unwrap_or(ExitStatus::from_raw(1 << 8)))
    }

    /// Sends SIGTERM and waits for the whole group. False if it had to be killed.
    pub async fn stop(&mut self, hurried: &CancellationToken) -> bool {
        let group = self.group;
        let grace = if self.role == Role::Sidecar { Duration::MAX } else { GRACE };
        group.terminate();
        let ended = match hurried.run_until_cancelled(self.ends_within(grace)).await {
            Some(ended) => ended,
            None => {
                // A second SIGTERM ends a sidecar at once, unless it takes that for an echo of the first.
                group.terminate();
                self.ends_within(HURRIED_GRACE).await
            }
        };
        if !ended {
            group.kill();
            self.ends_within(HURRIED_GRACE).await;
        }
        self.watched = None;
        ended
    }

    async fn ends_within(&mut self, limit: Duration) -> bool {
        let emptied = async {
            self.exited().await;
            while !self.group.is_empty() {
                sleep(LOOK_EVERY).await;
            }
        };
        timeout(limit, emptied).await.is_ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.watched.is_some() {
            self.group.kill();
        }
    }
}

#[derive(Clone, Copy)]
pub struct Exit(pub ExitStatus);

impl Exit {
    /// As a shell reports it: 128 and the signal's number for a process that was killed.
    pub fn code(self) -> u8 {
        self.0.code().or(self.0.signal().map(|signal| 128 + signal)).map_or(1, |code| code as u8)
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0.signal() {
            Some(signal) => write!(f, "was killed by signal {signal}"),
            None => write!(f, "exited with code {}", self.code()),
        }
    }
}
