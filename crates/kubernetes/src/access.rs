//! Where the API server is and how to sign in: a pod's service account, or a kubeconfig's current context.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::timeout;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const PLUGIN_PATIENCE: Duration = Duration::from_secs(20);

/// Certificates and keys are PEM. It holds secrets, so it has no `Debug`.
#[derive(Default)]
pub struct Access {
    pub server: String,
    pub namespace: String,
    /// `None` means the system's roots.
    pub authority: Option<Vec<u8>>,
    pub trusts_anyone: bool,
    pub token: Option<String>,
    pub certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn trimmed(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).trim().to_owned()
}

impl Access {
    pub async fn find(written: Option<&Path>) -> Result<Self, String> {
        let named = written.map(Path::to_owned).or_else(|| env::split_paths(&variable("KUBECONFIG")?).next());
        let path = match (named, variable("KUBERNETES_SERVICE_HOST")) {
            (Some(path), _) => path,
            (None, Some(host)) => return Self::of_pod(&host),
            (None, None) => PathBuf::from(variable("HOME").unwrap_or_default()).join(".kube/config"),
        };
        Self::of_kubeconfig(&path).await.map_err(|problem| format!("the kubeconfig {} {problem}", path.display()))
    }

    fn of_pod(host: &str) -> Result<Self, String> {
        let port = variable("KUBERNETES_SERVICE_PORT").unwrap_or_else(|| "443".into());
        let file = |name| read(&Path::new(SERVICE_ACCOUNT).join(name));
        Ok(Self {
            server: if host.contains(':') {
                format!("https://[{host}]:{port}")
            } else {
                format!("https://{host}:{port}")
            },
            token: Some(trimmed(file("token")?)),
            authority: Some(file("ca.crt")?),
            namespace: file("namespace").map_or_else(|_| "default".into(), trimmed),
            ..Self::default()
        })
    }

    async fn of_kubeconfig(path: &Path) -> Result<Self, String> {
        let config = pillion_config::read_kubeconfig(path)?;
        let entry = |kind: &str, name: &Value| {
            let mut entries = config.get(format!("{kind}s"))?.as_array()?.iter();
            entries.find(|entry| entry["name"] == *name)?.get(kind)
        };
        let context = entry("context", &config["current-context"]).ok_or("has no current context")?;
        let cluster = entry("cluster", &context["cluster"]).ok_or("lacks the cluster of its current context")?;
        let user = entry("user", &context["user"]).unwrap_or(&Value::Null);
        let file = |name: &Value| {
            let bytes = name.as_str().map(|name| read(&path.with_file_name("").join(name))).transpose();
            bytes.map_err(|problem| format!("names a file that is unusable: {problem}"))
        };
        let pem = |section: &Value, key: &str| match section[format!("{key}-data")].as_str() {
            Some(data) => {
                BASE64_STANDARD.decode(data.trim()).map(Some).map_err(|_| format!("needs base64 in {key}-data"))
            }
            None => file(&section[key]),
        };
        let mut access = Self {
            server: cluster["server"].as_str().ok_or("has a cluster with no server")?.trim_end_matches('/').to_owned(),
            namespace: context["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default").to_owned(),
            authority: pem(cluster, "certificate-authority")?,
            trusts_anyone: cluster["insecure-skip-tls-verify"] == "true",
            token: file(&user["tokenFile"])?.map(trimmed).or(user["token"].as_str().map(str::to_owned)),
            certificate_and_key: pem(user, "client-certificate")?.zip(pem(user, "client-key")?),
        };
        if let Some(plugin) = user.get("exec").filter(|plugin| !plugin.is_null()) {
            let status = &ask_plugin(plugin).await?["status"];
            let pem = |key: &str| status[key].as_str().map(Vec::from);
            access.token = status["token"].as_str().map(str::to_owned);
            access.certificate_and_key = pem("clientCertificateData").zip(pem("clientKeyData"));
        }
        Ok(access)
    }
}

/// Managed clusters give their users' credentials through a program.
async fn ask_plugin(plugin: &Value) -> Result<Value, String> {
    let program = plugin["command"].as_str().unwrap_or_default();
    let items = |key: &str| plugin[key].as_array().into_iter().flatten();
    let request = json!({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": {"interactive": false}});
    let mut command = Command::new(program);
    command.args(items("args").filter_map(Value::as_str)).env("KUBERNETES_EXEC_INFO", request.to_string());
    command.envs(items("env").filter_map(|entry| entry["name"].as_str().zip(entry["value"].as_str())));
    let problem = match timeout(PLUGIN_PATIENCE, command.stdin(Stdio::null()).kill_on_drop(true).output()).await {
        Ok(Ok(output)) => match serde_json::from_slice(&output.stdout) {
            Ok(credential) if output.status.success() => return Ok(credential),
            _ => format!("gave no credential ({})", output.status),
        },
        Ok(Err(error)) => format!("cannot be started: {error}"),
        Err(_) => "did not end in time".to_owned(),
    };
    Err(format!("signs in with {program:?}, which {problem}; see that kubectl works"))
}
