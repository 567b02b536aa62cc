//! Reports on standard output, and remarks on standard error. No user's text can steer the terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anyhow::{Context, Result};
use pillion_config::{printable, steers_terminal};
use serde::Serialize;

/// Text for standard output.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, line: impl Display) {
        self.0 += printable(&line.to_string()).trim_end();
        self.0.push('\n');
    }

    /// Text of several lines that has been escaped already, then an empty line.
    pub fn paragraph(&mut self, text: impl Display) {
        let _ = writeln!(self.0, "{text}\n");
    }

    pub fn table<const N: usize>(&mut self, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
        let rows: Vec<_> = [head.map(String::from)].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST);
        let widths: [usize; N] = std::array::from_fn(width);
        for row in &rows {
            self.line(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>());
        }
    }

    /// A reader that has gone, as `head` does, is no error.
    pub fn print(self) -> Result<()> {
        match io::stdout().write_all(self.0.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the report"),
        }
    }
}

/// A longer cell pushes its own row aside, and no other.
const WIDEST: usize = 60;

/// JSON escapes only the first 32 control characters. The others can stand only in strings, where `\u` means the same.
pub fn json(report: &impl Serialize) -> Result<()> {
    let mut page = Page::default();
    for c in serde_json::to_string_pretty(report)?.chars().chain(['\n']) {
        match c {
            // Only as white space inside a payload.
            '\r' => page.0.push(' '),
            ' '.. if steers_terminal(c) => write!(page.0, "\\u{:04x}", u32::from(c))?,
            _ => page.0.push(c),
        }
    }
    page.print()
}

pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Diagnostics escape their own text.
pub fn diagnostic(diagnostic: &impl Display) {
    let _ = writeln!(io::stderr(), "{diagnostic}\n");
}

/// `3 letters`, `1 letter`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The start of a long text.
pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
