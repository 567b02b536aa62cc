//! Three replicas on one broker, and what can be done to them.

use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_testkit::{Process, Sidecar, SidecarBuilder, Signal, free_port, scratch_folder, subscription};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::history::{Blow, Call, now, read_calls};
use crate::{Arena, Contender};

const REPLICAS: usize = 3;
const BRIEF: Duration = Duration::from_secs(2);
const WORKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/campaign/worker.py");
const ENDLESS_RETRIES: &str = "apiVersion: dapr.io/v1alpha1\nkind: Resiliency\nmetadata: {name: expert}\nspec: {policies: \
    {retries: {again: {duration: 1s, maxRetries: -1}}}, targets: {components: {pubsub: {inbound: {retry: again}}}}}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Deploy,
    ScaleToZero,
    KillSidecar,
    KillApp,
    FreezeSidecar,
    FreezeApp,
    RestartBroker,
    CutConnections,
}

struct Replica {
    id: u64,
    port: u16,
    app: Process,
    sidecar: Sidecar,
}

pub struct Fleet {
    pub arena: Arena,
    pub topic: String,
    folder: TempDir,
    pub blows: Vec<(Blow, std::ops::Range<f64>)>,
    contender: Contender,
    replicas: Vec<Replica>,
    /// Apps whose sidecars were killed. They run their calls to the end, as real ones do.
    orphans: Vec<Process>,
    started: u64,
}

impl Fleet {
    pub async fn start(arena: Arena, contender: Contender) -> Self {
        let topic = arena.broker.create_topic("jobs", 6).await;
        let mut fleet = Self {
            arena,
            topic,
            folder: scratch_folder(),
            blows: Vec::new(),
            contender,
            replicas: Vec::new(),
            orphans: Vec::new(),
            started: 0,
        };
        fleet.fill().await;
        fleet
    }

    pub fn sidecar(&self, app_id: &str) -> SidecarBuilder {
        let (app_id, broker) = (self.arena.broker.name(app_id), &self.arena.broker);
        match self.contender {
            Contender::Pillion | Contender::PillionWithKey => {
                Sidecar::builder(env!("CARGO_BIN_EXE_pillion"), &app_id).broker(broker)
            }
            Contender::Daprd => Sidecar::peer(&app_id).broker(broker),
            Contender::ExpertDaprd => Sidecar::peer(&app_id)
                .broker(broker)
                .resource("retries.yaml", ENDLESS_RETRIES)
                .args(["--dapr-graceful-shutdown-seconds", "30"]),
        }
    }

    pub async fn suffer(&mut self, fault: Fault) {
        let victim = match fault {
            Fault::KillSidecar | Fault::KillApp | Fault::FreezeSidecar => self.busy_replica().await,
            _ => None,
        };
        let (start, victim) = (now(), victim.unwrap_or(0));
        let Replica { id, port, .. } = self.replicas[victim];
        let blow = match fault {
            Fault::Deploy => {
                for _ in 0..REPLICAS {
                    self.add().await;
                    self.replicas.remove(0).stop().await;
                }
                return;
            }
            Fault::ScaleToZero => {
                join_all(self.replicas.drain(..).map(Replica::stop)).await;
                sleep(BRIEF).await;
                return self.fill().await;
            }
            Fault::FreezeApp => return freeze(&self.replicas[victim].app, BRIEF).await,
            Fault::KillSidecar => {
                let Replica { app, sidecar, .. } = self.replicas.remove(victim);
                sidecar.kill();
                self.orphans.push(app);
                self.blows.push((Blow::SidecarKilled(id), start..now()));
                self.fill().await;
                // Another fault now would be counted against the recovery.
                return sleep(self.arena.recovery()).await;
            }
            Fault::KillApp => {
                self.replicas[victim].app.kill();
                sleep(BRIEF).await;
                self.replicas[victim].app = self.app(id, port);
                Blow::AppKilled(id)
            }
            Fault::FreezeSidecar => {
                freeze(&self.replicas[victim].sidecar, self.arena.recovery() + BRIEF).await;
                Blow::SidecarFrozen(id)
            }
            Fault::RestartBroker => {
                self.arena.broker.go_down();
                sleep(BRIEF).await;
                self.arena.broker.come_up().await;
                // Clients take a moment to find it again.
                sleep(BRIEF).await;
                Blow::Broker
            }
            Fault::CutConnections => {
                self.arena.cut_connections().await;
                Blow::Broker
            }
        };
        self.blows.push((blow, start..now()));
    }

    pub fn calls(&self) -> Vec<Call> {
        read_calls(&std::fs::read_to_string(self.folder.path().join("history")).unwrap_or_default())
    }

    /// Waits a while for a replica that is in one of the long calls, so that a fault has something to break.
    async fn busy_replica(&self) -> Option<usize> {
        for _ in 0..40 {
            let is_long = |call: &Call| call.answer.is_none() && (1.2..2.5).contains(&(now() - call.start));
            let mut long = self.calls().into_iter().filter(is_long);
            if let Some(index) =
                long.find_map(|call| self.replicas.iter().position(|replica| replica.id == call.replica))
            {
                return Some(index);
            }
            sleep(Duration::from_millis(500)).await;
        }
        None
    }

    async fn fill(&mut self) {
        while self.replicas.len() < REPLICAS {
            self.add().await;
        }
    }

    async fn add(&mut self) {
        self.started += 1;
        let (id, port) = (self.started, free_port());
        let mut builder = self.sidecar("worker").app_at(port, "http");
        if self.contender == Contender::PillionWithKey {
            let path = json!(self.folder.path().join("claims.db"));
            let spec =
                format!("type: state.sqlite, version: v1, metadata: [{{name: connectionString, value: {path}}}]");
            builder = builder.resource(
                "claims.yaml",
                format!("apiVersion: dapr.io/v1alpha1\nkind: Component\nmetadata: {{name: claims}}\nspec: {{{spec}}}"),
            );
        }
        self.replicas.push(Replica { id, port, app: self.app(id, port), sidecar: builder.start().await });
    }

    fn app(&self, id: u64, port: u16) -> Process {
        let mut entry = subscription(&self.topic);
        entry["metadata"] = json!({ "maxConcurrency": "16" });
        if self.contender == Contender::PillionWithKey {
            entry["metadata"]["idempotencyKey"] = "event.data.id".into();
            entry["metadata"]["claimStore"] = if self.arena.open().ledger().is_some() { "" } else { "claims" }.into();
        }
        let mut command = Command::new("python3");
        command
            .args([WORKER, &port.to_string(), &id.to_string()])
            .arg(self.folder.path())
            .arg(json!([entry]).to_string());
        Process::spawn(format!("app {id}"), &mut command)
    }
}

impl Replica {
    /// The sidecar first, as `pillion run` does it.
    async fn stop(self) {
        self.sidecar.signal(Signal::TERM);
        self.sidecar.exited().await;
    }
}

async fn freeze(process: &Process, period: Duration) {
    process.signal(Signal::STOP);
    sleep(period).await;
    process.signal(Signal::CONT);
}
