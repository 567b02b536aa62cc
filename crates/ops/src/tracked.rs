//! A project that is read again when its files change, or more of its apps' subscriptions become known.

use std::sync::Arc;
use std::time::Duration;

use pillion_config::{Fingerprint, Identity, Loader, Sources};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::{Inputs, Known, Project};

const ASK_VAULT_EVERY: Duration = Duration::from_secs(5);

pub struct Tracked {
    inputs: Inputs,
    app_id: Option<String>,
    loader: fn(Sources, Identity) -> Loader,
    last: Mutex<Option<Reading>>,
}

struct Reading {
    files: Vec<Fingerprint>,
    known: Known,
    at: Instant,
    project: Arc<Project>,
}

impl Tracked {
    pub fn new(inputs: Inputs, app_id: Option<String>, loader: fn(Sources, Identity) -> Loader) -> Self {
        Self { inputs, app_id, loader, last: Mutex::default() }
    }

    pub fn app_id(&self) -> Option<&str> {
        self.app_id.as_deref()
    }

    pub(crate) fn forget(&mut self) {
        *self.last.get_mut() = None;
    }

    /// The same one, with its connections, for as long as nothing has changed.
    pub async fn project(&self, known: &Known) -> Arc<Project> {
        let mut last = self.last.lock().await;
        let files = match &self.inputs {
            Inputs::RunFile(apps) => apps.iter().map(|(_, sources)| sources.fingerprint()).collect(),
            Inputs::Shared(sources) => vec![sources.fingerprint()],
        };
        let holds = |last: &&Reading| {
            let awaits_vault = last.project.readings().any(|resources| resources.awaits_vault);
            last.files == files && last.known == *known && !(awaits_vault && last.at.elapsed() > ASK_VAULT_EVERY)
        };
        if let Some(last) = last.as_ref().filter(holds) {
            return last.project.clone();
        }
        let (inputs, app_id, loader, learnt) = (self.inputs.clone(), self.app_id.clone(), self.loader, known.clone());
        let load = move || Project::load_knowing(inputs, app_id.as_deref(), loader, &learnt);
        let project = Arc::new(spawn_blocking(load).await.expect("reading resources does not panic"));
        *last = Some(Reading { files, known: known.clone(), at: Instant::now(), project: project.clone() });
        project
    }
}
