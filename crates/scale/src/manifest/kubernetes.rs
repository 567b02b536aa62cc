//! `pillion manifest kubernetes`.

use anyhow::{Result, ensure};
use pillion_config::{Blueprint, Pod};
use serde_json::{Map, Value, json};

use super::pod::{Containers, from_secret};
use super::{Deployment, Manifest, Plan, write};
use crate::SCALER_PORT;

/// KEDA puts `keda-hpa-` before the name, and the result is a label.
const LONGEST_NAME: usize = 54;
const LARGEST_CONFIG_MAP: usize = 1 << 20;
const POLLING_SECONDS: u32 = 5;
/// The injector's annotations that have a sidecar flag of the same name.
const AS_FLAGS: &[&str] = &[
    "app-protocol",
    "app-ssl",
    "app-channel-address",
    "app-max-concurrency",
    "max-body-size",
    "read-buffer-size",
    "log-level",
    "log-as-json",
    "enable-api-logging",
    "enable-metrics",
    "metrics-port",
    "enable-app-health-check",
    "app-health-check-path",
    "app-health-probe-interval",
    "app-health-probe-timeout",
    "app-health-threshold",
    "disable-init-endpoints",
];
const TOKENS: [(&str, &str); 2] = [("api-token-secret", "DAPR_API_TOKEN"), ("app-token-secret", "APP_API_TOKEN")];

#[derive(Default)]
pub struct Cluster {
    pub namespace: Option<String>,
    pub pillion_image: Option<String>,
    pub service_account: Option<String>,
    /// Change this Deployment, which is on Dapr's injector, in place of writing one.
    pub patch: Option<Existing>,
}

pub struct Existing {
    pub container: Option<String>,
    /// What its own file says, if the user gave that.
    pub pod: Option<Pod>,
}

impl Cluster {
    pub fn manifest(&self, mut app: Deployment, mut blueprint: Blueprint) -> Result<Manifest> {
        let pod = self.patch.as_ref().and_then(|existing| existing.pod.as_ref());
        if let Some(pod) = pod {
            adopt_settings(&mut app, pod);
        }
        // Under the injector, an app may read this store without declaring it.
        if self.patch.is_some() && !blueprint.options.contains_key("kubernetes") {
            let spec = json!({"type": "secretstores.kubernetes", "version": "v1"});
            blueprint.documents.push(json!({"apiVersion": "dapr.io/v1alpha1", "kind": "Component", "metadata": {"name": "kubernetes"}, "spec": spec}));
        }
        let mut plan = Plan::new(&app, &blueprint, LONGEST_NAME)?;
        let namespace =
            [self.namespace.as_ref(), pod.and_then(|pod| pod.namespace.as_ref()), blueprint.namespace.as_ref()];
        let namespace = namespace.into_iter().flatten().next().map_or("default", String::as_str);
        let object = |version: &str, kind: &str, name: &str, spec: Value| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec});
        let (name, scale) = (plan.name.clone(), app.scale);
        let scaler_name = format!("{name}-scaler");
        let is_scaled = !plan.counted.is_empty();
        let mut containers = Containers::new(&mut plan, &self.pillion_image);
        let uses_azure = plan.note_roles("the service account's Azure identity");
        let labels = |name: &str| json!({"app.kubernetes.io/name": name});
        let volume = containers.volume.clone();
        let template = |name: &str, mut spec: Value| {
            (spec["volumes"], spec["serviceAccountName"]) = (json!([volume]), json!(self.service_account));
            let mut template = json!({"metadata": {"labels": labels(name)}, "spec": spec});
            template["metadata"]["labels"]["azure.workload.identity/use"] = json!(uses_azure.then_some("true"));
            template
        };
        let deployment = |name: &str, replicas: Option<u32>, spec: Value| {
            let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels(name)}, "template": template(name, spec)});
            object("apps/v1", "Deployment", name, spec)
        };

        let (container, image) = match &self.patch {
            Some(existing) => (existing.prepare(&mut plan, &mut containers)?, None),
            None => ("app".to_owned(), Some(plan.image(&app.image, "REPLACE_WITH_APP_IMAGE", "--image"))),
        };
        let (sidecar, main) = (containers.sidecar(&plan), containers.app(&plan, &container, image));
        let [first, last] = if app.is_job { [main, sidecar] } else { [sidecar, main] };
        let mut spec = json!({"initContainers": [first], "containers": [last], "terminationGracePeriodSeconds": plan.grace_seconds()});
        let mut scaled = json!({
            "pollingInterval": POLLING_SECONDS,
            "minReplicaCount": plan.min_replicas,
            "maxReplicaCount": scale.max_replicas,
            "triggers": [{
                // A ScaledJob takes no push.
                "type": if app.is_job { "external" } else { "external-push" },
                "metadata": {
                    "scalerAddress": format!("{scaler_name}.{namespace}.svc:{SCALER_PORT}"),
                    "appId": app.app_id,
                    "messageCount": scale.message_count.to_string(),
                },
            }],
        });
        let mut documents = Vec::new();
        if app.is_job {
            plan.note_job_timeout();
            spec["restartPolicy"] = "Never".into();
            // A failed job's messages come back, and start another. By default, a change ends all running jobs.
            scaled["jobTargetRef"] = json!({"backoffLimit": 0, "activeDeadlineSeconds": plan.job_seconds(), "template": template(&name, spec)});
            scaled["rollout"] = json!({"strategy": "gradual"});
        } else {
            (scaled["scaleTargetRef"], scaled["cooldownPeriod"]) =
                (json!({"name": name}), scale.cooldown_period.as_secs().into());
            documents.push(match self.patch {
                None => deployment(&name, (!is_scaled).then_some(plan.min_replicas), spec),
                Some(_) => {
                    spec["volumes"] = json!([volume]);
                    let metadata = json!({"annotations": {"dapr.io/enabled": "false"}});
                    object("apps/v1", "Deployment", &name, json!({"template": {"metadata": metadata, "spec": spec}}))
                }
            });
        }

        let files = plan.files();
        let size: usize = files.iter().map(|(_, text)| text.len()).sum();
        ensure!(
            size <= LARGEST_CONFIG_MAP,
            "the app's resources are larger than a ConfigMap's limit of 1 MiB; give them scopes"
        );
        let mut config_map = object("v1", "ConfigMap", &format!("{name}-pillion"), Value::Null);
        config_map["data"] = Map::from_iter(files.into_iter().map(|(path, text)| (path, text.into()))).into();
        documents.push(config_map);
        if is_scaled {
            let ports = json!([{"name": "grpc", "port": SCALER_PORT}]);
            documents.extend([
                deployment(&scaler_name, Some(1), json!({"containers": [containers.scaler(&plan)]})),
                object("v1", "Service", &scaler_name, json!({"selector": labels(&scaler_name), "ports": ports})),
                object("keda.sh/v1alpha1", if app.is_job { "ScaledJob" } else { "ScaledObject" }, &name, scaled),
            ]);
        }
        Ok(Manifest { text: write::comments("#", &plan.notes) + &write::yaml(&documents), notes: plan.notes })
    }
}

/// The user's flags come last, and so win.
fn adopt_settings(app: &mut Deployment, pod: &Pod) {
    let annotation = |name: &str| pod.annotations.get(&format!("dapr.io/{name}"));
    let flags = AS_FLAGS.iter().filter_map(|name| Some(format!("--{name}={}", annotation(name)?)));
    app.sidecar_args.splice(..0, flags);
    app.name.get_or_insert_with(|| pod.owner.clone());
    app.app_port = app.app_port.or_else(|| annotation("app-port")?.trim().parse().ok());
    app.listens = Some(app.app_port.is_some());
}

impl Existing {
    /// Returns the name of the app's container.
    fn prepare(&self, plan: &mut Plan, containers: &mut Containers) -> Result<String> {
        plan.notes
            .push("Apply this with `kubectl apply --server-side --field-manager pillion --force-conflicts -f`.".into());
        if !plan.counted.is_empty() {
            plan.notes.push("Delete any other ScaledObject or HPA of this Deployment first. If it has a service account that the broker needs, give --service-account for the scaler.".into());
        }
        let Some(pod) = &self.pod else {
            plan.notes.push("Its dapr.io annotations, API tokens included, have no effect afterwards. To carry them over, give its YAML: --patch FILE.".into());
            return Ok(self.container.clone().unwrap_or_else(|| plan.name.clone()));
        };
        for (key, value) in pod.annotations.iter() {
            let Some(name) = key.strip_prefix("dapr.io/") else { continue };
            if let Some((_, variable)) = TOKENS.iter().find(|(annotation, _)| *annotation == name) {
                containers.shared_env.push(from_secret(variable, value, "token"));
            } else if name == "config" {
                ensure!(
                    !plan.blueprint.configurations.is_empty(),
                    "the Deployment uses the Configuration {value:?}; save it with kubectl, and give it with --config"
                );
            } else if !["enabled", "app-id", "app-port"].contains(&name) && !AS_FLAGS.contains(&name) {
                plan.notes.push(format!("The annotation {key} is not carried over; --sidecar-arg passes a flag."));
            }
        }
        let container = self.container.as_ref().or(pod.containers.first().filter(|_| pod.containers.len() == 1));
        let container = container.filter(|name| pod.containers.contains(name));
        container.cloned().ok_or_else(|| {
            anyhow::anyhow!("name the app's container with --container (it has: {})", pod.containers.join(", "))
        })
    }
}
