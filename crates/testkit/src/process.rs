use std::process::{Child, Command, ExitStatus, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use crate::eventually;

const SHOWN_LINES: usize = 100;

/// A child process with its output captured. It is killed on drop, and its log is shown if the test failed.
pub struct Process {
    name: String,
    child: parking_lot::Mutex<Child>,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(name: impl Into<String>, command: &mut Command) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().expect("a log file");
        let output = || log.as_file().try_clone().expect("a handle on the log file");
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { name: name.into(), child: child.into(), log }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).expect("the log file")).into_owned()
    }

    /// Waits until the log holds `text`.
    pub async fn logged(&self, text: &str) {
        eventually(&format!("{} to log {text:?}", self.name), async || {
            let exit = self.exit_status();
            let found = self.log().contains(text);
            assert!(found || exit.is_none(), "{} ended ({exit:?}) without logging {text:?}", self.name);
            found
        })
        .await;
    }

    pub fn signal(&self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "{} has already ended", self.name);
        kill_process(Pid::from_child(&self.child.lock()), signal).expect("a signal to our own child");
    }

    /// `kill -9`, and returns once the process is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _gone_either_way = child.kill().and_then(|()| child.wait());
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("the state of our own child")
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), async || self.exit_status().is_some()).await;
        self.exit_status().expect("it has exited")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- log of {} ---\n{}", self.name, lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"));
        }
    }
}
