use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::cleanup::at_exit;
use crate::{eventually, scratch_folder};

const SHOWN_LINES: usize = 100;

/// A child process with its output captured. It is killed on drop, and its log is shown if the test failed.
pub struct Process {
    name: String,
    child: parking_lot::Mutex<Child>,
    /// Kills a server's process group if we cannot.
    watchdog: parking_lot::Mutex<Option<Child>>,
    log: PathBuf,
    _folder: TempDir,
}

impl Process {
    pub fn spawn(name: impl Into<String>, command: &mut Command) -> Self {
        let folder = scratch_folder();
        let log = folder.path().join("log");
        let output = || File::options().create(true).append(true).open(&log).expect("a log file");
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { name: name.into(), child: child.into(), watchdog: None.into(), log, _folder: folder }
    }

    /// A process that is killed with all that it starts, and that ends with the test process even from a `static`.
    pub fn spawn_server(name: impl Into<String>, command: &mut Command) -> Self {
        let server = Self::spawn(name, command.process_group(0));
        *server.watchdog.lock() = Some(at_exit("kill -s KILL -- \"-$1\"", server.id().to_string()));
        server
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
        if let Some(mut watchdog) = self.watchdog.lock().take() {
            let _may_have_ended = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _gone_either_way = watchdog.kill().and_then(|()| watchdog.wait());
        }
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

    /// Shows the end of the log if this thread's test is failing. For a shared server, which is never dropped.
    pub fn show_log_on_failure(&self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- log of {} ---\n{}", self.name, lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        self.show_log_on_failure();
    }
}
