//! Which subscriptions an operator has paused, those that do not exist yet included.

use serde::{Deserialize, Serialize};

/// What is not named is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Scope {
    pub app_id: Option<String>,
    pub pubsub: Option<String>,
    pub topic: Option<String>,
}

impl Scope {
    pub fn covers(&self, app_id: &str, pubsub: &str, topic: &str) -> bool {
        self.names().into_iter().zip([app_id, pubsub, topic]).all(|(ours, name)| ours.is_none_or(|ours| ours == name))
    }

    fn contains(&self, other: &Self) -> bool {
        self.names().into_iter().zip(other.names()).all(|(ours, theirs)| ours.is_none() || ours == theirs)
    }

    fn names(&self) -> [Option<&str>; 3] {
        [&self.app_id, &self.pubsub, &self.topic].map(Option::as_deref)
    }
}

/// Each pause and resume that still matters, in order. The last that covers a subscription decides.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Pauses(Vec<(Scope, bool)>);

impl Pauses {
    pub const MOST_SCOPES: usize = 10_000;

    /// False if there are too many scopes to take another.
    #[must_use]
    pub fn set(&mut self, scope: Scope, paused: bool) -> bool {
        self.0.retain(|(earlier, _)| !scope.contains(earlier));
        let has_room = self.0.len() < Self::MOST_SCOPES;
        if has_room && (paused || !self.0.is_empty()) {
            self.0.push((scope, paused));
        }
        has_room
    }

    pub fn cover(&self, app_id: &str, pubsub: &str, topic: &str) -> bool {
        self.0.iter().rfind(|(scope, _)| scope.covers(app_id, pubsub, topic)).is_some_and(|(_, paused)| *paused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_on_a_subscription_holds() {
        let topic = |name: &str| Scope { topic: Some(name.into()), ..Scope::default() };
        let mut pauses = Pauses::default();
        assert!(pauses.set(Scope::default(), true) && pauses.set(topic("a"), false));
        assert_eq!(["a", "b"].map(|name| pauses.cover("app", "jobs", name)), [false, true]);
        assert!(pauses.set(topic("a"), true) && pauses.set(Scope::default(), false));
        assert_eq!(pauses, Pauses::default());
    }
}
