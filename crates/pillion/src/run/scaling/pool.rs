//! A scaled app's replicas: starting them, choosing which to stop, and holding back after a crash.

use std::cell::Cell;
use std::cmp::Reverse;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_activity::Activity;
use pillion_config::RunApp;
use pillion_core::duration;
use pillion_engine::Backoff;
use pillion_ops::Sidecar;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::run::markers::Marker;
use crate::run::ports;
use crate::run::replica::Replica;
use crate::run::supervisor::Run;

const RESTART: Backoff = Backoff::doubling(Duration::from_millis(500), Duration::from_secs(30));
/// A replica that lived this long did not crash for the same reason as those before it.
const STEADY_AFTER: Duration = Duration::from_mins(1);
const ANSWER_WITHIN: Duration = Duration::from_millis(500);

pub struct Pool<'a> {
    run: &'a Run,
    spec: &'a RunApp,
    members: Vec<Member>,
    lives: UnboundedSender<Life<'a>>,
    crashes: u32,
    next_start: Instant,
}

struct Member {
    number: usize,
    sidecar: Sidecar,
    started: Instant,
    /// Messages in hand, when it was last asked.
    load: u64,
    held_while: Option<PathBuf>,
    retire: CancellationToken,
    has_ended: Rc<Cell<bool>>,
}

/// A replica's own course, which runs beside the decisions.
pub struct Life<'a> {
    replica: Replica<'a>,
    retire: CancellationToken,
    has_ended: Rc<Cell<bool>>,
}

impl Life<'_> {
    /// False if its sidecar failed while it drained.
    pub async fn run(mut self) -> bool {
        self.retire.run_until_cancelled(self.replica.live()).await;
        let stopped_well = self.replica.stop().await;
        self.has_ended.set(true);
        stopped_well
    }
}

impl<'a> Pool<'a> {
    pub fn new(run: &'a Run, spec: &'a RunApp, lives: UnboundedSender<Life<'a>>) -> Self {
        Self { run, spec, members: Vec::new(), lives, crashes: 0, next_start: Instant::now() }
    }

    pub fn adopt(&mut self, replica: Replica<'a>) {
        let (retire, has_ended) = (self.run.shutdown.requested.child_token(), Rc::new(Cell::new(false)));
        self.members.push(Member {
            number: replica.number,
            sidecar: replica.sidecar(),
            started: Instant::now(),
            load: 0,
            held_while: replica.held_while().map(Into::into),
            retire: retire.clone(),
            has_ended: has_ended.clone(),
        });
        let _keeper_outlives_the_pool = self.lives.send(Life { replica, retire, has_ended });
    }

    /// Those that are not on their way out.
    pub fn serving(&self) -> usize {
        self.members.iter().filter(|member| !member.retire.is_cancelled()).count()
    }

    pub async fn ask(&mut self) -> Vec<Activity> {
        let ask = async |member: &mut Member| {
            let activity = timeout(ANSWER_WITHIN, member.sidecar.activity(false)).await.ok()?.ok()?;
            member.load = activity.subscriptions.iter().map(|it| it.running + it.retrying).sum();
            Some(activity)
        };
        join_all(self.members.iter_mut().map(ask)).await.into_iter().flatten().collect()
    }

    /// True if the last of them has just gone.
    pub fn forget_ended(&mut self) -> bool {
        let had_any = !self.members.is_empty();
        for member in self.members.extract_if(.., |member| member.has_ended.get()) {
            if !member.retire.is_cancelled() {
                self.crashes = if member.started.elapsed() > STEADY_AFTER { 1 } else { self.crashes.saturating_add(1) };
                let pause = RESTART.after(self.crashes);
                self.next_start = Instant::now() + pause;
                let (id, pause) =
                    (&self.spec.app_id, duration::format(Duration::from_millis(pause.as_millis() as u64)));
                self.run.notes.say(format_args!("{id}: a replica has ended by itself; another may start in {pause}"));
            }
        }
        had_any && self.members.is_empty()
    }

    /// A replica that still finishes its job counts towards `most`. A `held` one takes no message.
    pub fn grow_to(&mut self, wanted: usize, most: usize, held: bool) {
        while self.serving() < wanted && self.members.len() < most && Instant::now() >= self.next_start {
            let number =
                (1..).find(|number| self.members.iter().all(|it| it.number != *number)).expect("a free number");
            match ports::for_replica(self.spec, number, self.run.plan.daprd.is_some()) {
                Ok((spec, ports)) => self.adopt(Replica::new(self.run, spec, number, ports, held)),
                Err(error) => {
                    self.run
                        .notes
                        .say(format_args!("error: cannot start a replica of {}: {error:#}", self.spec.app_id));
                    self.crashes = self.crashes.saturating_add(1);
                    self.next_start = Instant::now() + RESTART.after(self.crashes);
                }
            }
        }
    }

    /// Idle replicas go first, and each finishes what it has started.
    pub async fn shrink_to(&mut self, wanted: usize) {
        if self.serving() > wanted {
            self.ask().await;
            self.members.sort_by_key(|member| (member.retire.is_cancelled(), Reverse(member.load), member.number));
            self.members.iter().skip(wanted).for_each(|member| member.retire.cancel());
        }
    }

    /// Lets those that stay take messages.
    pub fn release(&mut self) {
        let staying = self.members.iter_mut().filter(|member| !member.retire.is_cancelled());
        staying.filter_map(|member| member.held_while.take()).for_each(|marker| drop(Marker(marker)));
    }
}

impl Drop for Pool<'_> {
    fn drop(&mut self) {
        self.members.iter().for_each(|member| member.retire.cancel());
    }
}
