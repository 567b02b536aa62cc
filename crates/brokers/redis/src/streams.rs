//! The streams behind one queue of one group, and the steps of `streams.lua` on them.

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use pillion_core::{Backlog, BrokerError, Group, Loan, Message, Queue, Receipt, random_id};
use redis::{Cmd, FromRedisValue, Script, Value};

use crate::entry::{self, Entry, EntryId, Source};
use crate::publisher::Publisher;
use crate::router::{Route, Router};
use crate::settings::Leases;
use crate::{errors, keys};

const LUA: &str = include_str!("streams.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(LUA));

/// How many leases a per-process group outlasts its consumer. A group that is made anew gets the topic's whole
/// history, so it must survive a reload, a restart under the same pod name and a short outage.
const LINGER_LEASES: u32 = 30;
/// A script holds up the whole server, so it gets no more entries than this at once.
const ENTRIES_PER_SCRIPT: usize = 1000;

pub struct Streams {
    pub route: Route,
    pub group: String,
    /// Unique, and carries the lease, so that replicas with other settings respect it.
    pub consumer: String,
    pub leases: Leases,
    queue: Queue,
    per_process: bool,
    main: String,
    side: Option<SideKeys>,
}

struct SideKeys {
    replay: String,
    /// Gets an entry when messages are handed back, which ends a blocked read.
    bell: String,
    dead: String,
    /// The topic's per-process groups, by the time at which they expire.
    transient: String,
}

/// Entries that were lapsed or handed back, oldest first, each with its failures.
pub struct Taken {
    pub entries: Vec<(Source, u32, Entry)>,
    pub more: bool,
}

impl Streams {
    pub fn new(router: &Arc<Router>, leases: Leases, group: &Group, queue: Queue) -> Self {
        let key = |kind| keys::of_group(&group.topic, &group.consumer_id, kind);
        let (main, side) = match queue {
            Queue::Dead => (key("dead"), None),
            Queue::Live => {
                let transient = keys::of_topic(&group.topic, "transient");
                let side = SideKeys { replay: key("replay"), bell: key("bell"), dead: key("dead"), transient };
                (group.topic.clone(), Some(side))
            }
        };
        let consumer = format!("pillion-{}-{}", leases.own.as_millis(), random_id().simple());
        Self {
            route: router.to(&group.topic),
            group: group.consumer_id.clone(),
            consumer,
            leases,
            queue,
            per_process: group.per_process,
            main,
            side,
        }
    }

    /// For a user whose ACL covers only the topic.
    pub fn without_side_keys(self) -> Self {
        Self { side: None, ..self }
    }

    pub fn key(&self, source: Source) -> Option<&str> {
        match source {
            Source::Main => Some(&self.main),
            Source::Replay => self.side.as_ref().map(|side| side.replay.as_str()),
        }
    }

    pub fn has_bell(&self) -> bool {
        self.side.is_some()
    }

    /// The streams that a consumer reads: its sources, then the bell.
    pub fn read_keys(&self) -> impl Iterator<Item = &str> {
        let side = self.side.iter().flat_map(|side| [side.replay.as_str(), side.bell.as_str()]);
        std::iter::once(self.main.as_str()).chain(side)
    }

    /// Whether the stream is this group's alone, and so holds only unfinished entries.
    pub fn is_private(&self, source: Source) -> bool {
        source == Source::Replay || self.queue == Queue::Dead
    }

    /// Creates the streams and the group, which starts at the oldest entry as in daprd.
    pub async fn create(&self) -> Result<(), BrokerError> {
        let mut commands = redis::pipe();
        for key in self.read_keys() {
            commands.cmd("XGROUP").arg("CREATE").arg(key).arg(&self.group).arg(0).arg("MKSTREAM");
        }
        let replies = self.route.send_all(&commands).await?;
        for reply in replies.into_iter().filter(|reply| !errors::has_code(reply, "BUSYGROUP")) {
            self.route.decode::<()>(reply)?;
        }
        self.keep().await
    }

    /// Tries what leases need: a command form from Redis 6.2, since INFO is often forbidden, and the script.
    pub async fn check_support(&self) -> Result<(), BrokerError> {
        let mut probe = redis::cmd("XPENDING");
        probe.arg(&[&self.main, &self.group, "IDLE", "0", "-", "+", "0"]);
        match self.route.send(&probe).await? {
            reply if errors::has_code(&reply, "ERR") => Err(BrokerError::rejected(format!(
                "{} is too old: subscribing needs 6.2 or later",
                self.route.topology()
            ))),
            _ => self.sweep(false).await.map(drop),
        }
    }

    pub async fn replay(&self, message: &Message) -> Result<(), BrokerError> {
        let mut add = redis::cmd("XADD");
        add.arg(self.key(Source::Replay)).arg("*");
        entry::write_fields(&mut add, message);
        self.route.ask::<()>(&add).await?;
        self.keep().await
    }

    pub async fn finish(&self, receipts: &[Receipt], publisher: &Publisher) -> Result<(), BrokerError> {
        let lift = publisher.lift_to(&self.main);
        let route = lift.as_ref().unwrap_or(&self.route);
        for source in Source::ALL {
            let ids = || receipts.iter().map(|&receipt| Source::of(receipt)).filter(|(from, _)| *from == source);
            let Some(key) = self.key(source).filter(|_| ids().next().is_some()) else { continue };
            let command = |name: &str, group: Option<&str>| {
                let mut command = Cmd::with_capacity(3 + receipts.len(), 128 + 20 * receipts.len());
                ids().fold(command.arg(name).arg(key).arg(group), |command, (_, id)| command.arg(id));
                command
            };
            // In this order a break in between leaves a pending id without an entry, which `take` clears.
            if self.is_private(source) {
                route.ask::<()>(&command("XDEL", None)).await?;
            }
            route.ask::<()>(&command("XACK", Some(&self.group))).await?;
        }
        Ok(())
    }

    /// Returns the receipts that are no longer ours.
    pub async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        self.run_on_loans("renew", loans).await
    }

    pub async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError> {
        self.run_on_loans("hand_back", loans).await.map(drop)
    }

    /// Hands back whatever was read for this consumer after the ids in `accepted`, then takes up to `count`.
    pub async fn take(&self, count: usize, accepted: [EntryId; 2]) -> Result<Taken, BrokerError> {
        let count = count.min(ENTRIES_PER_SCRIPT);
        let reply = self.run("take", |call| _ = call.arg(count).arg(&accepted)).await?;
        self.read_taken(reply).ok_or_else(|| self.route.unexpected())
    }

    fn read_taken(&self, reply: Value) -> Option<Taken> {
        let [Value::Int(more), Value::Int(trimmed), Value::Array(taken)] = entry::items(reply)? else { return None };
        if trimmed > 0 {
            tracing::warn!(
                stream = self.main,
                group = self.group,
                count = trimmed,
                "unfinished messages were trimmed or deleted from the stream, and are lost"
            );
        }
        let entries = taken.into_iter().map(|item| {
            let [Value::Int(source), Value::Int(failures), entry] = entry::items(item)? else { return None };
            let source = *Source::ALL.get(usize::try_from(source).ok()?)?;
            Some((source, failures.try_into().unwrap_or(u32::MAX), Entry::read(self.key(source)?, entry)?))
        });
        Some(Taken { entries: entries.collect::<Option<_>>()?, more: more == 1 })
    }

    pub async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError> {
        if self.queue == Queue::Live && self.side.is_none() {
            let server = self.route.topology();
            return Err(BrokerError::denied(format!("{server} denies the key for dead letters; allow ~pillion:*")));
        }
        let (source, id) = Source::of(receipt);
        self.run("park", |call| entry::write_fields(call.arg(source as u8).arg(id), letter)).await
    }

    /// Whether there is anything to [`Self::take`]. With `tidy`, it also removes what dead consumers left.
    pub async fn sweep(&self, tidy: bool) -> Result<bool, BrokerError> {
        self.run("sweep", |call| _ = call.arg(tidy)).await
    }

    /// Removes the topic's entries that every group has finished.
    pub async fn trim_finished(&self) -> Result<(), BrokerError> {
        self.run("trim", |_| ()).await
    }

    /// Hands back all that this consumer holds, and deletes it.
    pub async fn leave(&self) -> Result<(), BrokerError> {
        self.run("leave", |_| ()).await
    }

    pub async fn backlog(&self) -> Result<Backlog, BrokerError> {
        let (waiting, running) = self.run("backlog", |_| ()).await?;
        Ok(Backlog { waiting, running: Some(running), as_of: SystemTime::now() })
    }

    async fn keep(&self) -> Result<(), BrokerError> {
        if self.per_process { self.run("keep", |_| ()).await } else { Ok(()) }
    }

    async fn run_on_loans(&self, step: &str, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError> {
        let mut lost = Vec::new();
        for loans in loans.chunks(ENTRIES_PER_SCRIPT) {
            let arguments = |call: &mut Cmd| {
                for loan in loans {
                    let (source, id) = Source::of(loan.receipt);
                    call.arg(source as u8).arg(id).arg(u64::from(loan.failures) + 1);
                }
            };
            let positions: Vec<usize> = self.run(step, arguments).await?;
            lost.extend(positions.into_iter().filter_map(|at| Some(loans.get(at)?.receipt)));
        }
        Ok(lost)
    }

    async fn run<T: FromRedisValue>(&self, step: &str, arguments: impl Fn(&mut Cmd)) -> Result<T, BrokerError> {
        let call = |command, script| {
            let mut call = self.script_call(command, script, step);
            arguments(&mut call);
            call
        };
        match self.route.send(&call("EVALSHA", SCRIPT.get_hash())).await? {
            reply if errors::has_code(&reply, "NOSCRIPT") => self.route.ask(&call("EVAL", LUA)).await,
            reply => self.route.decode(reply),
        }
    }

    fn script_call(&self, command: &str, script: &str, step: &str) -> Cmd {
        let mut call = Cmd::with_capacity(16, 512);
        call.arg(command).arg(script);
        match &self.side {
            Some(side) => call.arg(5).arg(&[&self.main, &side.replay, &side.bell, &side.dead, &side.transient]),
            None => call.arg(1).arg(&self.main),
        };
        let queue = if self.queue == Queue::Dead { "dead" } else { "live" };
        let foreign_lease = self.leases.foreign.unwrap_or_default().as_millis();
        let linger = if self.per_process { (self.leases.own * LINGER_LEASES).as_millis() } else { 0 };
        call.arg(&[step, queue, &self.group, &self.consumer]).arg(foreign_lease as u64).arg(linger as u64);
        call
    }
}
