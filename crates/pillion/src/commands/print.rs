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
    pub fn of(line: impl Display) -> Self {
        let mut page = Self::default();
        page.line(line);
        page
    }

    pub fn escaped(text: String) -> Self {
        Self(text)
    }

    pub fn on_a_clear_screen() -> Self {
        Self("\x1b[H\x1b[2J".into())
    }

    pub fn json_line(report: &impl Serialize) -> Result<Self> {
        // A line break can only be white space inside a payload.
        Ok(Self::of_json(&serde_json::to_string(report)?.replace('\n', " ")))
    }

    /// JSON escapes only the first 32 control characters. The others can stand only in strings, where `\u` means the same.
    fn of_json(json: &str) -> Self {
        let mut page = Self::default();
        for c in json.chars().chain(['\n']) {
            match c {
                // Only as white space inside a payload.
                '\r' => page.0.push(' '),
                ' '.. if steers_terminal(c) => page.0 += &format!("\\u{:04x}", u32::from(c)),
                _ => page.0.push(c),
            }
        }
        page
    }

    pub fn line(&mut self, line: impl Display) {
        self.0 += printable(&line.to_string()).trim_end();
        self.0.push('\n');
    }

    /// Text of several lines that has been escaped already, then an empty line.
    pub fn paragraph(&mut self, text: impl Display) {
        let _ = writeln!(self.0, "{text}\n");
    }

    /// Cells beyond the head's are left out.
    pub fn table(&mut self, head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        let rows = rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
        let rows: Vec<Vec<_>> = [head.iter().map(|&name| name.into()).collect()].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST);
        let widths: Vec<_> = (0..head.len()).map(width).collect();
        for row in &rows {
            self.line(row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>());
        }
    }

    /// The start of each text that there is, under a message's first line.
    pub fn details<'a>(&mut self, details: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) {
        for (label, text) in details.into_iter().filter_map(|(label, text)| Some((label, text?))) {
            self.line(format_args!("    {label:9} {}", shortened(text, DETAIL_SHOWN)));
        }
    }

    /// A reader that has gone, as `head` does, is no error.
    pub fn print(self) -> Result<()> {
        self.offer().map(drop)
    }

    /// False if the reader has gone.
    pub fn offer(self) -> Result<bool> {
        match io::stdout().write_all(self.0.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            written => written.map(|()| true).context("cannot write the report"),
        }
    }
}

/// A longer cell pushes its own row aside, and no other.
const WIDEST: usize = 60;
const DETAIL_SHOWN: usize = 200;

pub fn json(report: &impl Serialize) -> Result<()> {
    Page::of_json(&serde_json::to_string_pretty(report)?).print()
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
