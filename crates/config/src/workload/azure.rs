//! Container apps and jobs: the YAML that `az containerapp` reads and shows, and ARM templates.

use super::{Trigger, Workload, sidecar_flag};
use crate::yaml::{Field, Node};

/// A variable may name another.
const MOST_HOPS: usize = 8;

pub(super) fn is_definition(node: &Node) -> bool {
    let has_containers = node
        .get("properties")
        .and_then(|it| it.get("template"))
        .is_some_and(|template| template.get("containers").or(template.get("scale")).is_some());
    match node.get("type").and_then(Node::text).map(str::to_lowercase) {
        Some(kind) => matches!(&*kind, "microsoft.app/containerapps" | "microsoft.app/jobs"),
        None => has_containers,
    }
}

/// `template` is the ARM template that holds `at`, if any.
pub(super) fn collect<'a>(at: Field<'a>, template: Option<&'a Node>, found: &mut Vec<Workload>) {
    let Some(node) = at.node() else { return };
    if is_definition(node) {
        let is_only_named = !at.peek("properties").is_written();
        found.extend(Scope(template).workload(at).filter(|_| !is_only_named));
    } else if let Some(resources) = node.get("resources") {
        // Since language version 2.0 they are a mapping.
        let list: Vec<_> = match resources.entries() {
            [] if resources.items().is_empty() => Vec::new(),
            [] => at.peek("resources").items().collect(),
            _ => at.peek("resources").entries().collect(),
        };
        list.into_iter().for_each(|resource| collect(resource, Some(node), found));
    } else if template.is_some() {
        // A module.
        collect(at.peek("properties").peek("template"), None, found);
    }
}

#[derive(Clone, Copy)]
struct Scope<'a>(Option<&'a Node>);

impl<'a> Scope<'a> {
    /// A literal, or a parameter's default, or a variable. `None` for any other expression.
    fn resolve(self, mut text: &'a str) -> Option<&'a str> {
        for _ in 0..MOST_HOPS {
            let (Some(template), Some(expression)) =
                (self.0, text.strip_prefix('[').and_then(|it| it.strip_suffix(']')))
            else {
                return Some(text);
            };
            if expression.starts_with('[') {
                return Some(&text[1..]);
            }
            let (section, name) = expression.strip_suffix("')")?.split_once("('")?;
            let entry = template.get(section)?.get(name)?;
            text = entry.get("defaultValue").unwrap_or(entry).text()?;
        }
        None
    }

    fn text(self, field: Field<'a>) -> Option<&'a str> {
        self.resolve(field.node()?.text()?)
    }

    /// An expression may stand for a whole list or mapping.
    fn is_open(self, field: Field) -> bool {
        self.0.is_some() && field.node().and_then(Node::text).is_some()
    }

    fn workload(self, root: Field<'a>) -> Option<Workload> {
        let properties = root.peek("properties");
        let (configuration, template) = (properties.peek("configuration"), properties.peek("template"));
        let is_job = configuration.peek("triggerType").is_written();
        let (scale, least) = match is_job {
            true if !self.text(configuration.peek("triggerType"))?.eq_ignore_ascii_case("event") => return None,
            true => (configuration.peek("eventTriggerConfig").peek("scale"), "minExecutions"),
            false => (template.peek("scale"), "minReplicas"),
        };
        let (dapr, rules, containers) = (configuration.peek("dapr"), scale.peek("rules"), template.peek("containers"));
        if [template, scale, rules].into_iter().any(|field| self.is_open(field)) {
            let remedy = "check the deployed app instead, from `az containerapp show -o yaml`";
            scale.warn("its scale rules are an expression, so they are not checked", remedy);
            return None;
        }
        let containers = if self.is_open(containers) { Vec::new() } else { containers.items().collect() };
        let name = self.text(root.peek("name")).or(root.peek("name").text()).unwrap_or_default();
        let has_dapr = dapr
            .peek("enabled")
            .node()
            .and_then(Node::text)
            .is_some_and(|on| pillion_core::parse_flag(on) != Some(false));
        let (app_id, has_port) = match sidecar_flag(&containers, "app-id") {
            Some(id) => (self.resolve(id), sidecar_flag(&containers, "app-port").is_some()),
            None if has_dapr && dapr.peek("appId").is_written() => {
                (self.text(dapr.peek("appId")), dapr.peek("appPort").is_written())
            }
            None => (self.text(root.peek("name")).filter(|_| has_dapr), dapr.peek("appPort").is_written()),
        };
        let least = match self.text(scale.peek(least)) {
            None => None,
            Some(_) if self.0.is_none() => scale.peek(least).number::<u32>("a whole number"),
            Some(text) => text.trim().parse().ok(),
        };
        Some(Workload {
            name: name.to_owned(),
            place: scale.place(),
            app_id: app_id.map(str::to_owned),
            listens: app_id.map(|_| has_port),
            reaches_zero: least.unwrap_or(0) == 0,
            has_ingress: configuration.peek("ingress").is_written(),
            is_container_app: true,
            triggers: rules.items().map(|rule| self.trigger(rule)).collect(),
        })
    }

    fn trigger(self, rule: Field<'a>) -> Trigger {
        let built_in = ["http", "tcp", "azureQueue"].into_iter().find(|key| rule.peek(key).is_written());
        // A job's rule is flat.
        let body = if rule.peek("custom").is_written() { rule.peek("custom") } else { rule };
        let kind = built_in.or_else(|| self.resolve(body.peek("type").required()?)).unwrap_or("expression");
        let value = |field: Field| Scope(self.0).resolve(field.text().unwrap_or_default()).map(str::to_owned);
        match self.is_open(body.peek("metadata")) {
            true => Trigger::read(rule, "expression", body.peek("none"), value),
            false => Trigger::read(rule, kind, body.peek("metadata"), value),
        }
    }
}
