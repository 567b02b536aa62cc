//! Finds the resource files, and tells what each of their documents is.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use crate::diagnostic::{closest, suggest};
use crate::yaml::{self, Field, Fields, Node, Report, Value};
use crate::{Diagnostic, Identity, Place, Scopes, Severity, Sources, container_apps, text, workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Component,
    Subscription,
    Resiliency,
    /// The resiliency format of Container Apps, which is for one component.
    ComponentResiliency,
    Configuration,
    /// One of Dapr's kinds that has nothing to do with pub/sub.
    Foreign,
}

const KINDS: &[(&str, Kind)] = &[
    ("Component", Kind::Component),
    ("Subscription", Kind::Subscription),
    ("Resiliency", Kind::Resiliency),
    ("Configuration", Kind::Configuration),
    ("HTTPEndpoint", Kind::Foreign),
    ("MCPServer", Kind::Foreign),
    ("WorkflowAccessPolicy", Kind::Foreign),
];

/// Files sort in load order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SourceFile {
    /// Which of the paths in [`Sources`] led to it.
    pub source: usize,
    pub path: Arc<Path>,
}

#[derive(Clone, Debug)]
pub(crate) struct Document {
    pub file: SourceFile,
    pub node: Node,
    pub kind: Kind,
    pub name: String,
    pub namespace: Option<String>,
    pub scopes: Scopes,
    /// The options that a Container Apps file takes from its own `secrets`.
    pub secret_options: Vec<String>,
}

impl Document {
    pub fn place(&self) -> Place {
        self.node.mark.place(&self.file.path)
    }

    pub fn report(&self) -> Report<'_> {
        let noun = match self.kind {
            Kind::Component => "component",
            Kind::Subscription => "subscription",
            Kind::Resiliency | Kind::ComponentResiliency => "resiliency",
            Kind::Configuration => "configuration",
            Kind::Foreign => "resource",
        };
        Report::new(&self.file.path, format!("{noun} {:?}", self.name), Severity::Error)
    }

    /// The top level, which may have `extra` keys beside those of every resource.
    pub fn root<'a>(&'a self, report: &'a Report, extra: &[&str]) -> Fields<'a> {
        let root = report.root(&self.node);
        root.fields(&[&["apiVersion", "kind", "metadata", "spec", "scopes", "status"], extra].concat())
    }

    pub fn is_for(&self, identity: &Identity) -> bool {
        let other_namespace = self.namespace.as_ref().zip(identity.namespace.as_ref()).is_some_and(|(a, b)| a != b);
        !other_namespace && (identity.app_id.is_empty() || self.scopes.includes(&identity.app_id))
    }

    /// Whether some app loads both.
    pub fn meets(&self, other: &Self) -> bool {
        self.scopes.overlaps(&other.scopes)
    }
}

/// One reading of all the files.
#[derive(Default)]
pub(crate) struct Scan {
    pub documents: Vec<Document>,
    pub diagnostics: Vec<Diagnostic>,
    pub damage: Damage,
}

/// Where resources may be that could not be read this time.
#[derive(Default)]
pub(crate) struct Damage {
    files: HashSet<SourceFile>,
    sources: HashSet<usize>,
}

impl Damage {
    pub fn hides(&self, file: &SourceFile) -> bool {
        self.files.contains(file) || self.sources.contains(&file.source)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.sources.is_empty()
    }
}

impl Scan {
    pub fn of(sources: &Sources) -> Self {
        let mut scan = Self::default();
        let named: Vec<_> = sources.named_components.iter().map(|(_, path)| path.clone()).collect();
        for (source, dir) in sources.resource_paths.iter().enumerate() {
            match scan.yaml_files(dir) {
                Ok(paths) => {
                    for path in paths.into_iter().filter(|path| !is_among(path, &named)) {
                        scan.read_file(&SourceFile { source, path: path.into() }, None);
                    }
                }
                Err(error) => {
                    scan.damage.sources.insert(source);
                    let cause = format!("cannot read the resources folder: {error}");
                    scan.add(Severity::Fatal, cause, dir, "name a folder of YAML files with --resources-path");
                }
            }
        }
        for (source, (name, path)) in (sources.resource_paths.len()..).zip(&sources.named_components) {
            scan.read_file(&SourceFile { source, path: path.as_path().into() }, Some(name));
        }
        scan
    }

    fn add(&mut self, severity: Severity, cause: impl AsRef<str>, path: &Path, remedy: &str) {
        self.diagnostics.push(Diagnostic::new(severity, cause, Some(Place::whole(path)), remedy));
    }

    fn yaml_files(&mut self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        paths.retain(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let is_yaml = name.ends_with(".yaml") || name.ends_with(".yml");
            if !is_yaml && !name.starts_with('.') && (name.ends_with(".yaml.txt") || name.ends_with(".yml.txt")) {
                self.add(Severity::Warning, "this file is skipped", path, "remove .txt from its name");
            }
            // An editor's lock and macOS's resource fork are named after the file. Opening a pipe would block.
            let is_debris = name.starts_with(".#") || name.starts_with("._");
            is_yaml && !is_debris && path.metadata().ok().is_none_or(|metadata| metadata.is_file())
        });
        Ok(paths)
    }

    /// `name` is the one given with `--component`.
    fn read_file(&mut self, file: &SourceFile, name: Option<&str>) {
        let text = text::read_file(&file.path).unwrap_or_else(|error| {
            let severity = if name.is_some() { Severity::Fatal } else { Severity::Error };
            let remedy = "make it a readable YAML file, saved as UTF-8";
            self.add(severity, format!("cannot read the file: {error}"), &file.path, remedy);
            self.damage.files.insert(file.clone());
            String::new()
        });
        if text.trim().is_empty() && !self.damage.files.contains(file) {
            self.diagnostics.push(Diagnostic::empty_file(&file.path));
        }
        for parsed in yaml::documents(&file.path, &text) {
            match parsed {
                Ok(node) => self.identify(file, node, name),
                Err(diagnostic) => {
                    self.diagnostics.push(diagnostic);
                    self.damage.files.insert(file.clone());
                }
            }
        }
    }

    fn identify(&mut self, file: &SourceFile, mut node: Node, given_name: Option<&str>) {
        let stem = || file.path.file_stem().unwrap_or_default().to_string_lossy();
        if workload::is_scale_definition(&node) {
            return;
        }
        let (mut kind, mut secret_options) = (None, Vec::new());
        if node.get("kind").is_none() {
            if container_apps::is_component(&node) {
                secret_options = container_apps::secret_options(&node);
                node = container_apps::to_component(&node, given_name.unwrap_or(&stem()));
            } else if container_apps::is_resiliency(&node) {
                kind = Some(Kind::ComponentResiliency);
            }
        }

        let report = Report::new(&file.path, "resource", Severity::Error);
        let root = report.root(&node);
        if node.get("kind").and_then(Node::text).is_some_and(|kind| kind.to_lowercase().ends_with("list")) {
            for item in root.peek("items").items().filter_map(Field::node) {
                self.identify(file, item.clone(), given_name);
            }
        } else if let Some(kind) = kind.or_else(|| read_kind(root)) {
            let name = match (kind, given_name) {
                (Kind::Component | Kind::ComponentResiliency, Some(name)) => name.to_owned(),
                (Kind::ComponentResiliency, None) => stem().into_owned(),
                _ => read_name(root.peek("metadata").peek("name"), kind),
            };
            let namespace = root.peek("metadata").peek("namespace").text().filter(|_| kind == Kind::Component);
            let (namespace, scopes) = (namespace.map(str::to_owned), read_scopes(root));
            if !report.failed() {
                let (file, node) = (file.clone(), node.clone());
                self.documents.push(Document { file, node, kind, name, namespace, scopes, secret_options });
            }
        }
        if report.failed() {
            self.damage.files.insert(file.clone());
        }
        self.diagnostics.extend(report.finish());
    }
}

pub(crate) fn is_among(path: &Path, others: &[PathBuf]) -> bool {
    others.iter().any(|other| other.canonicalize().is_ok_and(|other| path.canonicalize().is_ok_and(|own| own == other)))
}

fn read_kind(root: Field) -> Option<Kind> {
    let (kind_field, version_field) = (root.peek("kind"), root.peek("apiVersion"));
    let version = version_field.text().unwrap_or_default().to_lowercase();
    let written = kind_field.text().unwrap_or_default();
    let names = KINDS.iter().map(|(name, _)| *name);
    let group = version.split('/').next().unwrap_or_default();
    let is_daprs = closest(group, ["dapr.io"]).is_some();
    let is_another_products = !is_daprs && group.contains('.');
    let resembles_ours =
        closest(written, names.clone()).is_some() || (written.is_empty() && root.peek("spec").is_written());
    if is_another_products || !(is_daprs || resembles_ours) {
        root.note(Severity::Warning, "this document is skipped, as it is not one of Dapr's", "move it elsewhere");
        return None;
    }
    kind_field.required()?;
    let Some(&(name, kind)) = KINDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(written)) else {
        kind_field.fail(format!("unknown kind {written:?}"), suggest(written, names, "correct it"));
        return None;
    };
    let versions: &[&str] = match kind {
        Kind::Component => &["dapr.io/v1alpha1"],
        Kind::Subscription => &["dapr.io/v2alpha1", "dapr.io/v1alpha1"],
        _ => return Some(kind),
    };
    if !versions.contains(&version.as_str()) {
        let cause = format!("this {name} has a missing or unknown apiVersion");
        version_field.fail(cause, format!("write `apiVersion: {}`", versions.join("` or `")));
    }
    Some(kind)
}

fn read_name(field: Field, kind: Kind) -> String {
    let name = if kind == Kind::Component { field.required() } else { field.text() }.unwrap_or_default();
    if matches!(name, "." | "..") || name.contains(['/', '%']) {
        field.fail(format!("{name:?} cannot be a name"), "choose one without / or %, other than . and ..");
    }
    name.to_owned()
}

fn read_scopes(root: Field) -> Scopes {
    Scopes(root.peek("scopes").strings().into_iter().collect())
}

impl Node {
    /// Every scalar stays as it was typed, so the topic `007` does not become a number.
    pub fn to_text_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar { text, .. } => (**text).into(),
            Value::List(items) => items.iter().map(Self::to_text_json).collect(),
            Value::Map(entries) => entries.iter().map(|entry| (&*entry.key, entry.node.to_text_json())).collect(),
        }
    }
}
