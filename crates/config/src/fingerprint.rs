//! Telling whether the files have changed, without reading them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Sources;

/// Each file's path, inode, size and time of change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(Vec<(PathBuf, u64, u64, i64, i64)>);

impl Sources {
    /// Polling this also sees a Kubernetes volume's swapped links, and network file systems.
    pub fn fingerprint(&self) -> Fingerprint {
        let named = self.named_components.iter().map(|(_, file)| file);
        let paths = self.resource_paths.iter().chain(&self.config_files).chain(named);
        let files = paths.flat_map(|path| match fs::read_dir(path) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).filter(|file| is_resource(file)).collect(),
            Err(_) => vec![path.clone()],
        });
        let describe = |path: PathBuf| {
            path.metadata().ok().map(|file| (path, file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
        };
        let mut found: Vec<_> = files.filter_map(describe).collect();
        found.sort();
        Fingerprint(found)
    }
}

/// A log or a database in the same folder changes all the time. JSON may be a secrets file.
fn is_resource(file: &Path) -> bool {
    file.extension()
        .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
}
