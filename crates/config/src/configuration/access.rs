//! Which APIs and secrets the app may use.

use std::collections::{BTreeMap, BTreeSet};

use super::layers::Layers;
use crate::diagnostic::suggest;
use crate::yaml::Field;
use crate::{Place, Severity};

/// Each API's name in a rule, and a word that its gRPC methods have. The first that fits decides.
const APIS: [(&str, &str); 18] = [
    ("publish", "Publish"),
    ("subscribe", "SubscribeTopic"),
    ("metadata", "Metadata"),
    ("secrets", "Secret"),
    ("shutdown", "Shutdown"),
    ("actors", "Actor"),
    ("state", "State"),
    ("invoke", "InvokeService"),
    ("bindings", "Binding"),
    ("configuration", "Configuration"),
    ("lock", "TryLock"),
    ("unlock", "Unlock"),
    ("subtlecrypto", "Subtle"),
    ("crypto", "crypt"),
    ("workflows", "Workflow"),
    ("jobs", "Job"),
    ("conversation", "Converse"),
    ("healthz", "Health"),
];

/// Each version as a rule, a URL and the end of a gRPC method's name spell it.
const VERSIONS: [(&str, &str, &str); 4] = [
    ("v1alpha1", "v1.0-alpha1", "Alpha1"),
    ("v1alpha2", "v1.0-alpha2", "Alpha2"),
    ("v1beta1", "v1.0-beta1", "Beta1"),
    ("v1", "v1.0", ""),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiRules {
    allowed: Vec<Rule>,
    denied: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    grpc: bool,
    /// As a URL spells it.
    version: String,
    name: String,
    /// A rule with the URL's spelling of the version is a prefix of HTTP paths.
    is_prefix: bool,
}

impl ApiRules {
    pub(super) fn read(api: &Layers) -> Self {
        let api = api.clone().fields(&["allowed", "denied"]);
        let [allowed, denied] = ["allowed", "denied"].map(|key| api.get(key).items().filter_map(read_rule).collect());
        Self { allowed, denied }
    }

    /// `path` is normalised and decoded, such as `/v1.0/publish/p/t`. Health is always allowed.
    pub fn allows_http(&self, path: &str) -> bool {
        // Any other path can only be an invocation that names its app in a header.
        let (version, route) = (path.trim_start_matches('/').split_once('/'))
            .filter(|(version, _)| VERSIONS.iter().any(|(_, in_url, _)| in_url == version))
            .unwrap_or(("v1.0", "invoke"));
        let name = route.split('/').next().unwrap_or_default();
        name == "healthz"
            || self.allows(false, |rule| {
                rule.version == version && (rule.name == name || (rule.is_prefix && route.starts_with(&rule.name)))
            })
    }

    /// `method` is the full name, such as `/dapr.proto.runtime.v1.Dapr/PublishEvent`. It knows the methods of
    /// other building blocks too, as those may be forwarded.
    pub fn allows_grpc(&self, method: &str) -> bool {
        // Other services are the app's own, which Dapr proxies without these rules.
        !method.starts_with("/dapr.proto.runtime.")
            || self.allows(true, |rule| {
                let name = APIS.iter().find(|(_, word)| method.contains(word));
                let version = VERSIONS.iter().find(|(_, _, ending)| method.ends_with(ending));
                name.is_some_and(|(name, _)| rule.name == *name) && version.is_some_and(|(_, v, _)| rule.version == *v)
            })
    }

    fn allows(&self, grpc: bool, covers: impl Fn(&Rule) -> bool) -> bool {
        let mut allowed = self.allowed.iter().filter(|rule| rule.grpc == grpc).peekable();
        !self.denied.iter().any(|rule| rule.grpc == grpc && covers(rule))
            && (allowed.peek().is_none() || allowed.any(&covers))
    }
}

fn read_rule(field: Field) -> Option<Rule> {
    let rule = field.fields(&["name", "version", "protocol"]);
    let [name, version, protocol] = ["name", "version", "protocol"].map(|key| rule.get(key).string().to_lowercase());
    let complain = |key, remedy: String| {
        rule.get(key).note(Severity::Error, format!("an API rule has a missing or unknown {key}"), remedy);
    };
    let known = VERSIONS.iter().find(|(in_rule, in_url, _)| version == *in_rule || version == *in_url);
    if known.is_none() {
        complain("version", suggest(&version, VERSIONS.map(|(in_rule, ..)| in_rule), "correct it"));
    }
    if !APIS.iter().any(|(api, _)| name.split('/').next() == Some(api)) {
        complain("name", suggest(&name, APIS.map(|(api, _)| api), "correct it"));
    }
    if protocol != "http" && protocol != "grpc" {
        complain("protocol", "write http or grpc".into());
        return None;
    }
    let is_prefix = known.is_some_and(|(_, in_url, _)| version == *in_url);
    let version = known.map_or(version, |(_, in_url, _)| (*in_url).to_owned());
    Some(Rule { grpc: protocol == "grpc", version, name, is_prefix })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecretScopes(BTreeMap<String, SecretScope>);

#[derive(Clone, Debug)]
struct SecretScope {
    allows_by_default: bool,
    allowed: BTreeSet<String>,
    denied: BTreeSet<String>,
    place: Place,
}

impl PartialEq for SecretScope {
    fn eq(&self, other: &Self) -> bool {
        self.allows_by_default == other.allows_by_default
            && self.allowed == other.allowed
            && self.denied == other.denied
    }
}

impl SecretScopes {
    pub(super) fn read(secrets: &Layers) -> Self {
        let mut scopes = BTreeMap::new();
        for item in secrets.clone().fields(&["scopes"]).get("scopes").items() {
            let fields = item.fields(&["storeName", "defaultAccess", "allowedSecrets", "deniedSecrets"]);
            let store = fields.get("storeName").string();
            let scope = SecretScope {
                allows_by_default: fields
                    .get("defaultAccess")
                    .choice(&[("allow", true), ("deny", false)])
                    .unwrap_or(true),
                allowed: fields.get("allowedSecrets").items().map(Field::string).collect(),
                denied: fields.get("deniedSecrets").items().map(Field::string).collect(),
                place: item.place(),
            };
            if scopes.insert(store.clone(), scope).is_some() {
                item.fail(format!("secret store {store:?} has two scopes"), "merge them into one");
            }
        }
        Self(scopes)
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = (&str, &Place)> {
        self.0.iter().map(|(store, scope)| (store.as_str(), &scope.place))
    }

    pub fn allows(&self, store: &str, secret: &str) -> bool {
        self.decide(store, |list| list.contains(secret))
    }

    /// For a store to which `SECRET` is `secret`, or a denied name could be had by another spelling.
    pub fn allows_in_any_case(&self, store: &str, secret: &str) -> bool {
        self.decide(store, |list| list.iter().any(|listed| listed.eq_ignore_ascii_case(secret)))
    }

    fn decide(&self, store: &str, is_in: impl Fn(&BTreeSet<String>) -> bool) -> bool {
        self.0.get(store).is_none_or(|scope| match scope.allowed.is_empty() {
            true => scope.allows_by_default && !is_in(&scope.denied),
            false => is_in(&scope.allowed),
        })
    }
}
