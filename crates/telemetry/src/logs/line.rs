//! One event as a line of text or JSON.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use jiff::Timestamp;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use super::LogLevel;

pub struct Record {
    pub level: LogLevel,
    pub scope: &'static str,
    message: String,
    pub fields: BTreeMap<&'static str, Value>,
}

impl Record {
    pub fn of(event: &Event<'_>) -> Self {
        let level = match *event.metadata().level() {
            Level::ERROR => LogLevel::Error,
            Level::WARN => LogLevel::Warn,
            Level::INFO => LogLevel::Info,
            _ => LogLevel::Debug,
        };
        let mut record =
            Self { level, scope: event.metadata().target(), message: String::new(), fields: BTreeMap::new() };
        event.record(&mut record);
        record
    }

    /// What tells this record from another of its call site.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.fields.values().filter_map(Value::as_str).chain([self.message.as_str()])
    }

    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(text)) => self.message = text,
            ("fatal", Value::Bool(true)) => self.level = LogLevel::Fatal,
            (name, value) => drop(self.fields.insert(name, value)),
        }
    }
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }
    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field, value);
    }
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }
}

pub struct Format {
    pub json: bool,
    pub brief: bool,
    pub app_id: String,
    pub instance: String,
}

impl Format {
    /// `time`, `level` and `msg`, then the other keys in alphabetical order.
    pub fn line(&self, Record { level, scope, message, mut fields }: Record, time: Timestamp) -> String {
        let level = match level {
            LogLevel::Debug => "debug",
            LogLevel::Info => "info",
            LogLevel::Warn => "warning",
            LogLevel::Error => "error",
            LogLevel::Fatal => "fatal",
        };
        if self.brief {
            let fields: String = fields.iter().map(|(key, value)| format!(" {key}={}", quoted(value))).collect();
            return format!("{level}: {}{fields}\n", pillion_config::printable(&message));
        }
        for (key, value) in [
            ("app_id", self.app_id.as_str()),
            ("instance", &self.instance),
            ("scope", &scope.replace("pillion_", "pillion.").replace("::", ".")),
            ("type", "log"),
            ("ver", env!("CARGO_PKG_VERSION")),
        ] {
            fields.entry(key).or_insert_with(|| value.into());
        }
        let first = [("time", format!("{time:.9}").into()), ("level", level.into()), ("msg", message.into())];
        let pairs = first.into_iter().chain(fields).map(|(key, value)| match value {
            _ if self.json => format!("\"{key}\":{}", quoted(&value)),
            Value::String(text) if is_bare(&text) => format!("{key}={text}"),
            _ => format!("{key}={}", quoted(&value)),
        });
        let pairs: Vec<_> = pairs.collect();
        if self.json { format!("{{{}}}\n", pairs.join(",")) } else { pairs.join(" ") + "\n" }
    }
}

fn is_bare(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/@^+".contains(&byte))
}

/// As JSON, with the characters that JSON allows but terminals and editors act on escaped as well.
fn quoted(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}
