//! The local autoscaler. For one app, `demand` counts the work, `window` turns it into a number of replicas, and
//! `pool` keeps that many running.

mod demand;
mod pool;
mod window;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use pillion_config::{RunApp, Scale, printable};
use pillion_core::BrokerError;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use self::demand::Demand;
use self::pool::{Life, Pool};
use self::window::Window;
use super::markers::{self, Marker};
use super::replica::Replica;
use super::supervisor::Run;

const ASK_REPLICAS_EVERY: Duration = Duration::from_millis(500);
const ASK_FIRST_REPLICA_EVERY: Duration = Duration::from_millis(20);
/// Only from zero does anyone wait for the very next count.
const COUNT_EVERY_WHILE_UP: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

struct Autoscaler<'a> {
    run: &'a Run,
    spec: &'a RunApp,
    scale: Scale,
    pool: Pool<'a>,
    demand: Demand,
    window: Window,
    /// What was last said, so that it is said once.
    announced: Option<usize>,
    failure: Option<String>,
}

/// Scales the app until the run ends, beginning with the replica that is to learn its subscriptions. Returns an exit code.
pub async fn supervise<'a>(run: &'a Run, spec: &'a RunApp, scale: Scale, first: Replica<'a>) -> u8 {
    let (sender, mut lives) = mpsc::unbounded_channel();
    let mut pool = Pool::new(run, spec, sender);
    pool.adopt(first);
    let (demand, window) = (Demand::new(&run.plan, spec), Window::new(scale));
    let autoscaler = Autoscaler { run, spec, scale, pool, demand, window, announced: None, failure: None };
    let endings = stream::poll_fn(|cx| lives.poll_recv(cx)).map(Life::run).buffer_unordered(usize::MAX);
    let keeping = endings.fold(true, async |all_well, stopped_well| all_well && stopped_well);
    let (_, all_well) = tokio::join!(run.shutdown.requested.run_until_cancelled(autoscaler.run()), keeping);
    (!all_well).into()
}

impl Autoscaler<'_> {
    /// It returns only if the run is to end when idle.
    async fn run(mut self) {
        let (folder, idle_limit) = (self.run.start_dir(), self.run.plan.job.exit_when_idle);
        let (mut next_asking, mut last_work, mut busy) = (Instant::now(), Instant::now(), None);
        loop {
            if self.pool.forget_ended() {
                // A queue that a daprd made has gone with its last consumer.
                self.demand.start_over();
                next_asking = Instant::now();
            }
            if Instant::now() >= next_asking {
                self.learn().await;
                next_asking =
                    Instant::now() + self.demand.learnt.as_ref().map_or(Duration::ZERO, |_| ASK_REPLICAS_EVERY);
            }
            // Looked at before the count, so that what a publisher left as it ended is counted.
            let is_last = idle_limit.is_some() && busy.is_none() && !markers::any_is_busy(&folder);
            let work = self.demand.read(self.scale.message_count, is_last).await;
            if !matches!(work, Some(Ok(0))) {
                last_work = Instant::now();
            }
            match idle_limit {
                Some(limit) if last_work.elapsed() < limit || !matches!(work, Some(Ok(0))) => {
                    busy.get_or_insert_with(|| Marker::busy(&folder, &format!("{}.scaled", self.spec.app_id)));
                }
                Some(_) if is_last => return,
                _ => busy = None,
            }
            match work {
                Some(work) => self.scale_for(work).await,
                None => self.pool.grow_to(1, 1, true),
            }
            sleep(self.pause().min(LONGEST_PAUSE)).await;
        }
    }

    async fn learn(&mut self) {
        self.pool.ask().await.iter().for_each(|activity| self.demand.learn(activity));
        let (id, earlier) = (&self.spec.app_id, self.demand.flaw().map(printable));
        self.demand.refresh(self.run.folder().pauses()).await;
        // At zero there is no sidecar to say so.
        if let Some(flaw) = self.demand.flaw().map(printable).filter(|flaw| earlier.as_ref() != Some(flaw)) {
            self.run.notes.say(format_args!("warning: {id} is scaled by the subscriptions last known, as {flaw}"));
        }
        self.run.record(id, |app| app.subscriptions = self.demand.learnt.clone().unwrap_or_default());
    }

    async fn scale_for(&mut self, work: Result<u64, BrokerError>) {
        let (id, notes) = (&self.spec.app_id, &self.run.notes);
        let needed = match &work {
            Ok(messages) => self.window.needed_for(*messages),
            // Work that cannot be counted now is no reason to change anything. Work that never can be needs a replica.
            Err(error) => self.pool.serving().max((!error.is_transient()).into()),
        };
        let failure = work.as_ref().err().map(|error| printable(&error.cause));
        if let Some(cause) = failure.as_ref().filter(|_| failure != self.failure) {
            notes.say(format_args!("warning: {id} is not scaled for now, as {cause}"));
        }
        self.failure = failure;

        let wanted = self.window.wanted(needed, Instant::now());
        if self.announced.replace(wanted) != Some(wanted) {
            let reason =
                work.map_or_else(|_| String::new(), |messages| format!(", with {messages} waiting or running"));
            notes.say(format_args!("{id}: scaling to {wanted}{reason}"));
        }
        self.pool.shrink_to(wanted).await;
        self.pool.release();
        self.pool.grow_to(wanted, self.scale.max_replicas as usize, false);
    }

    fn pause(&self) -> Duration {
        match self.demand.period() {
            Some(period) if self.pool.serving() == 0 && self.failure.is_none() => period,
            Some(period) => period.max(COUNT_EVERY_WHILE_UP),
            None if self.demand.learnt.is_none() => ASK_FIRST_REPLICA_EVERY,
            None => COUNT_EVERY_WHILE_UP,
        }
    }
}
