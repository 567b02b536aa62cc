//! `$NAME` and `${NAME}` in a Configuration file.

use std::path::Path;

use crate::yaml::Mark;
use crate::{Diagnostic, Identity, Severity};

/// As in daprd, this comes before parsing, and a variable that is not set becomes nothing.
pub(super) fn expand(text: &str, file: &Path, identity: &Identity, diagnostics: &mut Vec<Diagnostic>) -> String {
    let mut expanded = String::with_capacity(text.len());
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let mut pieces = line.split('$');
        expanded += pieces.next().unwrap_or_default();
        let mut has_unset = false;
        for piece in pieces {
            match split_name(piece).filter(|_| !line.trim_start().starts_with('#')) {
                Some((name, rest)) => {
                    let value = identity.lookup(name);
                    has_unset |= value.is_none();
                    expanded.extend([value.as_deref().unwrap_or_default(), rest]);
                }
                None => expanded.extend(["$", piece]),
            }
        }
        if has_unset {
            // The name stays out of the message, as it may be the end of a password with a $ in it.
            let cause = "configuration: a variable on this line is not set, and reads as nothing";
            let place = Mark { line: index + 1, column: 1 }.place(file);
            diagnostics.push(Diagnostic::new(Severity::Warning, cause, Some(place), "set it, or write the value"));
        }
    }
    expanded
}

/// The name at the start of what follows a `$`, and the rest.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}')?,
        None => text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())),
    };
    name.starts_with(|c: char| !c.is_ascii_digit()).then_some((name, rest))
}
