//! The findings about one workload.

use pillion_config::{Blueprint, Diagnostic, Place, Severity, Trigger, Workload};
use pillion_core::{KeyUse, Metadata, Rule, RuleValue, Scaling, Work};

use super::matching::{Difference, differences, question};
use crate::apps::{Consumed, EXPORT, consumed};

/// They tell nothing of messages. Any other trigger that is not a broker's may count them in a way of its own.
const UNRELATED: &[&str] = &["http", "tcp", "cpu", "memory", "cron"];
const OPAQUE: &[&str] = &["expression", "external", "external-push", "metrics-api", "prometheus", "azure-monitor"];

pub(super) struct Review<'a> {
    workload: &'a Workload,
    blueprint: &'a Blueprint,
    app_id: &'a str,
    /// Otherwise the workload's name was taken for the app id.
    is_id_certain: bool,
    subscriptions: Vec<Expected<'a>>,
    found: Vec<Diagnostic>,
}

struct Expected<'a> {
    consumed: Consumed<'a>,
    /// `None` if its group's name is a reference.
    rules: Option<Vec<Rule>>,
}

impl Expected<'_> {
    fn rule(&self, work: Work) -> Option<(&Rule, &'static Scaling)> {
        self.rules.iter().flatten().find(|rule| rule.work == work).zip(self.consumed.scaling())
    }

    fn is_watched(&self, work: Work, trigger: &Trigger) -> bool {
        self.rule(work).and_then(|(rule, scaling)| differences(trigger, rule, scaling)).is_some_and(|it| it.is_empty())
    }
}

impl<'a> Review<'a> {
    pub fn new(workload: &'a Workload, blueprint: &'a Blueprint, listens: Option<bool>, is_id_certain: bool) -> Self {
        let expected = |consumed: Consumed<'a>| Expected { rules: consumed.rules(blueprint).ok(), consumed };
        let subscriptions = consumed(blueprint, listens).into_iter().map(expected).collect();
        Self {
            workload,
            blueprint,
            app_id: &blueprint.resources.app_id,
            is_id_certain,
            subscriptions,
            found: Vec::new(),
        }
    }

    pub fn findings(mut self) -> Vec<Diagnostic> {
        let (workload, subscriptions) = (self.workload, std::mem::take(&mut self.subscriptions));
        let mut explained = Vec::new();
        for trigger in &workload.triggers {
            explained.extend(self.review_trigger(trigger, &subscriptions));
        }
        for (_, expected) in subscriptions.iter().enumerate().filter(|(index, _)| !explained.contains(index)) {
            self.review_subscription(expected);
        }
        if subscriptions.is_empty() {
            self.review_publisher();
        }
        self.found
    }

    fn report(&mut self, severity: Severity, place: &Place, cause: impl AsRef<str>, remedy: impl AsRef<str>) {
        let cause = format!("app {:?}: {}", self.app_id, cause.as_ref());
        let doubt =
            if self.is_id_certain { "" } else { "; if that is not its app id, give --app-id or its Deployment's file" };
        self.found.push(Diagnostic::new(severity, cause, Some(place.clone()), format!("{}{doubt}", remedy.as_ref())));
    }

    fn counts(&self, trigger: &Trigger, expected: &Expected) -> bool {
        expected.is_watched(Work::Backlog, trigger)
            || question(trigger).is_some_and(|it| it.covers(self.app_id, &expected.consumed))
    }

    /// Returns the subscription that a mistaken trigger was meant for.
    fn review_trigger(&mut self, trigger: &Trigger, subscriptions: &[Expected]) -> Option<usize> {
        let is_replays = |expected: &Expected| expected.is_watched(Work::Replayed, trigger);
        if subscriptions.iter().any(|it| self.counts(trigger, it) || is_replays(it) || it.rules.is_none()) {
            self.review_threshold(trigger);
            return None;
        }
        let is_unwatched =
            |expected: &Expected| !self.workload.triggers.iter().any(|other| self.counts(other, expected));
        if let Some(asked) = question(trigger) {
            let (key, remedy) = match asked.app_id == self.app_id {
                true => ("topic", format!("correct its topic or pubsub; {EXPORT}")),
                false => ("appId", format!("write appId: {:?}", self.app_id)),
            };
            let meant = subscriptions.iter().position(is_unwatched);
            self.report(
                Severity::Error,
                trigger.place_of(key),
                "this rule asks the scaler about no subscription of this app",
                remedy,
            );
            return meant;
        }
        let compared = subscriptions.iter().enumerate().filter_map(|(index, expected)| {
            let (rule, scaling) = expected.rule(Work::Backlog)?;
            Some((!is_unwatched(expected), differences(trigger, rule, scaling)?, index))
        });
        match compared.min_by_key(|(is_watched, differences, _)| (*is_watched, differences.len())) {
            Some((is_watched, differences, index)) => {
                let severity = if is_watched { Severity::Warning } else { Severity::Error };
                self.report_entity(severity, trigger, &subscriptions[index].consumed.to_string(), &differences);
                (!is_watched).then_some(index)
            }
            None => {
                self.review_without_subscription(trigger);
                None
            }
        }
    }

    /// For a subscription in the app's code, the rule's own topic is taken on trust, and all else is checked.
    fn review_without_subscription(&mut self, trigger: &Trigger) {
        let is_side_queue = trigger.metadata.iter().any(|(_, value)| value.to_lowercase().starts_with("pillion"));
        let blueprint = self.blueprint;
        let compared = blueprint.resources.pubsubs.iter().filter(|_| !is_side_queue).filter_map(|pubsub| {
            let (scaling, options) = (pubsub.driver.scaling?, blueprint.options.get(&pubsub.name)?);
            let mut group = pubsub.group("", &Metadata::new());
            group.topic = trigger.metadata.get(scaling.topic_key?)?.trim().to_owned();
            let rule = (scaling.rules)(options, &group).into_iter().find(|rule| rule.work == Work::Backlog)?;
            Some((differences(trigger, &rule, scaling)?, format!("topic {:?} on {:?}", group.topic, pubsub.name)))
        });
        if let Some((differences, subject)) = compared.min_by_key(|(differences, _)| differences.len()) {
            self.report_entity(Severity::Error, trigger, &subject, &differences);
        }
    }

    fn report_entity(&mut self, severity: Severity, trigger: &Trigger, subject: &str, differences: &[Difference]) {
        let Some(Difference { key, written, meant }) = differences.first() else { return };
        let written = written.map_or_else(|| "is not written".to_owned(), |written| format!("is {written:?}"));
        let cause = format!(
            "this rule watches another entity than the app consumes: its {key} {written}, but {subject} is read from {meant:?}"
        );
        let keys = Vec::from_iter(differences.iter().map(|it| format!("{}: {:?}", it.key, it.meant)));
        self.report(severity, trigger.place_of(key), cause, format!("write {}", keys.join(" and ")));
    }

    fn review_threshold(&mut self, trigger: &Trigger) {
        let is_above_zero = |value: &str| value.trim().parse::<f64>().is_ok_and(|threshold| threshold >= 1.0);
        let mut thresholds =
            trigger.metadata.iter().filter(|(key, value)| key.starts_with("activation") && is_above_zero(value));
        if let Some((key, _)) = thresholds.next().filter(|_| self.workload.reaches_zero) {
            let cause =
                format!("with {key} above 0, a lone message wakes no replica, and a lone job does not keep one");
            self.report(Severity::Warning, trigger.place_of(key), cause, "set it to 0");
        }
    }

    fn review_subscription(&mut self, expected: &Expected) {
        let (workload, subject) = (self.workload, &expected.consumed);
        let watching = Vec::from_iter(workload.triggers.iter().filter(|trigger| self.counts(trigger, expected)));
        if watching.is_empty() {
            let is_opaque = |trigger: &Trigger| OPAQUE.contains(&&*trigger.kind) && question(trigger).is_none();
            if expected.rules.is_none() || workload.triggers.iter().any(is_opaque) {
                let cause = format!("whether a rule counts {subject} cannot be told from the files");
                self.report(
                    Severity::Notice,
                    &workload.place,
                    cause,
                    "see that it counts waiting and running messages",
                );
            } else if workload.reaches_zero {
                let cause = format!(
                    "it can reach zero replicas, and no scale rule counts {subject}, so messages will not wake it"
                );
                let rule = expected.rule(Work::Backlog).map(|(rule, _)| format!("add {}, or ", described(rule)));
                self.report(
                    Severity::Error,
                    &workload.place,
                    cause,
                    rule.unwrap_or_default() + "keep at least one replica",
                );
            }
            return;
        }
        if let (Some(scaling), false) = (subject.scaling(), watching.iter().any(|trigger| question(trigger).is_some()))
        {
            self.review_sight(&watching, scaling, &subject.to_string());
            let sees_replays = |trigger: &Trigger| expected.is_watched(Work::Replayed, trigger);
            if let Some((rule, _)) = expected
                .rule(Work::Replayed)
                .filter(|_| workload.reaches_zero && !workload.triggers.iter().any(sees_replays))
            {
                let cause = format!("dead letters of {subject} that are replayed will not wake it");
                self.report(
                    Severity::Notice,
                    &watching[0].place,
                    cause,
                    format!("add {}, as `pillion manifest` does", described(rule)),
                );
            }
        }
    }

    /// Two rules may each see what the other misses.
    fn review_sight(&mut self, triggers: &[&Trigger], scaling: &Scaling, subject: &str) {
        let spots: Option<Vec<_>> = triggers.iter().map(|trigger| (scaling.blind_spot)(&trigger.metadata)).collect();
        let Some(spot) = spots
            .filter(|all| all.windows(2).all(|it| it[0].misses_running == it[1].misses_running))
            .and_then(|mut all| all.pop())
        else {
            return;
        };
        let (severity, cause) = match spot.misses_running {
            true => (Severity::Warning, "running work, so replicas are removed in mid-job"),
            false => (Severity::Error, "waiting messages, so they add no replica"),
        };
        self.report(severity, &triggers[0].place, format!("the rule for {subject} is blind to {cause}"), spot.remedy);
    }

    fn review_publisher(&mut self) {
        let (workload, blueprint) = (self.workload, self.blueprint);
        let mut is_subscriber = false;
        for pubsub in &blueprint.resources.pubsubs {
            let Some(scaling) = pubsub.driver.scaling else { continue };
            let own =
                Vec::from_iter(workload.triggers.iter().filter(|trigger| scaling.triggers.contains(&&*trigger.kind)));
            if !own.is_empty() && !std::mem::replace(&mut is_subscriber, true) {
                self.review_sight(&own, scaling, &format!("pub/sub {:?}", pubsub.name));
                self.report(
                    Severity::Notice,
                    &own[0].place,
                    "the files have no subscription to hold its rules against",
                    EXPORT,
                );
            }
        }
        let cannot_wake = |trigger: &Trigger| trigger.kind != "cron" && UNRELATED.contains(&&*trigger.kind);
        if workload.reaches_zero && !workload.has_ingress && workload.triggers.iter().all(cannot_wake) {
            let least = if workload.is_container_app { "minReplicas" } else { "minReplicaCount" };
            let cause = "it will be scaled to zero and never woken, as it has no ingress and no rule that can wake it";
            self.report(Severity::Error, &workload.place, cause, format!("a publisher needs `{least}: 1`; {EXPORT}"));
        }
    }
}

fn described(rule: &Rule) -> String {
    let naming = rule.keys.iter().filter_map(|(key, usage, value)| match (usage, value) {
        (KeyUse::Names | KeyUse::MayName, RuleValue::Text(text)) => Some(format!("{key}: {text:?}")),
        _ => None,
    });
    format!("a rule of type {} with {}", rule.trigger, Vec::from_iter(naming).join(", "))
}
