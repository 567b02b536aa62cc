//! A mistake in the user's files: its cause, its place and its remedy.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
    /// `check` fails; the sidecar runs without whatever is broken.
    Error,
    /// The sidecar does not start either.
    Fatal,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: PathBuf,
    /// From 1; 0 if the whole file is meant.
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub(crate) fn whole(file: &Path) -> Self {
        Self { file: file.to_owned(), line: 0, column: 0 }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file.to_string_lossy()))?;
        if self.line > 0 { write!(f, ":{}:{}", self.line, self.column) } else { Ok(()) }
    }
}

/// It never holds a metadata value or a line of a file, as either may be a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub cause: String,
    pub place: Option<Place>,
    pub remedy: String,
}

impl Diagnostic {
    pub fn new(severity: Severity, cause: impl AsRef<str>, place: Option<Place>, remedy: impl AsRef<str>) -> Self {
        Self { severity, cause: printable(cause.as_ref()), place, remedy: printable(remedy.as_ref()) }
    }

    /// Cause, place and remedy on one line, for a log.
    pub fn to_line(&self) -> String {
        match &self.place {
            Some(place) => format!("{} ({place}); {}", self.cause, self.remedy),
            None => format!("{}; {}", self.cause, self.remedy),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.severity {
            Severity::Notice => "notice",
            Severity::Warning => "warning",
            Severity::Error | Severity::Fatal => "error",
        };
        writeln!(f, "{label}: {}", self.cause)?;
        if let Some(place) = &self.place {
            writeln!(f, "  --> {place}")?;
        }
        write!(f, "  help: {}", self.remedy)
    }
}

/// Keeps a name from a file from steering a terminal or forging a log line.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// The name that `written` is most likely a slip for.
pub(crate) fn closest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    let slips = (written.len() / 4).clamp(1, 3);
    known
        .into_iter()
        .filter(|name| written.len() <= 128 && name.len().abs_diff(written.len()) <= slips)
        .map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= slips)
        .min()
        .map(|(_, name)| name)
}

/// The remedy for a name that is not among `known`: the closest one, or else `advice` and the choices.
pub(crate) fn suggest<'a>(written: &str, known: impl IntoIterator<Item = &'a str> + Clone, advice: &str) -> String {
    match closest(written, known.clone()) {
        Some(name) => format!("did you mean {name:?}?"),
        None => format!("{advice} (known: {})", listed(known)),
    }
}

pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 16;
    let mut names: Vec<_> = names.into_iter().take(SHOWN + 1).collect();
    if let Some(rest) = names.get_mut(SHOWN) {
        *rest = "...";
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
