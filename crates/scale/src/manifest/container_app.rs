//! `pillion manifest containerapp`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anyhow::{Result, ensure};
use pillion_config::Blueprint;
use pillion_core::duration;
use serde_json::{Value, json};

use super::container_app_rules::{Inputs, rules};
use super::{BINARY, DEFAULT_APP_PORT, Deployment, Manifest, Plan, RESOURCES, flag, write};

/// The first stable version whose rules take an identity, and whose apps a cooldown.
const API_VERSION: &str = "2025-01-01";
const LONGEST_NAME: usize = 32;
const LONGEST_GRACE: Duration = Duration::from_secs(600);
const VOLUME: &str = "pillion-resources";

pub struct ContainerApp {
    /// Otherwise it is the YAML of `az containerapp`.
    pub is_bicep: bool,
    pub ingress: Option<Ingress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ingress {
    Internal,
    External,
}

impl ContainerApp {
    pub fn manifest(&self, app: Deployment, blueprint: Blueprint) -> Result<Manifest> {
        let (mut plan, mut inputs) = (Plan::new(&app, &blueprint, LONGEST_NAME)?, Inputs::new(self.is_bicep));
        ensure!(blueprint.configurations.len() < 2, "`pillion run` takes one Configuration; merge them into one file");
        let environment = inputs.ask("environment-id", "the resource id of the Container Apps environment", false);
        let (identity, rule_identity) = self.identity(&blueprint, &mut inputs);
        if self.ingress.is_some() {
            plan.app_port.get_or_insert(DEFAULT_APP_PORT);
        }
        let mut template = template(&mut plan, &mut inputs);
        let rules = rules(&plan, &mut inputs, &rule_identity)?;
        let mut configuration = match app.is_job {
            true => job(&mut plan, rules),
            false => self.lasting(&mut plan, rules, &mut template)?,
        };
        configuration["secrets"] = json!(inputs.secrets());
        plan.note_roles("its identity");
        if !plan.counted.is_empty() {
            plan.notes.push(
                "Run `pillion provision` first: these rules create nothing, and cannot count what does not exist."
                    .into(),
            );
        }
        plan.notes.append(&mut inputs.notes);

        let kind = if app.is_job { "Microsoft.App/jobs" } else { "Microsoft.App/containerApps" };
        let properties = json!({"environmentId": environment, "configuration": configuration, "template": template});
        let mut resource = json!({"name": plan.name, "identity": identity, "properties": properties});
        let text = if self.is_bicep {
            resource["location"] = write::expression("location");
            let principal =
                if rule_identity == "system" { "\noutput principalId string = app.identity.principalId\n" } else { "" };
            format!(
                "{}\nparam location string = resourceGroup().location\n\n{}\nresource app '{kind}@{API_VERSION}' = {}\n{principal}",
                write::comments("//", &plan.notes),
                inputs.parameters.join("\n"),
                write::bicep(&resource, 0),
            )
        } else {
            resource["location"] = inputs.ask("location", "the environment's region", false);
            resource["type"] = kind.into();
            plan.notes.append(&mut inputs.notes);
            write::comments("#", &plan.notes) + &write::yaml([&resource])
        };
        Ok(Manifest { text, notes: plan.notes })
    }

    /// The resource's, and how a rule names it. A client id without a credential is a user-assigned identity's.
    fn identity(&self, blueprint: &Blueprint, inputs: &mut Inputs) -> (Value, Value) {
        let has_any =
            |options: &pillion_core::KnownOptions, names: &[&'static str]| names.iter().any(|name| options.has(name));
        let is_assigned = blueprint.options.values().any(|options| {
            has_any(options, &["azureClientId", "spnClientId"])
                && !has_any(options, &["azureClientSecret", "spnClientSecret", "azureCertificate", "spnCertificate"])
        });
        if !is_assigned {
            return (json!({"type": "SystemAssigned"}), "system".into());
        }
        let id =
            inputs.ask("identity-id", "the resource id of the user-assigned identity that azureClientId names", false);
        let key = id.as_str().map_or_else(|| write::key_of("identity_id"), str::to_owned);
        (json!({"type": "UserAssigned", "userAssignedIdentities": {key: {}}}), id)
    }

    /// Returns the configuration.
    fn lasting(&self, plan: &mut Plan, rules: Vec<Value>, template: &mut Value) -> Result<Value> {
        let longest = duration::format(LONGEST_GRACE);
        if let Some(expected) = plan.expected.filter(|expected| *expected > LONGEST_GRACE).map(duration::format) {
            anyhow::bail!(
                "Container Apps waits at most {longest} for a replica to stop, so scaling in would cut off calls with an expectedDuration of {expected}; use a job, with --job"
            );
        }
        if plan.is_open_ended && !plan.counted.is_empty() {
            plan.notes.push(format!("Container Apps waits at most {longest} for a replica to stop. If calls take longer, write expectedDuration and use --job."));
        }
        let nested = |mut rule: Value| json!({"name": rule["name"].take(), "custom": rule});
        let mut rules = Vec::from_iter(rules.into_iter().map(nested));
        let is_headless = rules.is_empty() && self.ingress.is_none();
        let is_woken_by_requests = self.ingress.is_some() && plan.blueprint.resources.subscriptions.is_empty();
        let least = if is_woken_by_requests { plan.app.scale.min_replicas } else { plan.min_replicas };
        rules.extend(
            self.ingress.map(|_| json!({"name": "requests", "http": {"metadata": {"concurrentRequests": "10"}}})),
        );
        template["terminationGracePeriodSeconds"] = plan.grace_seconds().min(LONGEST_GRACE.as_secs()).into();
        template["scale"] = match is_headless {
            true => json!({"minReplicas": least, "maxReplicas": least}),
            false => json!({
                "minReplicas": least,
                "maxReplicas": plan.app.scale.max_replicas,
                "cooldownPeriod": plan.app.scale.cooldown_period.as_secs(),
                "rules": rules,
            }),
        };
        let ingress =
            self.ingress.map(|reach| json!({"external": reach == Ingress::External, "targetPort": plan.app_port}));
        Ok(json!({"activeRevisionsMode": "Single", "ingress": ingress}))
    }
}

/// A failed execution's messages come back, and start another.
fn job(plan: &mut Plan, rules: Vec<Value>) -> Value {
    plan.note_job_timeout();
    let scale =
        json!({"minExecutions": plan.min_replicas, "maxExecutions": plan.app.scale.max_replicas, "rules": rules});
    json!({
        "triggerType": "Event",
        "replicaTimeout": plan.job_seconds(),
        "replicaRetryLimit": 0,
        "eventTriggerConfig": {"parallelism": 1, "replicaCompletionCount": 1, "scale": scale},
    })
}

/// Container Apps stops all containers at once, so there is one, and `pillion run` orders its shutdown.
fn template(plan: &mut Plan, inputs: &mut Inputs) -> Value {
    let image = plan.image(&plan.app.image.clone(), "REPLACE_WITH_APP_IMAGE", "--image");
    plan.notes.push(format!("The image must hold Pillion too: COPY --from=PILLION_IMAGE {BINARY} {BINARY}"));
    let mut command = plan.app.command.clone();
    if command.is_empty() {
        command.push(plan.image(&None, "REPLACE_WITH_APP_COMMAND", "the app's command after --"));
    }
    let ports = [flag("dapr-http-port", 3500), flag("dapr-grpc-port", 50001)].concat();
    let args =
        [vec!["run".into(), "--no-console".into()], ports, plan.sidecar_args(), vec!["--".into()], command].concat();

    let (files, mut hasher) = (plan.files(), DefaultHasher::new());
    files.hash(&mut hasher);
    // A changed secret makes no new revision, and a changed variable does.
    let mut env = vec![json!({"name": "PILLION_RESOURCES_HASH", "value": format!("{:016x}", hasher.finish())})];
    let namespace =
        plan.blueprint.resources.pubsubs.iter().map(|it| &it.topic_prefix).find(|prefix| !prefix.is_empty());
    env.extend(namespace.map(|namespace| json!({"name": "NAMESPACE", "value": namespace})));
    for secret in &plan.blueprint.secrets {
        if let Some(variable) = secret.variable.as_ref().filter(|name| env.iter().all(|set| set["name"] != **name)) {
            env.push(json!({"name": variable, "secretRef": inputs.option(&secret.component, &secret.option)}));
        }
    }
    let files = files.iter().map(|(path, text)| json!({"secretRef": inputs.constant(path, text), "path": path}));
    json!({
        "containers": [{
            "name": plan.name,
            "image": image,
            "command": [BINARY],
            "args": args,
            "env": env,
            "volumeMounts": [{"volumeName": VOLUME, "mountPath": RESOURCES}],
        }],
        "volumes": [{"name": VOLUME, "storageType": "Secret", "secrets": Vec::from_iter(files)}],
    })
}
