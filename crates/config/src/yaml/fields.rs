//! Typed reading of a tree. A bad value reads as not written and is reported, so one pass finds every mistake.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::str::FromStr;

use super::node::{Entry, Mark, Node, Value};
use super::parse::NO_BREAK_SPACE;
use crate::diagnostic::{closest, suggest};
use crate::{Diagnostic, Place, Severity};

/// Collects what is wrong with one resource.
pub(crate) struct Report<'a> {
    file: &'a Path,
    /// Starts each cause: `component "orders"`.
    subject: String,
    /// The severity of a mistake that makes the resource unusable.
    failure: Severity,
    failed: Cell<bool>,
    diagnostics: RefCell<Vec<Diagnostic>>,
}

impl<'a> Report<'a> {
    pub fn new(file: &'a Path, subject: impl Into<String>, failure: Severity) -> Self {
        Self { file, subject: subject.into(), failure, failed: Cell::new(false), diagnostics: RefCell::default() }
    }

    pub fn root(&'a self, node: &'a Node) -> Field<'a> {
        Field { report: self, name: "the document", mark: node.mark, node: Some(node) }
    }

    pub fn failed(&self) -> bool {
        self.failed.get()
    }

    /// Gives the last diagnostic YAML to copy.
    pub fn add_example(&self, lines: Vec<String>) {
        if let Some(last) = self.diagnostics.borrow_mut().last_mut() {
            last.example = lines.into();
        }
    }

    pub fn finish(self) -> Vec<Diagnostic> {
        self.diagnostics.into_inner()
    }
}

/// A value, or the place where one is missing. `null` counts as missing.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    report: &'a Report<'a>,
    pub name: &'a str,
    mark: Mark,
    node: Option<&'a Node>,
}

/// A mapping whose keys have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub Field<'a>);

impl<'a> Fields<'a> {
    pub fn get(self, name: &'a str) -> Field<'a> {
        self.0.peek(name)
    }
}

impl<'a> Field<'a> {
    pub fn node(self) -> Option<&'a Node> {
        self.node.filter(|node| node.value != Value::Null)
    }

    pub fn is_written(self) -> bool {
        self.node().is_some()
    }

    pub fn place(self) -> Place {
        self.mark.place(self.report.file)
    }

    /// Reports a mistake that leaves the resource usable.
    pub fn note(self, severity: Severity, cause: impl AsRef<str>, remedy: impl AsRef<str>) {
        let cause = format!("{}: {}", self.report.subject, cause.as_ref());
        self.report.diagnostics.borrow_mut().push(Diagnostic::new(severity, cause, Some(self.place()), remedy));
    }

    pub fn warn(self, cause: impl AsRef<str>, remedy: impl AsRef<str>) {
        self.note(Severity::Warning, cause, remedy);
    }

    /// Reports a mistake that makes the resource unusable.
    pub fn fail(self, cause: impl AsRef<str>, remedy: impl AsRef<str>) {
        self.fail_as(self.report.failure, cause, remedy);
    }

    pub fn fail_as(self, severity: Severity, cause: impl AsRef<str>, remedy: impl AsRef<str>) {
        self.report.failed.set(true);
        self.note(severity, cause, remedy);
    }

    fn expect(self, expected: &str) {
        self.fail(format!("{} has an invalid value", self.name), format!("write {expected}"));
    }

    /// A field of this mapping, without a look at its other keys.
    pub fn peek(self, name: &'a str) -> Self {
        let mark = self.node().map_or(self.mark, |node| node.mark);
        let node = self.node.and_then(|node| node.get(name));
        Self { name, node, mark: node.map_or(mark, |node| node.mark), ..self }
    }

    /// A mapping with these keys, which ignore case.
    pub fn fields(self, known: &[&str]) -> Fields<'a> {
        self.check_keys(known, |key| format!("unknown field {key:?} is ignored"))
    }

    /// As [`Self::fields`], where a stray key may be a piece of a secret, as in `{value: pass,word}`.
    pub fn secret_fields(self, known: &[&str]) -> Fields<'a> {
        self.check_keys(known, |key| match closest(key, known.iter().copied()) {
            Some(_) => format!("unknown field {key:?} is ignored"),
            None => "an unknown field is ignored".into(),
        })
    }

    fn check_keys(self, known: &[&str], unknown: impl Fn(&str) -> String) -> Fields<'a> {
        let mut seen = vec![false; known.len()];
        for Entry { key, mark, merged, .. } in self.map() {
            let at = Self { mark: *mark, ..self };
            match known.iter().position(|name| name.eq_ignore_ascii_case(key)) {
                None => {
                    at.warn(unknown(key), suggest(key, known.iter().copied(), "remove it or check its indentation"))
                }
                Some(index) if seen[index] => at.warn(format!("{key} is repeated; the last one counts"), "keep one"),
                Some(index) => seen[index] = !merged,
            }
        }
        Fields(self)
    }

    fn map(self) -> &'a [Entry] {
        let Some(node) = self.node() else { return &[] };
        if node.text().is_some_and(|text| text.contains(NO_BREAK_SPACE)) {
            self.fail(format!("{} has a no-break space", self.name), "replace each with a plain space");
        } else if !matches!(node.value, Value::Map(_)) {
            self.expect("a mapping, with `key: value` on each line");
        }
        node.entries()
    }

    /// The values of a mapping whose keys the user chooses, each named by its key.
    pub fn entries(self) -> impl Iterator<Item = Self> {
        self.map().iter().map(move |entry| Self { name: &entry.key, mark: entry.mark, node: Some(&entry.node), ..self })
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let items: &[Node] = match self.node().map(|node| &node.value) {
            Some(Value::List(items)) => items,
            Some(_) => {
                self.expect("a list, with `- ` before each item");
                &[]
            }
            None => &[],
        };
        items.iter().map(move |node| Self { mark: node.mark, node: Some(node), ..self })
    }

    /// Any scalar, as it was typed. Empty text counts as missing.
    pub fn text(self) -> Option<&'a str> {
        let text = self.node()?.text();
        if text.is_none() {
            self.expect("text, in quotes if it starts with { or [");
        }
        text.filter(|text| !text.is_empty())
    }

    pub fn required(self) -> Option<&'a str> {
        if self.node().is_none_or(|node| node.text() == Some("")) {
            self.fail(format!("{} is missing", self.name), format!("add `{}: ...` here", self.name));
        }
        self.text()
    }

    pub fn string(self) -> String {
        self.text().unwrap_or_default().to_owned()
    }

    pub fn strings(self) -> Vec<String> {
        self.items().map(Self::string).collect()
    }

    /// `expected` completes "write ...".
    pub fn parse<T>(self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let value = parse(self.text()?.trim());
        if value.is_none() {
            self.expect(expected);
        }
        value
    }

    pub fn flag(self) -> Option<bool> {
        self.parse("true or false", pillion_core::parse_flag)
    }

    pub fn number<T: FromStr>(self, expected: &str) -> Option<T> {
        self.parse(expected, |text| text.parse().ok().or_else(|| self.node?.typed()?.to_string().parse().ok()))
    }

    /// One of `choices`, in any case.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?.trim();
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        if chosen.is_none() {
            let remedy = suggest(text, choices.iter().map(|(name, _)| *name), "choose another");
            self.fail(format!("{} has an invalid value", self.name), remedy);
        }
        chosen.map(|(_, value)| *value)
    }
}
