//! Which topics of a component an app may use.

use std::collections::BTreeSet;

use pillion_core::Options;

type Topics = BTreeSet<String>;

/// The topics that this app may use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicScopes {
    /// Empty means all.
    allowed: Topics,
    protected: Topics,
    /// `None` if the app is not named.
    publishing: Option<Topics>,
    subscribing: Option<Topics>,
}

impl TopicScopes {
    pub(super) const BY_APP_KEYS: [&str; 2] = ["publishingScopes", "subscriptionScopes"];
    pub(super) const LIST_KEYS: [&str; 2] = ["allowedTopics", "protectedTopics"];

    pub(super) fn read(options: &Options, app_id: &str) -> Self {
        let [allowed, protected] = Self::LIST_KEYS.map(|key| topics(options.get(key).unwrap_or_default()).collect());
        if app_id.is_empty() {
            // Some app may be given a protected topic.
            return Self { allowed, ..Self::default() };
        }
        let [publishing, subscribing] = Self::BY_APP_KEYS.map(|key| {
            let parts = options.get(key)?.split(';').filter_map(|part| part.split_once('='));
            let mut own = parts.filter(|(app, _)| without_spaces(app) == app_id).peekable();
            own.peek()?;
            Some(own.flat_map(|(_, list)| topics(list)).collect())
        });
        Self { allowed, protected, publishing, subscribing }
    }

    /// Whether each part of a `publishingScopes` or `subscriptionScopes` value names one app.
    pub(super) fn is_well_formed(by_app: &str) -> bool {
        by_app.split(';').all(|part| part.trim().is_empty() || part.matches('=').count() == 1)
    }

    /// The keys in `options` that restrict other apps and do not name this one, which leaves it free.
    pub fn silent_keys(&self, options: &Options) -> impl Iterator<Item = &'static str> {
        let keys = Self::BY_APP_KEYS.into_iter().zip([&self.publishing, &self.subscribing]);
        keys.filter(|(key, own)| own.is_none() && options.get(key).is_some()).map(|(key, _)| key)
    }

    pub fn may_publish(&self, topic: &str) -> bool {
        self.allows(self.publishing.as_ref(), topic)
    }

    pub fn may_subscribe(&self, topic: &str) -> bool {
        self.allows(self.subscribing.as_ref(), topic)
    }

    fn allows(&self, own: Option<&Topics>, topic: &str) -> bool {
        (self.allowed.is_empty() || self.allowed.contains(topic))
            && own.map_or_else(|| !self.protected.contains(topic), |own| own.contains(topic))
    }
}

fn topics(list: &str) -> impl Iterator<Item = String> {
    list.split(',').map(without_spaces).filter(|topic| !topic.is_empty())
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}
