//! What an ARM template may have that a YAML parser refuses: comments, and a character escaped as two halves.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

static STRING_OR_COMMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|//[^\n]*|/\*.*?\*/"#).expect("a valid pattern"));

/// Every line keeps its number. Text that does not start as JSON does is left alone.
pub(super) fn as_yaml(text: &str) -> Cow<'_, str> {
    if !["{", "//", "/*"].iter().any(|start| text.trim_start().starts_with(start)) || !text.contains("\":") {
        return text.into();
    }
    STRING_OR_COMMENT.replace_all(text, |found: &Captures| match &found[0] {
        comment if comment.starts_with('/') => comment.replace(|c| c != '\n', " "),
        string => serde_json::from_str::<String>(string).map_or(string.into(), |text| crate::yaml::quoted(&text)),
    })
}
