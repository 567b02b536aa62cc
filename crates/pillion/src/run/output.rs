//! Children's output on its way to the console and to log files, and the run's own notes.
//!
//! Threads do the writing, so a console that is slow never keeps the run from acting on a signal.
//! Failed writes to the console are ignored: its reader has gone, and the apps carry on.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use pillion_config::{LogDestination, RunApp};
use tokio_util::sync::CancellationToken;

use super::supervisor::Run;

/// A longer line reaches the console in pieces, and the log file whole.
const LONGEST_LINE: u64 = 1 << 20;
/// How long to wait for more from a pipe that a process outside the child's group keeps open.
const STRAY_WRITER_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    App,
    Sidecar,
    Daprd,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::App => "app",
            Self::Sidecar => "sidecar",
            Self::Daprd => "daprd",
        })
    }
}

pub fn print_note(note: &str) {
    let _ = io::stderr().write_all(format!("{note}\n").as_bytes());
}

/// What the run itself has to say, on standard error.
pub struct Notes {
    queue: mpsc::Sender<String>,
    printed: CancellationToken,
}

impl Notes {
    pub fn start() -> io::Result<Self> {
        let (queue, notes) = mpsc::channel::<String>();
        Ok(Self { queue, printed: in_thread(move || notes.iter().for_each(|note| print_note(&note)))? })
    }

    pub fn say(&self, note: impl fmt::Display) {
        let _ = self.queue.send(format!("== PILLION == {note}"));
    }

    pub async fn flush(self) {
        drop(self.queue);
        self.printed.cancelled().await;
    }
}

/// The token fires when the work has ended.
fn in_thread(work: impl FnOnce() + Send + 'static) -> io::Result<CancellationToken> {
    let ended = CancellationToken::new();
    let on_end = ended.clone().drop_guard();
    std::thread::Builder::new().spawn(move || {
        work();
        drop(on_end);
    })?;
    Ok(ended)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shown {
    Everything,
    Problems,
    Nothing,
}

/// Where one child's lines go.
pub struct Log {
    prefix: String,
    shown: Shown,
    to_stderr: bool,
    file: Option<(PathBuf, File)>,
}

impl Log {
    /// `label` is the app's id, with the replica's number if it is scaled.
    pub fn open(run: &Run, app: &RunApp, label: &str, role: Role) -> Result<Self> {
        let (files_by_default, to_stderr) = (run.plan.run_file.is_some(), run.plan.is_introduction);
        let written = if role == Role::App { app.app_log_destination } else { app.sidecar_log_destination };
        let prefix = format!("== {} - {label} == ", role.to_string().to_uppercase());
        let shown = match written {
            Some(LogDestination::File) => Shown::Nothing,
            Some(LogDestination::FileAndConsole) => Shown::Everything,
            None if files_by_default && role != Role::App => Shown::Problems,
            None if files_by_default => Shown::Everything,
            None | Some(LogDestination::Console) => {
                return Ok(Self { prefix, shown: Shown::Everything, to_stderr, file: None });
            }
        };
        let started = run.started.strftime("%Y%m%d%H%M%S");
        let path = app.dir.join(".dapr/logs").join(format!("{label}_{role}_{started}.log"));
        match append_to(&path).with_context(|| format!("cannot write the log file {path:?}")) {
            Ok(file) => Ok(Self { prefix, shown, to_stderr, file: Some((path, file)) }),
            Err(error) if written.is_some() => Err(error),
            Err(error) => {
                run.notes.say(format_args!("warning: {error:#}; logging to the console alone"));
                Ok(Self { prefix, shown, to_stderr, file: None })
            }
        }
    }

    /// Returns the pipe for the child to write to.
    pub fn start(mut self) -> io::Result<(PipeWriter, Relay)> {
        let (reader, writer) = io::pipe()?;
        let file = self.file.as_ref().map(|(path, _)| path.clone());
        let reading = Arc::new(AtomicBool::new(false));
        let is_reading = reading.clone();
        let ended = in_thread(move || {
            let mut reader = BufReader::new(reader);
            loop {
                let mut line = Vec::new();
                is_reading.store(true, Ordering::Relaxed);
                let Ok(1..) = (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line) else { return };
                is_reading.store(false, Ordering::Relaxed);
                self.write(&line);
            }
        })?;
        Ok((writer, Relay { file, reading, ended }))
    }

    fn write(&mut self, line: &[u8]) {
        if let Some((path, file)) = &mut self.file
            && let Err(error) = file.write_all(line)
        {
            print_note(&format!("{}cannot write to {path:?}: {error}; logging to the console alone", self.prefix));
            (self.file, self.shown) = (None, Shown::Everything);
        }
        if self.shown == Shown::Everything || self.shown == Shown::Problems && !is_routine(line) {
            let text = line.strip_suffix(b"\n").unwrap_or(line);
            let line = [self.prefix.as_bytes(), text, b"\n"].concat();
            let _ = if self.to_stderr { io::stderr().write_all(&line) } else { io::stdout().write_all(&line) };
        }
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().create(true).append(true).open(path)
}

/// True for a log line, in text or JSON, of a level below warning. A crash report has no level.
fn is_routine(line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let marker = if line.starts_with('{') { "\"level\":\"" } else { " level=" };
    line.split_once(marker).is_some_and(|(_, level)| level.starts_with("info") || level.starts_with("debug"))
}

/// The thread that copies one child's output.
pub struct Relay {
    pub file: Option<PathBuf>,
    reading: Arc<AtomicBool>,
    ended: CancellationToken,
}

impl Relay {
    /// Waits until the last words of a child that has ended are out.
    pub async fn flushed(&self) {
        let mut quiet_rounds = 0;
        while quiet_rounds < 2 && tokio::time::timeout(STRAY_WRITER_WAIT, self.ended.cancelled()).await.is_err() {
            quiet_rounds = if self.reading.load(Ordering::Relaxed) { quiet_rounds + 1 } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_routine;

    #[test]
    fn only_the_level_decides_what_is_routine() {
        assert!(is_routine(br#"time="now" level=info msg="no level=error here""#));
        assert!(is_routine(br#"{"app_id":"a","level":"debug","msg":"x"}"#));
        assert!(!is_routine(br#"time="now" level=warning msg="a level=info b""#));
        assert!(!is_routine(br#"{"level":"error","msg":" level=info"}"#));
        assert!(!is_routine(b"thread 'main' panicked"));
    }
}
