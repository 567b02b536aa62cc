//! The drivers' KEDA rules as Container Apps takes them, and the secrets and parameters that they refer to.

use anyhow::{Result, anyhow, bail};
use pillion_core::{KeyUse, Rule, RuleValue, Work};
use serde_json::{Map, Value, json};

use super::{Plan, slug, write};

/// What is given at deployment: parameters in Bicep, and placeholders in YAML.
pub(super) struct Inputs {
    pub is_bicep: bool,
    pub parameters: Vec<String>,
    /// Each with what tells it from the others.
    secrets: Vec<(String, Value)>,
    pub notes: Vec<String>,
}

impl Inputs {
    pub fn new(is_bicep: bool) -> Self {
        Self { is_bicep, parameters: Vec::new(), secrets: Vec::new(), notes: Vec::new() }
    }

    /// `name` is a slug.
    pub fn ask(&mut self, name: &str, what: &str, is_secret: bool) -> Value {
        let parameter = name.replace('-', "_");
        if !self.is_bicep {
            let placeholder = format!("REPLACE_WITH_{}", parameter.to_uppercase());
            self.notes.push(format!("Replace the placeholder {placeholder} with {what}."));
            return placeholder.into();
        }
        let (description, secure) = (write::bicep(&what.into(), 0), if is_secret { "@secure()\n" } else { "" });
        self.parameters.push(format!("@description({description})\n{secure}param {parameter} string\n"));
        write::expression(&parameter)
    }

    /// The name of the secret for `identity`, which is made when first needed.
    fn secret(&mut self, identity: String, label: &str, value: impl FnOnce(&mut Self, &str) -> Value) -> Value {
        if let Some((_, secret)) = self.secrets.iter().find(|(known, _)| *known == identity) {
            return secret["name"].clone();
        }
        let mut name = slug(label);
        // The hyphen keeps it from being one of Bicep's own words.
        if !name.starts_with(char::is_alphabetic) || !name.contains('-') {
            name = slug(&format!("secret-{name}"));
        }
        while self.secrets.iter().any(|(_, secret)| secret["name"] == name) || name.ends_with("-id") {
            name.push_str("-2");
        }
        let value = value(self, &name);
        self.secrets.push((identity, json!({"name": name, "value": value})));
        name.into()
    }

    pub fn option(&mut self, component: &str, option: &str) -> Value {
        let what = format!("option {option} of component {component:?}");
        self.secret(what.to_lowercase(), &format!("{component}-{option}"), |inputs, name| inputs.ask(name, &what, true))
    }

    /// Text that is no secret, where Container Apps takes only a secret.
    pub fn constant(&mut self, label: &str, text: &str) -> Value {
        self.secret(format!("{label}\n{text}"), label, |_, _| text.into())
    }

    pub fn secrets(&self) -> Vec<&Value> {
        self.secrets.iter().map(|(_, secret)| secret).collect()
    }
}

/// Each has `name`, `type`, `metadata`, and `auth` or `identity`.
pub(super) fn rules(plan: &Plan, inputs: &mut Inputs, identity: &Value) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for (consumed, number) in plan.counted.iter().zip(1..) {
        let component = &consumed.pubsub.name;
        let unwritable = |problem: String| anyhow!("no scale rule can be written for {consumed}: {problem}");
        for rule in consumed.rules(plan.blueprint).map_err(|option| unwritable(as_text(option)))? {
            let mut written =
                write_rule(&rule, component, inputs).map_err(|problem| unwritable(problem.to_string()))?;
            let work = match rule.work {
                Work::Backlog => "backlog",
                Work::Running => "running",
                Work::Replayed => "replayed",
            };
            let topic: String = slug(&consumed.subscription.topic).chars().take(30).collect();
            written["name"] = slug(&format!("{work}-{number}-{topic}")).into();
            written["metadata"][rule.target_key] = plan.app.scale.message_count.to_string().into();
            written["identity"] = json!(rule.uses_identity.then_some(identity));
            all.push(written);
        }
    }
    Ok(all)
}

fn as_text(option: &str) -> String {
    format!("KEDA needs option {option} as plain text; write it as a value that holds no secret")
}

fn write_rule(rule: &Rule, component: &str, inputs: &mut Inputs) -> Result<Value> {
    let (mut metadata, mut auth) = (Map::new(), Vec::new());
    for (key, usage, value) in &rule.keys {
        let label = format!("{component}-scale-{key}");
        let secret = match (value, usage) {
            (RuleValue::Lacking(problem), _) => bail!("{problem}"),
            (RuleValue::Text(text), KeyUse::SignsIn) => inputs.constant(&label, text),
            (RuleValue::Text(text), _) => {
                metadata.insert((*key).into(), text.as_str().into());
                continue;
            }
            (RuleValue::OfOption(option), KeyUse::SignsIn) => inputs.option(component, option),
            (RuleValue::OfOption(option), _) => bail!(as_text(option)),
            (RuleValue::Asked(what), _) => {
                inputs.secret(format!("{component}\0{what}"), &label, |inputs, name| inputs.ask(name, what, true))
            }
        };
        auth.push(json!({"secretRef": secret, "triggerParameter": key}));
    }
    Ok(json!({"type": rule.trigger, "metadata": metadata, "auth": (!auth.is_empty()).then_some(auth)}))
}
