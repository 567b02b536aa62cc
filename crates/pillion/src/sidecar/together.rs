//! Starting beside other apps under `pillion run`, so that a publish in an app's first line reaches them all.
//!
//! The run makes a file for each app in one folder. A sidecar removes its own once its subscriptions exist.

use std::path::{Path, PathBuf};
use std::time::Duration;

use pillion_engine::Engine;
use tokio::time::{Instant, sleep};

const HOLD_PUBLISHES: Duration = Duration::from_secs(5);
/// How long messages are kept for an app without a port, which may yet open a stream.
const KEEP_FOR_STREAMS: Duration = Duration::from_secs(60);
const PENDING: &str = ".pending";

pub struct Together {
    folder: PathBuf,
    app_id: String,
    has_port: bool,
}

impl Together {
    pub async fn begin(folder: &Path, app_id: &str, has_port: bool, engine: &Engine) -> Self {
        engine.hold_publishes_until(wait_for_others(folder.to_owned(), app_id.to_owned()));
        for (pubsub, broker) in engine.brokers() {
            if let Err(error) = broker.reserve(&pubsub.consumer_id).await {
                tracing::error!("pub/sub {:?} cannot keep early messages for this app: {error}", pubsub.name);
            }
        }
        Self { folder: folder.to_owned(), app_id: app_id.to_owned(), has_port }
    }

    pub async fn subscribed(&self, engine: &Engine) {
        let _run_may_have_ended = std::fs::remove_file(self.folder.join(format!("{}{PENDING}", self.app_id)));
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
        sleep(Duration::from_millis(10)).await;
    }
}
