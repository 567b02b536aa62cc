//! The containers of a pod.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{BINARY, Plan, RESOURCES};
use crate::SCALER_PORT;

const PUBLIC_PORT: u16 = 3501;
const VOLUME: &str = "pillion-resources";
/// Those that a container has without a Secret.
const PROVIDED: [&str; 4] = ["NAMESPACE", "POD_NAME", "APP_ID", "APP_PORT"];

/// What Pillion's containers have in common.
pub(super) struct Containers {
    image: String,
    env: Vec<Value>,
    pub volume: Value,
    /// Variables that the app and its sidecar both have.
    pub shared_env: Vec<Value>,
}

/// The kubelet expands `$(NAME)` in these, and reads `$$` as `$`.
fn literal(words: &[String]) -> Vec<String> {
    words.iter().map(|word| word.replace('$', "$$")).collect()
}

pub(super) fn from_secret(variable: &str, secret: &str, key: &str) -> Value {
    json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}})
}

impl Containers {
    pub fn new(plan: &mut Plan, image: &Option<String>) -> Self {
        let own_secret = format!("{}-pillion", plan.name);
        let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let mut env = vec![field("NAMESPACE", "metadata.namespace"), field("POD_NAME", "metadata.name")];
        env.push(json!({"name": "APP_ID", "value": plan.app.app_id.replace('$', "$$")}));
        let by_variable: BTreeMap<_, _> =
            plan.blueprint.secrets.iter().filter_map(|secret| Some((secret.variable.as_ref()?, secret))).collect();
        for (variable, secret) in by_variable.into_iter().filter(|(name, _)| !PROVIDED.contains(&name.as_str())) {
            let (name, key) = secret.in_cluster.clone().unwrap_or_else(|| {
                let (option, component) = (&secret.option, &secret.component);
                plan.notes.push(format!(
                    "The Secret {own_secret} needs the key {variable}, with option {option} of component {component:?}."
                ));
                (own_secret.clone(), variable.clone())
            });
            env.push(from_secret(variable, &name, &key));
        }
        Self {
            image: plan.image(image, "REPLACE_WITH_PILLION_IMAGE", "--pillion-image"),
            env,
            volume: json!({"name": VOLUME, "configMap": {"name": own_secret}}),
            shared_env: Vec::new(),
        }
    }

    fn pillion(&self, name: &str, args: &[String], env: &[Value]) -> Value {
        json!({
            "name": name,
            "image": self.image,
            "command": [BINARY],
            "args": literal(args),
            "env": ([&self.env, env].concat()),
            "volumeMounts": [{"name": VOLUME, "mountPath": RESOURCES, "readOnly": true}],
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
            "securityContext": {
                "runAsNonRoot": true,
                "readOnlyRootFilesystem": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }

    pub fn sidecar(&self, plan: &Plan) -> Value {
        let args = [plan.sidecar_args(), super::flag("dapr-public-port", PUBLIC_PORT)].concat();
        let mut sidecar = self.pillion("pillion", &args, &self.shared_env);
        let probe = |path: &str, period: u32, failures: u32| json!({"httpGet": {"path": path, "port": PUBLIC_PORT}, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures});
        sidecar["ports"] = json!([{"name": "pillion-metrics", "containerPort": 9090}]);
        // The app starts only after this probe, so it must not wait for the app.
        sidecar["startupProbe"] = probe("/v1.0/healthz/outbound", 1, 300);
        sidecar["livenessProbe"] = probe("/v1.0/healthz/outbound", 10, 6);
        if !plan.app.is_job {
            sidecar["readinessProbe"] = probe("/v1.0/healthz", 5, 3);
            sidecar["restartPolicy"] = "Always".into();
            // The kubelet runs every container's hook at once, although it signals a sidecar last.
            sidecar["lifecycle"] = json!({"preStop": {"exec": {"command": [BINARY, "drain"]}}});
        }
        sidecar
    }

    /// `image` is `None` for a container that exists.
    pub fn app(&self, plan: &Plan, name: &str, image: Option<String>) -> Value {
        let ports = [("DAPR_HTTP_PORT", Some(3500)), ("DAPR_GRPC_PORT", Some(50001)), ("APP_PORT", plan.app_port)];
        let ports =
            ports.into_iter().filter_map(|(name, port)| Some(json!({"name": name, "value": port?.to_string()})));
        let mut app = json!({
            "name": name,
            "image": image,
            "command": (!plan.app.command.is_empty()).then(|| literal(&plan.app.command)),
            "env": Vec::from_iter(ports.chain(self.shared_env.iter().cloned())),
        });
        match plan.app.is_job {
            // A job ends with its main container, so there the app is the sidecar, and is stopped after the drain.
            true => app["restartPolicy"] = "Always".into(),
            false => {
                app["lifecycle"] = json!({"preStop": {"httpGet": {"path": "/pillion/v1/drained", "port": PUBLIC_PORT}}})
            }
        }
        app
    }

    pub fn scaler(&self, plan: &Plan) -> Value {
        let args = [vec!["scaler".into()], plan.file_args(), super::flag("listen", format!("0.0.0.0:{SCALER_PORT}"))];
        let mut scaler = self.pillion("scaler", &args.concat(), &[]);
        let probe = json!({"httpGet": {"path": "/healthz", "port": SCALER_PORT}, "timeoutSeconds": 5});
        scaler["ports"] = json!([{"name": "grpc", "containerPort": SCALER_PORT}]);
        (scaler["readinessProbe"], scaler["livenessProbe"]) = (probe.clone(), probe);
        scaler
    }
}
