//! Hot reload. Files are polled, which also sees a Kubernetes volume's swapped links and network file systems.

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pillion_config::{Loader, Sources};
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::state::State;

const LOOK_EVERY: Duration = Duration::from_millis(400);
/// A file is read only once it has stayed the same this long: one that is being saved is empty for a moment.
const STILL_FOR: Duration = Duration::from_millis(100);

/// Each file's path, inode, size and time of change.
type Fingerprint = Vec<(PathBuf, u64, u64, i64, i64)>;

pub struct Reloader {
    paths: Arc<[PathBuf]>,
    seen: Fingerprint,
}

impl Reloader {
    /// Made before the first reading, so that no change after it is missed.
    pub fn new(sources: &Sources) -> Self {
        let named = sources.named_components.iter().map(|(_, file)| file);
        let paths: Arc<[_]> =
            sources.resource_paths.iter().chain(&sources.config_files).chain(named).cloned().collect();
        Self { seen: fingerprint(&paths), paths }
    }

    /// Reloads on SIGHUP, and if `watching`, when a file changes and at least once in that period.
    pub async fn run(
        mut self,
        mut loader: Loader,
        state: &State,
        watching: Option<Duration>,
        mut hangup: Signal,
    ) -> Infallible {
        loop {
            tokio::select! {
                _ = hangup.recv() => tracing::info!("reading the resources again, on SIGHUP"),
                () = self.change(watching) => {}
            }
            self.seen = self.look().await;
            let resources;
            (resources, loader) = super::reading::read(loader).await;
            state.set_resources(Arc::new(resources)).await;
        }
    }

    async fn change(&self, watching: Option<Duration>) {
        let Some(period) = watching else { return std::future::pending().await };
        let (start, mut latest) = (Instant::now(), self.seen.clone());
        loop {
            sleep(if latest == self.seen { LOOK_EVERY } else { STILL_FOR }).await;
            let before = std::mem::replace(&mut latest, self.look().await);
            if latest == before && (latest != self.seen || start.elapsed() >= period) {
                return;
            }
        }
    }

    async fn look(&self) -> Fingerprint {
        let paths = self.paths.clone();
        spawn_blocking(move || fingerprint(&paths)).await.expect("listing files does not panic")
    }
}

fn fingerprint(paths: &[PathBuf]) -> Fingerprint {
    let files = paths.iter().flat_map(|path| match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).filter(|file| is_resource(file)).collect(),
        Err(_) => vec![path.clone()],
    });
    let mut found: Fingerprint = files
        .filter_map(|path| {
            path.metadata().ok().map(|file| (path, file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
        })
        .collect();
    found.sort();
    found
}

/// A log or a database in the same folder changes all the time. JSON may be a secrets file.
fn is_resource(file: &std::path::Path) -> bool {
    file.extension()
        .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
}
