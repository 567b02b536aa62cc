//! Scaling on Kubernetes and Container Apps: the scaler, manifests, the check of scale rules, and the secret store.

mod cluster;
mod container_apps;
mod kubernetes;
mod rules;
mod scaler;
mod secret_store;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pillion_testkit::scratch_folder;
use serde_json::{Value, json};
use tempfile::TempDir;

const PILLION: &str = env!("CARGO_BIN_EXE_pillion");
const SECRET: &str = "hunter2";
/// Whatever is special in YAML, in Bicep, in an ARM template or to the kubelet.
const ODD: &str = "[a: 'b' \"c\" ${d} $(E) \\ #é''']";

/// A working directory and home, with a resources folder named `res`.
struct Folder(TempDir);

struct Output {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Folder {
    fn of(documents: &[&str]) -> Self {
        let folder = Self(scratch_folder());
        fs::create_dir(folder.path("res")).unwrap();
        folder.write("res/all.yaml", &documents.join("\n---\n"));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path("new"), text).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
        self.path(name)
    }

    fn command(&self, program: impl AsRef<Path>, words: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(words.split_whitespace()).current_dir(self.0.path()).env("HOME", self.0.path());
        for inherited in ["NAMESPACE", "KUBECONFIG", "KUBERNETES_SERVICE_HOST", "DAPR_API_TOKEN"] {
            command.env_remove(inherited);
        }
        command
    }

    fn run(&self, words: &str) -> Output {
        Output::of(&mut self.command(PILLION, words))
    }

    fn manifest(&self, words: &str) -> Output {
        let (platform, flags) = words.split_once(' ').unwrap_or((words, ""));
        let output = self.run(&format!("manifest {platform} --resources-path res --app-id worker {flags}"));
        assert!(!output.out.contains(SECRET) && !output.err.contains(SECRET), "{}{}", output.out, output.err);
        output
    }
}

impl Output {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no {text:?} in\n{}{}", self.out, self.err);
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error} in {}{}", self.out, self.err))
    }
}

/// One that `scripts/setup/deployments.sh` installs.
fn tool(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/deployments").join(name)
}

/// A file or folder of KEDA's source, which is not part of this project.
fn of_keda(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("PILLION_KEDA").expect("PILLION_KEDA to hold the path of KEDA's source")).join(path)
}

fn component(type_name: &str, options: &[(&str, &str)]) -> String {
    let options = Vec::from_iter(options.iter().map(|(name, value)| json!({"name": name, "value": value})));
    let spec = json!({"type": format!("pubsub.{type_name}"), "version": "v1", "metadata": options});
    json!({"apiVersion": "dapr.io/v1alpha1", "kind": "Component", "metadata": {"name": "pubsub"}, "spec": spec})
        .to_string()
}

/// One for the app `worker`.
fn subscription(name: &str, topic: &str, metadata: Value) -> String {
    let spec = json!({"pubsubname": "pubsub", "topic": topic, "routes": {"default": "/work"}, "metadata": metadata});
    let head = json!({"name": name});
    json!({"apiVersion": "dapr.io/v2alpha1", "kind": "Subscription", "metadata": head, "spec": spec, "scopes": ["worker"]}).to_string()
}

fn jobs() -> String {
    subscription("jobs", "jobs", json!({}))
}
