//! The tree. Scalars stay as they were typed: what one means depends on the field that reads it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::Place;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    pub line: usize,
    pub column: usize,
}

impl Mark {
    pub fn place(self, file: &Path) -> Place {
        Place { file: file.to_owned(), line: self.line, column: self.column }
    }
}

/// Cloning is cheap. Equality leaves places out.
#[derive(Clone)]
pub(crate) struct Node {
    pub mark: Mark,
    pub value: Value,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    /// `plain` means without quotes, so that YAML 1.1 may take it for a number or a boolean.
    Scalar {
        text: Arc<str>,
        plain: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub key: Arc<str>,
    pub mark: Mark,
    pub node: Node,
    /// It came through `<<`, so a later entry may replace it without that being a mistake.
    pub merged: bool,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.node == other.node
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "YAML at line {}", self.mark.line)
    }
}

impl Node {
    /// Another value at this node's place.
    pub fn with(&self, value: Value) -> Self {
        Self { mark: self.mark, value }
    }

    /// A mapping at this node's place.
    pub fn map<'a>(&self, entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let entry = |(key, node): (&str, Self)| Entry { key: key.into(), mark: node.mark, node, merged: false };
        self.with(Value::Map(entries.into_iter().map(entry).collect()))
    }

    /// Entries that are `null` are left out.
    pub fn from_json(json: &serde_json::Value) -> Self {
        let null = Self { mark: Mark::default(), value: Value::Null };
        match json {
            serde_json::Value::Null => null,
            serde_json::Value::String(text) => null.with(Value::Scalar { text: text.as_str().into(), plain: false }),
            serde_json::Value::Array(items) => {
                null.with(Value::List(items.iter().filter(|item| !item.is_null()).map(Self::from_json).collect()))
            }
            serde_json::Value::Object(entries) => {
                let written = entries.iter().filter(|(_, value)| !value.is_null());
                null.map(written.map(|(key, value)| (key.as_str(), Self::from_json(value))))
            }
            other => null.with(Value::Scalar { text: other.to_string().into(), plain: true }),
        }
    }

    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn entries(&self) -> &[Entry] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    /// Keys ignore case, and the last of several wins.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().rfind(|entry| entry.key.eq_ignore_ascii_case(key)).map(|entry| &entry.node)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value { Some(text) } else { None }
    }

    /// The boolean or number that YAML 1.1, and so daprd, takes this scalar for.
    pub fn typed(&self) -> Option<serde_json::Value> {
        let Value::Scalar { text, plain: true } = &self.value else { return None };
        match &**text {
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true.into()),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false.into()),
            text => number(text).map(Into::into),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar { text, .. } => self.typed().unwrap_or_else(|| (**text).into()),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries.iter().map(|entry| (&*entry.key, entry.node.to_json())).collect(),
        }
    }
}

fn number(text: &str) -> Option<serde_json::Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let (radix, digits) = [(16, "0x"), (2, "0b"), (8, "0o"), (8, "0")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .unwrap_or((10, unsigned));
    if let Ok(whole) = u64::from_str_radix(digits, radix).map(i128::from) {
        return serde_json::Number::from_i128(if text.starts_with('-') { -whole } else { whole });
    }
    let float: f64 = text.parse().ok()?;
    let is_whole = float.fract() == 0.0 && float.abs() < 1e15;
    if is_whole { Some((float as i64).into()) } else { serde_json::Number::from_f64(float) }
}
