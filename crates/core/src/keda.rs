//! How KEDA's own scalers count a broker's messages. Manifests are written from this, and users' rules checked by it.

use crate::{Group, Options, parse_flag};

#[derive(Debug)]
pub struct Scaling {
    /// KEDA's trigger types for this broker's topics.
    pub triggers: &'static [&'static str],
    /// The trigger key that holds a topic's name and nothing else, if there is one.
    pub topic_key: Option<&'static str>,
    /// The rules that together see all of a group's unfinished work.
    pub rules: fn(&KnownOptions, &Group) -> Vec<Rule>,
    /// What a trigger with this metadata leaves out.
    pub blind_spot: fn(&Options) -> Option<BlindSpot>,
    /// Makes two spellings of one entity's name equal.
    pub canonical: fn(&str) -> String,
    /// What the app's identity needs, where the component signs in to Azure with one.
    pub azure_roles: fn(&KnownOptions) -> Vec<String>,
}

impl Scaling {
    /// To be filled in: a broker outside Azure whose names keep their case, and whose trigger sees all work.
    pub const PLAIN: Self = Self {
        triggers: &[],
        topic_key: None,
        rules: |_, _| Vec::new(),
        blind_spot: |_| None,
        canonical: str::to_owned,
        azure_roles: |_| Vec::new(),
    };
}

/// A component's options without its secrets, as they are known before it is deployed.
#[derive(Clone, Debug, Default)]
pub struct KnownOptions {
    pub plain: Options,
    /// The names of those that are secrets or references.
    pub withheld: Vec<String>,
}

impl KnownOptions {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.plain.get(name).map(str::trim).filter(|text| !text.is_empty())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name).and_then(parse_flag) == Some(true)
    }

    /// `None` if it is not written.
    pub fn value(&self, name: &'static str) -> Option<RuleValue> {
        match self.withheld.iter().any(|withheld| withheld.eq_ignore_ascii_case(name)) {
            true => Some(RuleValue::OfOption(name)),
            false => self.text(name).map(RuleValue::from),
        }
    }

    pub fn has(&self, name: &'static str) -> bool {
        self.value(name).is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleValue {
    Text(String),
    /// That of a withheld option.
    OfOption(&'static str),
    /// A secret that the component does not have. It completes "give ...".
    Asked(&'static str),
    /// The rule cannot be written: a cause and a remedy.
    Lacking(String),
}

impl<T: Into<String>> From<T> for RuleValue {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// The topic's unfinished messages, or the waiting ones where another rule has the rest.
    Backlog,
    Running,
    Replayed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlindSpot {
    /// Otherwise it misses those that wait.
    pub misses_running: bool,
    pub remedy: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyUse {
    /// Metadata that says which entity is watched.
    Names,
    /// The same, where a trigger may leave it out.
    MayName,
    Sets,
    /// An authentication parameter.
    SignsIn,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub trigger: &'static str,
    pub work: Work,
    /// The key of the messages that one replica is meant for.
    pub target_key: &'static str,
    pub keys: Vec<(&'static str, KeyUse, RuleValue)>,
    /// It signs in with the app's Azure identity.
    pub uses_identity: bool,
}

impl Rule {
    pub fn new(trigger: &'static str, work: Work, target_key: &'static str) -> Self {
        Self { trigger, work, target_key, keys: Vec::new(), uses_identity: false }
    }

    pub fn names(self, key: &'static str, value: impl Into<RuleValue>) -> Self {
        self.with(key, KeyUse::Names, Some(value.into()))
    }

    pub fn sets(self, key: &'static str, value: impl Into<RuleValue>) -> Self {
        self.with(key, KeyUse::Sets, Some(value.into()))
    }

    pub fn signs_in(self, key: &'static str, value: Option<RuleValue>) -> Self {
        self.with(key, KeyUse::SignsIn, value)
    }

    /// Without a value, the key is left out.
    pub fn with(mut self, key: &'static str, usage: KeyUse, value: Option<RuleValue>) -> Self {
        self.keys.extend(value.map(|value| (key, usage, value)));
        self
    }

    pub fn with_identity(self) -> Self {
        Self { uses_identity: true, ..self }
    }

    /// For a namespace of Service Bus or Event Hubs. KEDA takes its first label, and the rest of its host apart.
    pub fn in_azure_namespace(self, key: &'static str, host: RuleValue) -> Self {
        let RuleValue::Text(host) = host else { return self.with(key, KeyUse::MayName, Some(host)).with_identity() };
        let host = host.rsplit("://").next().unwrap_or_default().split([':', '/']).next().unwrap_or_default();
        let (name, suffix) = host.split_once('.').unwrap_or((host, ""));
        let rule = self.with(key, KeyUse::MayName, Some(name.into())).with_identity();
        match &*suffix.to_lowercase() {
            "" | "servicebus.windows.net" => rule,
            "servicebus.chinacloudapi.cn" => rule.sets("cloud", "AzureChinaCloud"),
            "servicebus.usgovcloudapi.net" => rule.sets("cloud", "AzureUSGovernmentCloud"),
            _ => rule.sets("cloud", "Private").sets("endpointSuffix", suffix),
        }
    }
}
