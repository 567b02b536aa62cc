//! Which operation a method and a normalised path ask for. Names in it are still encoded.

use http::Method;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route<'a> {
    Publish {
        pubsub: &'a str,
        topic: &'a str,
        bulk: bool,
    },
    Health,
    OutboundHealth,
    Metadata,
    SetMetadata {
        key: &'a str,
    },
    /// Without a key, all of the store's secrets.
    Secret {
        store: &'a str,
        key: Option<&'a str>,
    },
    Shutdown,
    /// One of the operator's own, by its name.
    Control(&'a str),
    /// Another building block's, by its name in the path.
    Block(&'a str),
    /// To daprd, an invocation of the app that a header names.
    Unknown,
}

const OTHER_BLOCKS: &[&str] = &[
    "actors",
    "binarystore",
    "bindings",
    "configuration",
    "conversation",
    "crypto",
    "invoke",
    "job",
    "jobs",
    "lock",
    "search",
    "state",
    "subtlecrypto",
    "unlock",
    "vector",
    "workflows",
];

impl<'a> Route<'a> {
    pub fn of(method: &Method, path: &'a str) -> Self {
        let mut parts = path.splitn(4, '/').skip(1);
        let [version, name, rest] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let writes = matches!(*method, Method::POST | Method::PUT);
        let (first, more) = rest.split_once('/').unwrap_or((rest, ""));
        match (version, name, method) {
            ("v1.0" | "v1.0-alpha1", "publish", _) if writes && first == "bulk" => Self::publish(more, true),
            ("v1.0", "publish", _) if writes => Self::publish(rest, false),
            ("v1.0", "healthz", &Method::GET) if rest.is_empty() => Self::Health,
            ("v1.0", "healthz", &Method::GET) if rest == "outbound" => Self::OutboundHealth,
            ("v1.0", "metadata", &Method::GET) if rest.is_empty() => Self::Metadata,
            ("v1.0", "metadata", &Method::PUT) if !first.is_empty() && more.is_empty() => {
                Self::SetMetadata { key: first }
            }
            ("v1.0", "secrets", &Method::GET) if !more.is_empty() && !more.contains('/') => {
                Self::Secret { store: first, key: Some(more).filter(|key| *key != "bulk") }
            }
            ("v1.0", "shutdown", &Method::POST) if rest.is_empty() => Self::Shutdown,
            ("pillion", "v1", _) => Self::Control(rest),
            _ if version.starts_with("v1.0") && OTHER_BLOCKS.contains(&name) => Self::Block(name),
            _ => Self::Unknown,
        }
    }

    fn publish(names: &'a str, bulk: bool) -> Self {
        names.split_once('/').map_or(Self::Unknown, |(pubsub, topic)| Self::Publish { pubsub, topic, bulk })
    }

    pub fn is_health(self) -> bool {
        matches!(self, Self::Health | Self::OutboundHealth)
    }

    /// For logs that must not show a path.
    pub fn name(self) -> &'a str {
        match self {
            Self::Publish { bulk: false, .. } => "PublishEvent",
            Self::Publish { bulk: true, .. } => "BulkPublishEvent",
            Self::Health => "Healthz",
            Self::OutboundHealth => "HealthzOutbound",
            Self::Metadata => "GetMetadata",
            Self::SetMetadata { .. } => "PutMetadata",
            Self::Secret { key: Some(_), .. } => "GetSecret",
            Self::Secret { key: None, .. } => "GetBulkSecret",
            Self::Shutdown => "Shutdown",
            Self::Control(_) => "Control",
            Self::Block(name) => name,
            Self::Unknown => "InvokeService",
        }
    }

    /// The path without keys, of which there is no end, for a metric's label.
    pub fn label(self, path: &str) -> &str {
        match self {
            Self::Secret { .. } | Self::Block(_) => {
                path.match_indices('/').nth(3).map_or(path, |(end, _)| &path[..end])
            }
            Self::Control(_) => pillion_activity::PREFIX,
            Self::Unknown => "",
            _ => path,
        }
    }
}
