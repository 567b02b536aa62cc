//! A mistake in the user's files: its cause, its place and its remedy.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    Notice,
    Warning,
    /// `check` fails; the sidecar runs without whatever is broken.
    Error,
    /// The sidecar does not start either.
    Fatal,
}

impl Severity {
    pub fn label(self) -> &'static str {
        match self {
            Self::Notice => "notice",
            Self::Warning => "warning",
            Self::Error | Self::Fatal => "error",
        }
    }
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

/// It never holds a line of a file, nor a metadata value that may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub severity: Severity,
    pub cause: String,
    pub place: Option<Place>,
    pub remedy: String,
    /// Lines of YAML that carry out the remedy; most have none.
    pub example: Box<[String]>,
}

impl Diagnostic {
    pub fn new(severity: Severity, cause: impl AsRef<str>, place: Option<Place>, remedy: impl AsRef<str>) -> Self {
        let (cause, remedy) = (printable(cause.as_ref()), printable(remedy.as_ref()));
        Self { severity, cause, place, remedy, example: Box::default() }
    }

    /// A failed export leaves one, and whatever it was to hold is missing without another sign.
    pub(crate) fn empty_file(file: &Path) -> Self {
        Self::new(Severity::Warning, "this file is empty", Some(Place::whole(file)), "restore or remove it")
    }

    /// Cause, place and remedy on one line, for a log.
    pub fn to_line(&self) -> String {
        let place = self.place.as_ref().map(|place| format!(" ({place})")).unwrap_or_default();
        let example: String = self.example.iter().map(|line| format!(" | {}", line.trim_start())).collect();
        format!("{}{place}; {}{example}", self.cause, self.remedy)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.severity.label(), self.cause)?;
        if let Some(place) = &self.place {
            writeln!(f, "  --> {place}")?;
        }
        write!(f, "  help: {}", self.remedy)?;
        self.example.iter().try_for_each(|line| write!(f, "\n    {line}"))
    }
}

/// Control characters, and those that break a line or turn its direction.
pub fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Keeps a user's text from steering a terminal or forging a log line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_terminal(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// The name that `written` is most likely a slip for.
pub fn closest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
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
pub fn suggest<'a>(written: &str, known: impl IntoIterator<Item = &'a str> + Clone, advice: &str) -> String {
    match closest(written, known.clone()) {
        Some(name) => format!("did you mean {name:?}?"),
        None => format!("{advice} (known: {})", listed(known)),
    }
}

/// The first few names, for a message.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 16;
    let mut names: Vec<_> = names.into_iter().take(SHOWN + 1).collect();
    if let Some(rest) = names.get_mut(SHOWN) {
        *rest = "...";
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
