//! Where an app's resources are, and who reads them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// It starts at [`Sources::broker_dir`].
pub use pillion_core::DEFAULT_EMBEDDED_PATH;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sources {
    /// `--resources-path`.
    pub resource_paths: Vec<PathBuf>,
    /// `--component NAME=FILE`.
    pub named_components: Vec<(String, PathBuf)>,
    /// `--config`.
    pub config_files: Vec<PathBuf>,
    /// Every pub/sub component, whatever its type, uses the embedded broker in this file.
    pub embed_all: Option<PathBuf>,
    /// With no pub/sub component, one named `pubsub` uses the embedded broker in this file.
    pub embed_default: Option<PathBuf>,
    /// Where a relative `secretsFile` starts. Default: the working directory.
    pub working_dir: Option<PathBuf>,
    /// Where a relative path to the embedded broker's file starts. Default: the working directory. Under a run
    /// file it is that file's folder, or each app would get a broker of its own and receive nothing.
    pub broker_dir: Option<PathBuf>,
}

impl Sources {
    pub(crate) fn broker_path(&self, path: &Path) -> PathBuf {
        self.broker_dir.as_ref().or(self.working_dir.as_ref()).map_or_else(|| path.to_owned(), |dir| dir.join(path))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// Empty means no app in particular: every resource loads, whatever its scopes.
    pub app_id: String,
    /// `NAMESPACE`.
    pub namespace: Option<String>,
    /// `POD_NAME`.
    pub pod_name: Option<String>,
    /// Variables that the files see on top of the environment, such as `APP_PORT`.
    pub variables: BTreeMap<String, String>,
}

impl Identity {
    pub fn from_env(app_id: &str) -> Self {
        let mut identity = Self { app_id: app_id.to_owned(), ..Self::default() };
        identity.namespace = identity.variable("NAMESPACE");
        identity.pod_name = identity.variable("POD_NAME");
        identity
    }

    pub(crate) fn namespace_or_default(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    pub(crate) fn lookup(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// As [`Self::lookup`], where an empty variable counts as unset.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        self.lookup(name).filter(|value| !value.is_empty())
    }
}
