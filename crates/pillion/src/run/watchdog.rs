//! A process that stops the children if the run is killed before it can.
//!
//! The run tells it of each process group through a pipe, one line each: `sidecar ID`, `app ID`,
//! `daprd ID` or `ended ID`. However the run ends, the kernel closes that pipe.

use std::collections::HashMap;
use std::io::{self, PipeWriter, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::Instant;

use rustix::process::Pid;
use tokio::process::{Child, Command};

use super::output::Role;
use super::process::{GRACE, LOOK_EVERY, ProcessGroup};

pub struct Watchdog {
    child: Child,
    pipe: Arc<PipeWriter>,
}

/// Dropping it tells the watchdog that the group has ended.
pub struct Watched {
    pipe: Weak<PipeWriter>,
    group: ProcessGroup,
}

impl Watchdog {
    /// It also removes `scratch` at the end.
    pub fn start(pillion: &Path, scratch: &Path) -> io::Result<Self> {
        let (reader, pipe) = io::pipe()?;
        let mut command = Command::new(pillion);
        command.args(["run", "--watchdog"]).arg(scratch).process_group(0);
        let child = command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, pipe: Arc::new(pipe) })
    }

    pub fn watch(&self, group: ProcessGroup, role: Role) -> Watched {
        let watched = Watched { pipe: Arc::downgrade(&self.pipe), group };
        watched.tell(&role.to_string());
        watched
    }

    pub async fn dismiss(mut self) {
        drop(self.pipe);
        let _ = self.child.wait().await;
    }
}

impl Watched {
    fn tell(&self, news: &str) {
        if let Some(pipe) = self.pipe.upgrade() {
            // If someone has killed the watchdog, the run goes on without one.
            let _ = (&*pipe).write_all(format!("{news} {}\n", self.group.0.as_raw_nonzero()).as_bytes());
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.tell("ended");
    }
}

/// The watchdog's own side. The order is the run's, but a drain has a limit: nobody is left to hurry it.
pub fn keep_watch(scratch: &Path) {
    let mut latest = HashMap::new();
    for line in io::stdin().lines().map_while(Result::ok) {
        if let Some((news, id)) = line.split_once(' ')
            // To kill(2), group 1 means every process.
            && let Ok(id @ 2..) = id.parse::<i32>()
        {
            match news {
                "ended" => latest.remove(&id),
                role => latest.insert(id, role.to_owned()),
            };
        }
    }
    for role in [Role::Sidecar, Role::App, Role::Daprd] {
        let ids = latest.iter().filter(|(_, news)| **news == role.to_string()).map(|(id, _)| *id);
        stop(ids.filter_map(Pid::from_raw).map(ProcessGroup).collect());
    }
    // Only what a run made, whatever path the flag was given.
    if scratch.file_name().is_some_and(|name| name.to_string_lossy().starts_with(pillion_ops::RunFolder::PREFIX)) {
        let _ = std::fs::remove_dir_all(scratch);
    }
}

fn stop(mut groups: Vec<ProcessGroup>) {
    groups.iter().for_each(|group| group.terminate());
    let start = Instant::now();
    while !groups.is_empty() && start.elapsed() < GRACE {
        std::thread::sleep(LOOK_EVERY);
        groups.retain(|group| !group.is_empty());
    }
    groups.iter().for_each(|group| group.kill());
}
