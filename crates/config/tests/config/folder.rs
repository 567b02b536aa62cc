//! A folder of resources, and shorthand for writing them.

use std::path::PathBuf;

use pillion_config::{Diagnostic, Identity, Loader, Resources, Severity, Sources};
use pillion_core::Drivers;

static DRIVERS: Drivers = &[&pillion_memory::DESCRIPTOR, &pillion_redis::DESCRIPTOR, &pillion_sqlite::DESCRIPTOR];

pub struct Folder {
    dir: tempfile::TempDir,
    pub sources: Sources,
    pub identity: Identity,
}

impl Folder {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let sources = Sources {
            resource_paths: vec![dir.path().into()],
            working_dir: Some(dir.path().into()),
            ..Sources::default()
        };
        Self { dir, sources, identity: Identity { app_id: "app".into(), ..Identity::default() } }
    }

    /// A folder with these documents in `all.yaml`.
    pub fn of(documents: &[&str]) -> Self {
        let folder = Self::new();
        folder.write("all.yaml", documents.join("\n---\n"));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn set(&mut self, variable: &str, value: &str) {
        self.identity.variables.insert(variable.into(), value.into());
    }

    pub fn loader(&self) -> Loader {
        Loader::new(self.sources.clone(), self.identity.clone(), DRIVERS)
    }

    pub fn load(&self) -> Resources {
        self.loader().load()
    }

    #[track_caller]
    pub fn load_clean(&self) -> Resources {
        let resources = self.load();
        assert_eq!(resources.diagnostics, []);
        resources
    }
}

/// Each option is the rest of a `{name: ...}` entry, such as `redisHost, value: x`.
pub fn component(name: &str, type_name: &str, options: &[&str]) -> String {
    let options: String = options.iter().map(|option| format!("  - {{name: {option}}}\n")).collect();
    format!(
        "apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata:\n  name: {name}\n\
         spec:\n  type: {type_name}\n  version: v1\n  metadata:\n{options}"
    )
}

pub fn memory(name: &str, options: &[&str]) -> String {
    component(name, "pubsub.in-memory", options)
}

pub fn redis(options: &[&str]) -> String {
    component("bus", "pubsub.redis", &[&["redisHost, value: 'localhost:6379'"], options].concat())
}

pub fn subscription(name: &str, spec: &str) -> String {
    format!("apiVersion: dapr.io/v2alpha1\nkind: Subscription\nmetadata:\n  name: {name}\nspec: {{{spec}}}\n")
}

pub fn routed(name: &str, topic: &str) -> String {
    subscription(name, &format!("pubsubname: bus, topic: {topic}, routes: {{default: /{topic}}}"))
}

pub fn resiliency(spec: &str) -> String {
    format!("apiVersion: dapr.io/v1alpha1\nkind: Resiliency\nmetadata:\n  name: rules\nspec: {{{spec}}}\n")
}

/// The diagnostics must be just these: each a severity and a part of its text.
#[track_caller]
pub fn assert_reports(diagnostics: &[Diagnostic], expected: &[(Severity, &str)]) {
    let all: Vec<_> = diagnostics.iter().map(|found| (found.severity, found.to_line())).collect();
    for (severity, text) in expected {
        assert!(all.iter().any(|found| found.0 == *severity && found.1.contains(text)), "no {text:?} in {all:#?}");
    }
    assert_eq!(all.len(), expected.len(), "{all:#?}");
}
