//! The files by which a run and its sidecars tell one another where they stand. All are in the run's start folder.

use std::path::{Path, PathBuf};

/// A file that exists until this is dropped.
pub struct Marker(pub PathBuf);

impl Marker {
    pub fn place(path: PathBuf) -> Self {
        let _run_may_have_ended = std::fs::write(&path, "");
        Self(path)
    }

    /// While anything in the run is not idle, nothing ends for being idle: one app's work may become another's.
    pub fn busy(folder: &Path, name: &str) -> Self {
        Self::place(folder.join(format!("{name}.busy")))
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let _run_may_have_ended = std::fs::remove_file(&self.0);
    }
}

pub fn any_is_busy(folder: &Path) -> bool {
    folder.read_dir().into_iter().flatten().flatten().any(|file| file.path().extension().is_some_and(|it| it == "busy"))
}

/// The app's first sidecar removes this once it knows its subscriptions. Until then the others hold their publishes,
/// unless the app has no port to be asked on.
pub fn starting(folder: &Path, app_id: &str, has_port: bool) -> PathBuf {
    folder.join(format!("{app_id}{}", if has_port { PENDING } else { ".portless" }))
}

pub const PENDING: &str = ".pending";
