//! What Blob storage says of a blob, in a listing or in headers.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use roxmltree::{Document, Node};

/// The metadata key of a lease's length, in milliseconds from the blob's last change.
pub const LEASE: &str = "lease";

#[derive(Clone, Debug, Default)]
pub struct Blob {
    /// What follows the prefix that was listed.
    pub name: String,
    pub etag: String,
    /// Since its last change, by the service's own clock, which counts whole seconds.
    pub age: Duration,
    /// With keys in lower case.
    pub metadata: HashMap<String, String>,
}

impl Blob {
    pub fn text(&self, key: &str) -> &str {
        self.metadata.get(key).map_or("", String::as_str)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key).parse().ok()
    }

    /// As its age can be told up to a second too high, a lease may last that much longer, and never ends early.
    pub fn is_leased(&self) -> bool {
        self.number(LEASE).is_some_and(|millis: u64| millis > 0 && self.age.as_secs() <= millis.div_ceil(1000))
    }

    pub(crate) fn from_headers(headers: &HeaderMap) -> Self {
        let entry = |name: &str| Some((name.strip_prefix("x-ms-meta-")?.to_owned(), header(headers, name).to_owned()));
        Self {
            name: String::new(),
            etag: header(headers, "etag").to_owned(),
            age: age(headers, header(headers, "last-modified")),
            metadata: headers.keys().filter_map(|name| entry(name.as_str())).collect(),
        }
    }

    /// One page of a listing, and the marker of the next.
    pub(crate) fn from_listing(page: &Response<Bytes>, prefix: &str) -> Option<(Vec<Self>, String)> {
        let document = Document::parse(str::from_utf8(page.body()).ok()?.trim_start_matches('\u{feff}')).ok()?;
        let read = |blob: Node| {
            let properties = child(blob, "Properties")?;
            let entries = child(blob, "Metadata").into_iter().flat_map(|all| all.children().filter(Node::is_element));
            let entry = |it: Node| (it.tag_name().name().to_ascii_lowercase(), it.text().unwrap_or("").to_owned());
            Some(Self {
                name: text(blob, "Name").strip_prefix(prefix)?.to_owned(),
                // A listing leaves out the quotes that a header has.
                etag: format!("\"{}\"", text(properties, "Etag").trim_matches('"')),
                age: age(page.headers(), text(properties, "Last-Modified")),
                metadata: entries.map(entry).collect(),
            })
        };
        let blobs = child(document.root_element(), "Blobs")?.children().filter(|node| node.has_tag_name("Blob"));
        Some((blobs.map(read).collect::<Option<_>>()?, text(document.root_element(), "NextMarker").to_owned()))
    }
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn age(headers: &HeaderMap, modified: &str) -> Duration {
    let time = |text: &str| DateTimeParser::new().parse_timestamp(text).unwrap_or_else(|_| Timestamp::now());
    time(header(headers, "date")).duration_since(time(modified)).try_into().unwrap_or_default()
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(name))
}

fn text<'a>(node: Node<'a, 'a>, name: &str) -> &'a str {
    child(node, name).and_then(|child| child.text()).unwrap_or_default()
}
