//! A user's own deployment files, as far as they say how an app is scaled.

mod arm_text;
mod azure;
mod kubernetes;

use std::fs;
use std::path::{Path, PathBuf};

use pillion_core::Options;

use crate::yaml::{self, Field, Node, Report};
use crate::{Diagnostic, Place, Severity, text};

/// A ScaledObject, a ScaledJob, a container app or an event-driven job.
#[derive(Clone, Debug)]
pub struct Workload {
    /// That of the Deployment, app or job.
    pub name: String,
    /// Where its scale is written.
    pub place: Place,
    /// From Dapr's settings, or a sidecar's flags.
    pub app_id: Option<String>,
    /// Whether its sidecar has an app port, where the file tells.
    pub listens: Option<bool>,
    pub reaches_zero: bool,
    /// Requests wake it.
    pub has_ingress: bool,
    pub is_container_app: bool,
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug)]
pub struct Trigger {
    pub kind: String,
    pub place: Place,
    pub metadata: Options,
    /// The keys whose values only a deployment knows.
    pub unknown: Vec<String>,
    pub key_places: Vec<(String, Place)>,
}

/// What a set of files holds.
#[derive(Default)]
pub struct Workloads {
    pub scaled: Vec<Workload>,
    pub pods: Vec<Pod>,
    pub diagnostics: Vec<Diagnostic>,
    /// The ScaledObjects of `scaled`, whose apps their Deployments tell.
    targets: Vec<usize>,
}

/// The pod template of a Deployment or its like.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub owner: String,
    pub namespace: Option<String>,
    pub annotations: Options,
    pub containers: Vec<String>,
    pub app_id: Option<String>,
    pub listens: Option<bool>,
}

impl Workloads {
    /// `named` are files, or folders of them, that must be readable. `resource_paths` are only searched.
    pub fn read(named: &[PathBuf], resource_paths: &[PathBuf]) -> Self {
        let (mut all, mut seen) = (Self::default(), Vec::new());
        let paths = named.iter().map(|path| (path, true)).chain(resource_paths.iter().map(|path| (path, false)));
        for (path, is_named) in paths {
            let before = (all.scaled.len() + all.pods.len(), all.diagnostics.len());
            let mut is_new = true;
            for file in files_at(path) {
                let identity = file.canonicalize().unwrap_or_else(|_| file.clone());
                is_new &= !seen.contains(&identity);
                if !seen.contains(&identity) {
                    seen.push(identity);
                    all.read_file(&file, is_named);
                }
            }
            if is_named && is_new && before == (all.scaled.len() + all.pods.len(), all.diagnostics.len()) {
                let cause = "this holds no ScaledObject, ScaledJob, Deployment, container app or event-driven job";
                let remedy = "name YAML or ARM JSON; `bicep build` makes that of a Bicep file";
                all.diagnostics.push(Diagnostic::new(Severity::Error, cause, Some(Place::whole(path)), remedy));
            }
        }
        for index in std::mem::take(&mut all.targets) {
            let workload = &mut all.scaled[index];
            if let Some(pod) = all.pods.iter().find(|pod| pod.owner == workload.name) {
                (workload.app_id, workload.listens) = (pod.app_id.clone(), pod.listens);
            }
        }
        all
    }

    fn read_file(&mut self, file: &Path, is_named: bool) {
        let unreadable =
            |cause: String, remedy| Diagnostic::new(Severity::Error, cause, Some(Place::whole(file)), remedy);
        let documents = match text::read_file(file) {
            _ if file.extension().is_some_and(|ending| ending == "bicep") => {
                vec![Err(unreadable("Bicep is not read".into(), "name the ARM JSON that `bicep build` makes of it"))]
            }
            Ok(text) => yaml::documents(file, &arm_text::as_yaml(&text)),
            Err(error) => {
                let remedy = "name a readable YAML or JSON file, saved as UTF-8";
                vec![Err(unreadable(format!("cannot read the file: {error}"), remedy))]
            }
        };
        for document in documents {
            match document {
                Ok(node) => {
                    let report = Report::new(file, "deployment", Severity::Error);
                    self.add(report.root(&node));
                    self.diagnostics.extend(report.finish());
                }
                Err(diagnostic) => self.diagnostics.extend(is_named.then_some(diagnostic)),
            }
        }
    }

    fn add(&mut self, root: Field) {
        let Some(node) = root.node() else { return };
        match &*kind_of(node) {
            _ if !node.items().is_empty() => root.items().for_each(|item| self.add(item)),
            kind if kind.ends_with("list") => root.peek("items").items().for_each(|item| self.add(item)),
            "scaledobject" => {
                self.targets.push(self.scaled.len());
                self.scaled.push(kubernetes::scaled_object(root));
            }
            "scaledjob" => self.scaled.push(kubernetes::scaled_job(root)),
            "deployment" | "statefulset" | "rollout" => self.pods.push(kubernetes::pod(root, root.peek("spec"))),
            _ => azure::collect(root, None, &mut self.scaled),
        }
    }
}

/// Whether a document in a resources folder is one that `check` reads.
pub(crate) fn is_scale_definition(node: &Node) -> bool {
    matches!(&*kind_of(node), "scaledobject" | "scaledjob") || azure::is_definition(node)
}

fn kind_of(node: &Node) -> String {
    node.get("kind").and_then(Node::text).unwrap_or_default().to_lowercase()
}

fn files_at(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.to_owned()] };
    let is_wanted = |file: &PathBuf| {
        let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let ending = file.extension().unwrap_or_default().to_ascii_lowercase();
        ["yaml", "yml", "json"].iter().any(|known| ending == *known) && file.is_file() && !is_hidden
    };
    let mut files = Vec::from_iter(entries.flatten().map(|entry| entry.path()).filter(is_wanted));
    files.sort();
    files
}

impl Trigger {
    /// `value` gives a field's text, or `None` if only a deployment knows it.
    fn read(at: Field, kind: &str, metadata: Field, value: impl Fn(Field) -> Option<String>) -> Self {
        let (mut known, mut unknown, mut key_places) = (Vec::new(), Vec::new(), Vec::new());
        for field in metadata.entries() {
            key_places.push((field.name.to_owned(), field.place()));
            match (field.name.strip_suffix("FromEnv"), value(field)) {
                (None, Some(text)) => known.push((field.name, text)),
                (key, _) => unknown.push(key.unwrap_or(field.name).to_owned()),
            }
        }
        Self {
            kind: kind.to_lowercase(),
            place: at.place(),
            metadata: known.into_iter().collect(),
            unknown,
            key_places,
        }
    }

    pub fn place_of(&self, key: &str) -> &Place {
        self.key_places.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key)).map_or(&self.place, |(_, place)| place)
    }
}

/// The value of one of a sidecar's flags, in any of these containers.
fn sidecar_flag<'a>(containers: &[Field<'a>], name: &str) -> Option<&'a str> {
    containers.iter().find_map(|container| {
        let list = |key| container.peek(key).node().map_or(&[][..], Node::items);
        let mut words = list("command").iter().chain(list("args")).filter_map(Node::text);
        let rest = |word: &'a str| word.strip_prefix('-')?.trim_start_matches('-').strip_prefix(name);
        let flag = words.by_ref().filter_map(rest).find(|rest| rest.is_empty() || rest.starts_with('='))?;
        flag.strip_prefix('=').or_else(|| words.next())
    })
}
