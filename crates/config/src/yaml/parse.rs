//! Text to trees, within limits.

use std::collections::HashMap;
use std::path::Path;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Tag};

use super::node::{Entry, Mark, Node, Value};
use crate::{Diagnostic, Severity};

const DEEPEST: usize = 64;
/// What the aliases of one file may add, counting 1 for each value and each byte of text.
const MOST_ALIASED: usize = 1 << 20;

/// The documents of a file, without the empty ones. As in daprd, a broken one does not spoil the others.
pub(crate) fn documents(file: &Path, text: &str) -> Vec<Result<Node, Diagnostic>> {
    let mut documents = Vec::new();
    let mut aliased = 0;
    for (lines_before, part) in parts(text) {
        let mut builder = Builder { lines_before, aliased: &mut aliased, open: Vec::new(), anchors: HashMap::new() };
        if let Err((mark, cause)) = builder.read(part, &mut documents) {
            let remedy = "check the indentation (spaces, not tabs), and quote values that hold : # { [ * & or !";
            let (mark, cause, remedy) = pasting_slip(part, lines_before, mark).unwrap_or((mark, &cause, remedy));
            let cause = format!("invalid YAML: {cause}");
            documents.push(Err(Diagnostic::new(Severity::Error, cause, Some(mark.place(file)), remedy)));
        }
    }
    documents
}

pub(super) const NO_BREAK_SPACE: char = '\u{a0}';

/// What pasting leaves behind, at or before the place where parsing failed. It is hard to see, and the parser's own
/// message is about its effect.
fn pasting_slip(part: &str, lines_before: usize, failure: Mark) -> Option<(Mark, &'static str, &'static str)> {
    (lines_before + 1..=failure.line).zip(part.lines()).find_map(|(line, text)| {
        let indent = &text[..text.len() - text.trim_start().len()];
        let (cause, remedy) = if text.starts_with("```") {
            ("this line is a Markdown code fence", "remove it, and the one that closes it")
        } else if indent.contains(NO_BREAK_SPACE) || text.contains(":\u{a0}") || text.contains("-\u{a0}") {
            ("this line has a no-break space", "replace each with a plain space")
        } else if indent.contains('\t') && line == failure.line {
            ("this line is indented with a tab", "indent with spaces")
        } else {
            return None;
        };
        Some((Mark { line, column: 1 }, cause, remedy))
    })
}

/// Cuts before each `---`, and tells how many lines come before each part.
fn parts(text: &str) -> Vec<(usize, &str)> {
    let mut parts = Vec::new();
    let (mut start, mut end, mut lines_before, mut after_directive) = (0, 0, 0, false);
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if line.strip_prefix("---").is_some_and(|rest| rest.starts_with(char::is_whitespace)) && !after_directive {
            parts.push((lines_before, &text[start..end]));
            (start, lines_before) = (end, index);
        }
        after_directive = line.starts_with('%');
        end += line.len();
    }
    parts.push((lines_before, &text[start..]));
    parts
}

type Failure = (Mark, String);

/// A finished node, with the measures that it would have if every alias in it were written out.
#[derive(Clone)]
struct Built {
    node: Node,
    size: usize,
    depth: usize,
}

struct Collection {
    mark: Mark,
    anchor: usize,
    children: Vec<Built>,
}

struct Builder<'a> {
    lines_before: usize,
    aliased: &'a mut usize,
    open: Vec<Collection>,
    anchors: HashMap<usize, Built>,
}

impl Builder<'_> {
    fn mark(&self, marker: &Marker) -> Mark {
        Mark { line: self.lines_before + marker.line(), column: marker.col() + 1 }
    }

    fn read(&mut self, text: &str, documents: &mut Vec<Result<Node, Diagnostic>>) -> Result<(), Failure> {
        let mut root = None;
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| {
                // Only this message of the parser's quotes the file.
                let quotes = error.info().starts_with("unexpected character");
                (self.mark(error.marker()), if quotes { "unexpected character" } else { error.info() }.to_owned())
            })?;
            let mark = self.mark(&span.start);
            let (built, anchor) = match event {
                // To YAML, the password `&abc` is an anchor on an empty value.
                Event::Scalar(text, ScalarStyle::Plain, 1.., _) if matches!(&*text, "" | "~") => {
                    return Err((mark, "a value starts with &, which makes it an anchor".into()));
                }
                Event::Scalar(text, style, anchor, tag) => (scalar(mark, &text, style, tag.as_deref())?, anchor),
                Event::Alias(anchor) => (self.alias(mark, anchor)?, 0),
                Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                    self.check_depth(mark, 1)?;
                    self.open.push(Collection { mark, anchor, children: Vec::new() });
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let Some(collection) = self.open.pop() else { continue };
                    let anchor = collection.anchor;
                    (collection.finish(event == Event::MappingEnd)?, anchor)
                }
                Event::DocumentEnd => {
                    documents.extend(root.take().filter(|node: &Node| node.value != Value::Null).map(Ok));
                    continue;
                }
                _ => continue,
            };
            if anchor != 0 {
                self.anchors.insert(anchor, built.clone());
            }
            match self.open.last_mut() {
                Some(parent) => parent.children.push(built),
                None => root = Some(built.node),
            }
        }
        Ok(())
    }

    fn check_depth(&self, mark: Mark, more: usize) -> Result<(), Failure> {
        if self.open.len() + more > DEEPEST {
            return Err((mark, format!("it nests deeper than the limit of {DEEPEST} levels")));
        }
        Ok(())
    }

    fn alias(&mut self, mark: Mark, anchor: usize) -> Result<Built, Failure> {
        let built = self.anchors.get(&anchor).ok_or_else(|| (mark, "an alias lies inside its own anchor".into()))?;
        self.check_depth(mark, built.depth)?;
        *self.aliased += built.size;
        if *self.aliased > MOST_ALIASED {
            return Err((mark, format!("its aliases expand past the limit of {} MiB", MOST_ALIASED >> 20)));
        }
        Ok(built.clone())
    }
}

fn scalar(mark: Mark, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Built, Failure> {
    // To YAML, the password `!abc` is a tag on an empty value.
    if tag.is_some_and(|tag| !tag.is_yaml_core_schema() || tag.suffix == "binary") {
        return Err((mark, "a value starts with !, which makes it a tag".into()));
    }
    let plain = style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix != "str");
    let value = match text {
        "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null,
        _ => Value::Scalar { text: text.into(), plain },
    };
    Ok(Built { node: Node { mark, value }, size: 1 + text.len(), depth: 0 })
}

impl Collection {
    fn finish(self, is_map: bool) -> Result<Built, Failure> {
        let size = 1 + self.children.iter().map(|child| child.size).sum::<usize>();
        let depth = 1 + self.children.iter().map(|child| child.depth).max().unwrap_or(0);
        let nodes = self.children.into_iter().map(|child| child.node);
        let value = if is_map { Value::Map(entries(nodes)?.into()) } else { Value::List(nodes.collect()) };
        Ok(Built { node: Node { mark: self.mark, value }, size, depth })
    }
}

/// Merged entries come first, in rising priority, since the last entry for a key is the one that counts.
fn entries(mut keys_and_values: impl Iterator<Item = Node>) -> Result<Vec<Entry>, Failure> {
    let (mut merged, mut own) = (Vec::new(), Vec::new());
    while let (Some(Node { mark, value: key }), Some(node)) = (keys_and_values.next(), keys_and_values.next()) {
        match key {
            Value::Scalar { text, plain: true } if &*text == "<<" => {
                let sources = if let Value::List(items) = &node.value { items } else { std::slice::from_ref(&node) };
                for source in sources.iter().rev() {
                    let Value::Map(entries) = &source.value else {
                        return Err((mark, "<< must be followed by a mapping or a list of mappings".into()));
                    };
                    merged.extend(entries.iter().map(|entry| Entry { merged: true, ..entry.clone() }));
                }
            }
            Value::Scalar { text, .. } => own.push(Entry { key: text, mark, node, merged: false }),
            _ => return Err((mark, "a key is not text; is this a template that was not filled in?".into())),
        }
    }
    merged.append(&mut own);
    Ok(merged)
}
