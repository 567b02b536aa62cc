//! Trees to text.

use std::collections::BTreeMap;

use super::node::{Node, Value};

/// YAML that a YAML 1.1 parser reads as it would have read the original, with aliases and merges written out.
pub(crate) fn write(document: &Node) -> String {
    lines(document).map(|line| line + "\n").collect()
}

fn lines(map: &Node) -> impl Iterator<Item = String> {
    let last_of_each: BTreeMap<_, _> = map.entries().iter().map(|entry| (&entry.key, &entry.node)).collect();
    last_of_each.into_iter().map(|(key, node)| format!("{}: {}", quoted(key), inline(node)))
}

fn inline(node: &Node) -> String {
    match &node.value {
        Value::Null => "null".into(),
        Value::Scalar { text, .. } if node.typed().is_some() => text.to_string(),
        Value::Scalar { text, .. } => quoted(text),
        Value::List(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Map(_) => format!("{{{}}}", lines(node).collect::<Vec<_>>().join(", ")),
    }
}

/// JSON's quoting would not do: it leaves characters bare that YAML forbids or takes for line breaks.
pub fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
