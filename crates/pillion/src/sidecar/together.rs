//! Starting beside other apps under `pillion run`, so that a publish in an app's first line reaches them all.
//!
//! The run makes a file for each app in one folder. A sidecar removes its own once its subscriptions exist.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pillion_engine::Engine;
use pillion_ops::RunFolder;
use tokio::time::{Instant, sleep};

use crate::run::markers::{self, PENDING};

const HOLD_PUBLISHES: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// How long messages are kept for an app without a port, which may yet open a stream.
const KEEP_FOR_STREAMS: Duration = Duration::from_secs(60);

/// An app's first sidecar, until its subscriptions exist.
pub struct Together {
    marker: PathBuf,
    has_port: bool,
}

impl Together {
    /// `None` for a later replica.
    pub async fn begin(folder: &Path, app_id: &str, has_port: bool, engine: &Engine) -> Option<Self> {
        let marker = Some(markers::starting(folder, app_id, has_port)).filter(|marker| marker.exists())?;
        engine.hold_publishes_until(wait_for_others(folder.to_owned(), app_id.to_owned()));
        for (pubsub, broker) in engine.brokers() {
            if let Err(error) = broker.reserve(&pubsub.consumer_id).await {
                tracing::error!("pub/sub {:?} cannot keep early messages for this app: {error}", pubsub.name);
            }
        }
        Some(Self { marker, has_port })
    }

    pub async fn subscribed(&self, engine: &Engine) {
        let _run_may_have_ended = std::fs::remove_file(&self.marker);
        if !self.has_port {
            sleep(KEEP_FOR_STREAMS).await;
        }
        for (pubsub, broker) in engine.brokers() {
            if let Err(error) = broker.end_reservation(&pubsub.consumer_id).await {
                tracing::error!("pub/sub {:?} cannot let go of early messages: {error}", pubsub.name);
            }
        }
    }
}

/// Takes on what is paused in the run, and holds every message back for as long as the run's file is there.
pub fn obey_run(engine: &Arc<Engine>, run_dir: Option<PathBuf>, held_while: Option<PathBuf>) {
    run_dir.into_iter().for_each(|folder| engine.set_pauses(RunFolder(folder).pauses()));
    let Some(marker) = held_while else { return };
    engine.set_held(true);
    let engine = engine.clone();
    tokio::spawn(async move {
        while marker.exists() {
            sleep(LOOK_EVERY).await;
        }
        engine.set_held(false);
    });
}

async fn wait_for_others(folder: PathBuf, app_id: String) {
    let deadline = Instant::now() + HOLD_PUBLISHES;
    loop {
        let files = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let pending = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(PENDING)?.to_owned()));
        let late: Vec<String> = pending.filter(|other| *other != app_id).collect();
        if late.is_empty() {
            return;
        }
        if Instant::now() >= deadline {
            return tracing::warn!(
                "publishing goes ahead, though the subscriptions of {} are not known yet; \
                 some brokers discard what no subscription waits for",
                late.join(", ")
            );
        }
        sleep(LOOK_EVERY).await;
    }
}
