//! Hot reload.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use pillion_config::{Fingerprint, Loader, Sources};
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::state::State;

const LOOK_EVERY: Duration = Duration::from_millis(400);
/// A file is read only once it has stayed the same this long: one that is being saved is empty for a moment.
const STILL_FOR: Duration = Duration::from_millis(100);

pub struct Reloader {
    sources: Arc<Sources>,
    seen: Fingerprint,
}

impl Reloader {
    /// Made before the first reading, so that no change after it is missed.
    pub fn new(sources: &Sources) -> Self {
        Self { seen: sources.fingerprint(), sources: Arc::new(sources.clone()) }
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
        let sources = self.sources.clone();
        spawn_blocking(move || sources.fingerprint()).await.expect("listing files does not panic")
    }
}
