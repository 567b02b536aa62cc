//! A diagnostic, told once however many apps it concerns.

use std::collections::HashMap;
use std::fmt;

use pillion_config::{Diagnostic, listed, printable};
use serde::{Serialize, Serializer};

#[derive(Debug)]
pub struct Finding {
    pub diagnostic: Diagnostic,
    /// Empty unless it concerns only some of several apps.
    pub app_ids: Vec<String>,
}

impl Finding {
    /// Each diagnostic comes with its app, of `apps` in all, or with "" for no app in particular.
    pub(crate) fn merge<'a>(found: impl IntoIterator<Item = (&'a str, Diagnostic)>, apps: usize) -> Vec<Self> {
        let mut by_diagnostic = HashMap::<_, Vec<String>>::new();
        for (app, diagnostic) in found {
            by_diagnostic.entry(diagnostic).or_default().push(app.to_owned());
        }
        let finding = |(diagnostic, mut app_ids): (_, Vec<String>)| {
            app_ids.dedup();
            if app_ids.len() >= apps || app_ids.iter().any(String::is_empty) {
                app_ids.clear();
            }
            Self { diagnostic, app_ids }
        };
        let mut findings: Vec<_> = by_diagnostic.into_iter().map(finding).collect();
        findings.sort_by_cached_key(|Self { diagnostic, .. }| (diagnostic.place.clone(), diagnostic.to_line()));
        findings
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostic.fmt(f)?;
        if self.app_ids.is_empty() {
            return Ok(());
        }
        write!(f, "\n  apps: {}", printable(&listed(self.app_ids.iter().map(String::as_str))))
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Diagnostic { severity, cause, place, remedy, example } = &self.diagnostic;
        let position = place.as_ref().filter(|place| place.line > 0);
        serde_json::json!({
            "severity": severity.label(),
            "cause": cause,
            "file": place.as_ref().map(|place| place.file.to_string_lossy()),
            "line": position.map(|place| place.line),
            "column": position.map(|place| place.column),
            "remedy": remedy,
            "example": (!example.is_empty()).then(|| example.join("\n")),
            "appIds": self.app_ids,
        })
        .serialize(serializer)
    }
}
