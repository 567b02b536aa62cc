//! A `tracing` subscriber that writes one line for each event.
//!
//! An event's target is its `scope`, and only targets that start with `pillion` or `dapr` are
//! written: a dependency's events may hold secrets. An error with `fatal = true` has the level `fatal`.

mod line;
mod repeats;

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Instant;

use parking_lot::Mutex;
use pillion_config::{Diagnostic, Severity};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

use line::{Format, Record};
use repeats::Repeats;

/// Where the user asked for every line, or each line is a different mistake to correct.
const UNLIMITED_SCOPES: [&str; 3] = ["pillion.api_log", "pillion.config", SPAN_SCOPE];

/// The scope of spans that `tracing.stdout` prints.
pub(crate) const SPAN_SCOPE: &str = "pillion.span";

#[derive(Clone, Debug, Default)]
pub struct LogOptions {
    pub app_id: String,
    pub level: LogLevel,
    pub json: bool,
    /// Without the time or the process's details, as a command's own remarks are.
    pub brief: bool,
    /// Empty means standard output.
    pub outputs: Vec<LogOutput>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
    Fatal,
}

impl FromStr for LogLevel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "debug" => Ok(Self::Debug),
            "info" => Ok(Self::Info),
            "warn" | "warning" => Ok(Self::Warn),
            "error" => Ok(Self::Error),
            "fatal" => Ok(Self::Fatal),
            _ => Err(format!("{text:?} is not a log level: use debug, info, warn, error or fatal")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogOutput {
    Stdout,
    Stderr,
    /// Appended to.
    File(PathBuf),
}

impl FromStr for LogOutput {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Err("a log output is empty: use stdout, stderr or the path of a file".into()),
            name if name.eq_ignore_ascii_case("stdout") => Ok(Self::Stdout),
            name if name.eq_ignore_ascii_case("stderr") => Ok(Self::Stderr),
            path => Ok(Self::File(path.into())),
        }
    }
}

impl LogOutput {
    fn open(&self) -> io::Result<Box<dyn Write + Send>> {
        Ok(match self {
            Self::Stdout => Box::new(io::stdout()),
            Self::Stderr => Box::new(io::stderr()),
            Self::File(path) => Box::new(File::options().create(true).append(true).open(path).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot open the log file {}: {error}", path.display()))
            })?),
        })
    }
}

/// Installs the process's logger. A line is written before its macro returns, so none is lost at exit.
pub fn init_logs(options: LogOptions) -> io::Result<()> {
    tracing::subscriber::set_global_default(Logger::new(options)?).map_err(io::Error::other)
}

/// Logs a mistake in the user's resources, at the level of its severity.
pub fn log_diagnostic(diagnostic: &Diagnostic) {
    let line = diagnostic.to_line();
    match diagnostic.severity {
        Severity::Notice => tracing::info!(target: "pillion.config", "{line}"),
        Severity::Warning => tracing::warn!(target: "pillion.config", "{line}"),
        Severity::Error | Severity::Fatal => tracing::error!(target: "pillion.config", "{line}"),
    }
}

struct Logger {
    level: LogLevel,
    format: Format,
    repeats: Mutex<Repeats>,
    outputs: Mutex<Vec<Box<dyn Write + Send>>>,
}

impl Logger {
    fn new(LogOptions { app_id, level, json, brief, mut outputs }: LogOptions) -> io::Result<Self> {
        if outputs.is_empty() {
            outputs.push(LogOutput::Stdout);
        }
        let distinct = outputs.iter().enumerate().filter(|(index, output)| !outputs[..*index].contains(output));
        let outputs = distinct.map(|(_, output)| output.open()).collect::<io::Result<_>>()?;
        let instance = hostname::get().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            level,
            format: Format { json, brief, app_id, instance },
            repeats: Mutex::default(),
            outputs: Mutex::new(outputs),
        })
    }

    fn filter(&self) -> LevelFilter {
        match self.level {
            LogLevel::Debug => LevelFilter::DEBUG,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Error | LogLevel::Fatal => LevelFilter::ERROR,
        }
    }
}

impl Subscriber for Logger {
    /// `tracing` asks once for each call site, and remembers the answer.
    fn enabled(&self, site: &Metadata<'_>) -> bool {
        let ours = site.target().starts_with("pillion") || site.target().starts_with("dapr");
        ours && !site.is_span() && *site.level() <= self.filter()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.filter())
    }

    fn event(&self, event: &Event<'_>) {
        let mut record = Record::of(event);
        if record.level < self.level {
            return;
        }
        if !UNLIMITED_SCOPES.contains(&record.scope) {
            match self.repeats.lock().admit(event.metadata().callsite(), record.texts(), Instant::now()) {
                None => return,
                Some(0) => {}
                Some(suppressed) => drop(record.fields.insert("suppressed", suppressed.into())),
            }
        }
        let line = self.format.line(record, jiff::Timestamp::now());
        for output in self.outputs.lock().iter_mut() {
            // A closed pipe or a full disk has nowhere to be reported, and must not stop deliveries.
            let _ = output.write_all(line.as_bytes());
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use tracing::{debug, error, info, warn};

    use super::*;

    fn logged(level: LogLevel, json: bool, emit: impl FnOnce()) -> Vec<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let outputs = vec![LogOutput::File(file.path().into()); 2];
        let logger = Logger::new(LogOptions { app_id: "worker".into(), level, json, brief: false, outputs }).unwrap();
        tracing::subscriber::with_default(logger, emit);
        std::fs::read_to_string(file).unwrap().lines().map(String::from).collect()
    }

    #[test]
    fn text_has_daprds_order_and_cannot_forge_a_line() {
        let lines = logged(LogLevel::Info, false, || {
            warn!(target: "pillion.test", topic = "a b", code = 7, "say \"x\"\nlevel=fatal \x1b[2J\u{9b}");
        });
        let [line] = &lines[..] else { panic!("{lines:?}") };
        let start = r#"Z" level=warning msg="say \"x\"\nlevel=fatal \u001b[2J\u009b" app_id=worker code=7 instance="#;
        assert!(line.starts_with("time=\"20") && line.contains(start), "{line}");
        assert!(line.contains(r#" scope=pillion.test topic="a b" type=log ver="#), "{line}");
    }

    #[test]
    fn a_brief_line_cannot_forge_another_either() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let outputs = vec![LogOutput::File(file.path().into())];
        let logger = Logger::new(LogOptions { brief: true, outputs, ..LogOptions::default() }).unwrap();
        tracing::subscriber::with_default(logger, || warn!(target: "pillion.test", topic = "a\n", "x\nerror: y"));
        assert_eq!(std::fs::read_to_string(file).unwrap(), "warning: x\\nerror: y topic=\"a\\n\"\n");
    }

    #[test]
    fn json_keeps_values_and_their_types() {
        let lines = logged(LogLevel::Debug, true, || debug!(target: "pillion.test", code = 204, "a\n\u{9b}é"));
        let line: Value = serde_json::from_str(&lines[0]).unwrap();
        assert_eq!((&line["msg"], &line["code"]), (&"a\n\u{9b}é".into(), &204.into()));
        assert_eq!((&line["level"], &line["app_id"]), (&"debug".into(), &"worker".into()));
    }

    #[test]
    fn lower_levels_and_dependencies_are_left_out() {
        let lines = logged("FATAL".parse().unwrap(), false, || {
            info!("hidden");
            error!("hidden");
            error!(target: "h2::codec", fatal = true, "hidden");
            error!(fatal = true, "shown");
        });
        assert!(lines.len() == 1 && lines[0].contains("level=fatal msg=shown"), "{lines:?}");
        assert!("loud".parse::<LogLevel>().unwrap_err().contains("use debug"));
    }

    #[test]
    fn floods_are_cut_short_except_in_the_api_log() {
        assert!(logged(LogLevel::Info, false, || (0..1000).for_each(|_| info!("again"))).len() < 200);
        let api_log = || (0..1000).for_each(|_| info!(target: "pillion.api_log", "again"));
        assert_eq!(logged(LogLevel::Info, false, api_log).len(), 1000);
    }

    #[test]
    fn a_file_that_cannot_be_opened_is_named() {
        let outputs = vec!["/no/such/dir/log".parse().unwrap()];
        let error = Logger::new(LogOptions { outputs, ..LogOptions::default() }).err().unwrap();
        assert!(error.to_string().contains("/no/such/dir/log"));
    }
}
