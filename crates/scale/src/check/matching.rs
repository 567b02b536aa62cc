//! Whether a user's trigger watches what a driver's rule does.

use pillion_config::Trigger;
use pillion_core::{KeyUse, Options, Rule, RuleValue, Scaling};

use crate::apps::Consumed;
use crate::scaler::{Question, query_keys};

/// A key in which a trigger names something else.
pub(super) struct Difference<'a> {
    pub key: &'static str,
    pub written: Option<&'a str>,
    pub meant: String,
}

/// `None` for a trigger of another broker. A value that only a deployment knows counts as right.
pub(super) fn differences<'a>(trigger: &'a Trigger, rule: &Rule, scaling: &Scaling) -> Option<Vec<Difference<'a>>> {
    let is_of_broker = |kind: &str| scaling.triggers.contains(&kind);
    if trigger.kind != rule.trigger && !(is_of_broker(&trigger.kind) && is_of_broker(rule.trigger)) {
        return None;
    }
    let is_pattern = trigger.metadata.get("useRegex").and_then(pillion_core::parse_flag) == Some(true);
    let difference = |(key, usage, value): &(&'static str, KeyUse, RuleValue)| {
        let (RuleValue::Text(meant), KeyUse::Names | KeyUse::MayName) = (value, usage) else { return None };
        // KEDA's keys keep their case.
        let written = trigger.metadata.iter().filter(|(name, _)| name == key).last().map(|(_, value)| value.trim());
        let is_right = match written {
            Some(written) => is_pattern || (scaling.canonical)(written) == (scaling.canonical)(meant),
            None => *usage == KeyUse::MayName || trigger.unknown.iter().any(|unknown| unknown == key),
        };
        (!is_right).then(|| Difference { key, written, meant: meant.clone() })
    };
    Some(rule.keys.iter().filter_map(difference).collect())
}

/// What a trigger asks of `pillion scaler`, if it is one for that.
pub(super) fn question(trigger: &Trigger) -> Option<Question> {
    let keys: Options = match &*trigger.kind {
        "external" | "external-push" => trigger.metadata.clone(),
        "metrics-api" => query_keys(trigger.metadata.get("url")?.split_once("/signal?")?.1),
        _ => return None,
    };
    Question::read(&keys.iter().filter(|(key, _)| !key.eq_ignore_ascii_case("messageCount")).collect(), None).ok()
}

impl Question {
    pub(super) fn covers(&self, app_id: &str, consumed: &Consumed) -> bool {
        self.app_id == app_id
            && self.pubsub.as_ref().is_none_or(|name| *name == consumed.pubsub.name)
            && self.topic.as_ref().is_none_or(|topic| *topic == consumed.subscription.topic)
    }
}
