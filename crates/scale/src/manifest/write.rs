//! A tree as YAML or Bicep. Whatever a string holds, it is read back as that string.

use serde_json::{Map, Value, json};

/// The one key of a mapping that stands for a Bicep expression. No key in a manifest is a user's text.
const EXPRESSION: &str = "\0";
/// These keys lead, in this order, and the rest follow by name.
const LEADING: &[&str] =
    &["apiVersion", "kind", "name", "type", "image", "command", "args", "location", "identity", "metadata", "spec"];
const YAML_WORDS: &[&str] = &["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

pub(super) fn expression(code: &str) -> Value {
    json!({EXPRESSION: code})
}

/// A mapping's key that is the value of a Bicep parameter.
pub(super) fn key_of(parameter: &str) -> String {
    format!("{EXPRESSION}'${{{parameter}}}'")
}

/// Those that are `null` are left out.
fn entries(map: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut entries = Vec::from_iter(map.iter().filter(|(_, value)| !value.is_null()));
    entries.sort_by_key(|(key, _)| (LEADING.iter().position(|first| first == key).unwrap_or(LEADING.len()), *key));
    entries
}

fn is_block(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.ends_with('\n')
        && !text.ends_with("\n\n")
        && text.chars().all(|c| matches!(c, ' '..='~' | '\n'))
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

pub(super) fn comments(mark: &str, notes: &[String]) -> String {
    let ascii = |c: char| if matches!(c, ' '..='~') { c.to_string() } else { c.escape_default().to_string() };
    notes.iter().map(|note| format!("{mark} {}\n", note.chars().map(ascii).collect::<String>())).collect()
}

pub(super) fn yaml<'a>(documents: impl IntoIterator<Item = &'a Value>) -> String {
    Vec::from_iter(documents.into_iter().map(|document| yaml_lines(document).join("\n") + "\n")).join("---\n")
}

fn yaml_lines(value: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    match value {
        Value::Object(map) if !entries(map).is_empty() => {
            for (key, value) in entries(map) {
                let (key, below) = (yaml_text(key), yaml_lines(value));
                let has_children = !matches!(&*below[0], "{}" | "[]") && (value.is_object() || value.is_array());
                match value.as_str().filter(|text| is_block(text)) {
                    Some(text) => lines.extend(
                        [format!("{key}: |")].into_iter().chain(indented(text.lines().map(String::from).collect())),
                    ),
                    None if has_children => lines.extend([format!("{key}:")].into_iter().chain(indented(below))),
                    None => lines.push(format!("{key}: {}", below[0])),
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                let marks = ["- "].into_iter().chain(std::iter::repeat("  "));
                lines.extend(marks.zip(yaml_lines(item)).map(|(mark, line)| format!("{mark}{line}")));
            }
        }
        Value::Object(_) => lines.push("{}".into()),
        Value::String(text) => lines.push(yaml_text(text)),
        other => lines.push(other.to_string()),
    }
    lines
}

fn yaml_text(text: &str) -> String {
    let is_plain = text.strip_prefix("--").unwrap_or(text).starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_./-=".contains(c))
        && !YAML_WORDS.contains(&&*text.to_lowercase());
    if is_plain { text.to_owned() } else { pillion_config::quoted(text) }
}

pub(super) fn bicep(value: &Value, depth: usize) -> String {
    let enclose = |open: char, lines: Vec<String>, close: char| match lines.is_empty() {
        true => format!("{open}{close}"),
        false => {
            let indent = "  ".repeat(depth);
            format!(
                "{open}\n{}{indent}{close}",
                lines.iter().map(|line| format!("{indent}  {line}\n")).collect::<String>()
            )
        }
    };
    match value {
        Value::Object(map) => match map.get(EXPRESSION).and_then(Value::as_str) {
            Some(code) => code.to_owned(),
            None => {
                let entry = |(key, value): (&String, _)| {
                    format!("{}: {}", key.trim_start_matches(EXPRESSION), bicep(value, depth + 1))
                };
                enclose('{', entries(map).into_iter().map(entry).collect(), '}')
            }
        },
        Value::Array(items) => enclose('[', items.iter().map(|item| bicep(item, depth + 1)).collect(), ']'),
        // Between three quotes nothing is special but three quotes.
        Value::String(text) if is_block(text) && !text.contains("'''") => format!("'''\n{text}'''"),
        Value::String(text) => {
            let escape = |c: char| match c {
                '\\' | '\'' | '$' => format!("\\{c}"),
                ' '..='~' => c.to_string(),
                _ => format!("\\u{{{:x}}}", u32::from(c)),
            };
            format!("'{}'", text.chars().map(escape).collect::<String>())
        }
        other => other.to_string(),
    }
}
