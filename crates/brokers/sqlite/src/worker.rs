//! The thread that owns the database. Jobs that arrive during one commit share the next.
//!
//! It starts with the first job, and ends when the broker and all its consumers are gone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use pillion_core::BrokerError;
use tokio::sync::oneshot;

use crate::config::Config;
use crate::database::{Access, Database};
use crate::error::{Error, Result};
use crate::presence::Bells;
use crate::store::Store;

const CALL_TIMEOUT: Duration = Duration::from_secs(8);
/// Bounds how long one process keeps the others from writing.
const MAX_JOBS_IN_A_COMMIT: usize = 1024;

trait Job: Send {
    fn access(&self) -> Access;
    fn is_abandoned(&self) -> bool;
    /// Runs again if its transaction is rolled back.
    fn run(&mut self, store: &mut Store) -> Result<()>;
    fn answer(self: Box<Self>, committed: std::result::Result<(), BrokerError>);
}

struct Call<T, F> {
    access: Access,
    work: F,
    result: T,
    caller: Option<oneshot::Sender<std::result::Result<T, BrokerError>>>,
}

impl<T: Send, F: Fn(&mut Store) -> Result<T> + Send> Job for Call<T, F> {
    fn access(&self) -> Access {
        self.access
    }

    fn is_abandoned(&self) -> bool {
        self.caller.as_ref().is_some_and(oneshot::Sender::is_closed)
    }

    fn run(&mut self, store: &mut Store) -> Result<()> {
        self.result = (self.work)(store)?;
        Ok(())
    }

    fn answer(self: Box<Self>, committed: std::result::Result<(), BrokerError>) {
        if let Self { caller: Some(caller), result, .. } = *self {
            let _ = caller.send(committed.map(|()| result));
        }
    }
}

pub struct Worker {
    pub config: Config,
    pub bells: Arc<Bells>,
    /// A call has timed out and the thread has not moved since, so more jobs would only pile up.
    stalled: Arc<AtomicBool>,
    jobs: OnceLock<std::result::Result<Sender<Box<dyn Job>>, BrokerError>>,
}

impl Worker {
    pub fn new(config: Config) -> Self {
        Self { config, bells: Arc::default(), stalled: Arc::default(), jobs: OnceLock::new() }
    }

    /// Answers after the commit. Reading a database that does not exist gives `T`'s default.
    pub async fn call<T: Default + Send + 'static>(
        &self,
        access: Access,
        work: impl Fn(&mut Store) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, BrokerError> {
        if !self.stalled.load(Ordering::Relaxed) {
            let (caller, answer) = oneshot::channel();
            self.submit(Box::new(Call { access, work, result: T::default(), caller: Some(caller) }))?;
            if let Ok(Ok(result)) = tokio::time::timeout(CALL_TIMEOUT, answer).await {
                return result;
            }
            self.stalled.store(true, Ordering::Relaxed);
        }
        Err(Error::Stalled.about(&self.config.path))
    }

    /// For tidying that nobody waits for, and that upkeep repeats after this process has gone.
    pub fn tidy(&self, work: impl Fn(&mut Store) -> Result<()> + Send + 'static) {
        let _ = self.submit(Box::new(Call { access: Access::Write, work, result: (), caller: None }));
    }

    fn submit(&self, job: Box<dyn Job>) -> std::result::Result<(), BrokerError> {
        let jobs = self.jobs.get_or_init(|| self.start()).as_ref().map_err(Clone::clone)?;
        jobs.send(job).map_err(|_| Error::Stalled.about(&self.config.path))
    }

    fn start(&self) -> std::result::Result<Sender<Box<dyn Job>>, BrokerError> {
        let (sender, jobs) = mpsc::channel();
        let thread = Thread {
            config: self.config.clone(),
            bells: self.bells.clone(),
            process: crate::unique_id(),
            database: None,
            upkeep_fails: false,
        };
        let stalled = self.stalled.clone();
        match std::thread::Builder::new().name("sqlite".into()).spawn(move || thread.serve(&jobs, &stalled)) {
            Ok(_) => Ok(sender),
            Err(error) => Err(Error::Io("start a thread", error).about(&self.config.path)),
        }
    }
}

struct Thread {
    config: Config,
    bells: Arc<Bells>,
    process: i64,
    database: Option<Database>,
    upkeep_fails: bool,
}

impl Thread {
    fn serve(mut self, jobs: &Receiver<Box<dyn Job>>, stalled: &AtomicBool) {
        let mut next_upkeep = Instant::now() + self.config.upkeep_every();
        loop {
            match jobs.recv_timeout(next_upkeep.saturating_duration_since(Instant::now())) {
                Ok(first) => {
                    let ready = std::iter::once(first).chain(jobs.try_iter()).filter(|job| !job.is_abandoned());
                    self.commit(ready.take(MAX_JOBS_IN_A_COMMIT).collect());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            stalled.store(false, Ordering::Relaxed);
            if Instant::now() >= next_upkeep {
                self.upkeep();
                next_upkeep = Instant::now() + self.config.upkeep_every();
            }
        }
    }

    fn commit(&mut self, mut batch: Vec<Box<dyn Job>>) {
        let Some(access) = batch.iter().map(|job| job.access()).max() else { return };
        let outcome = match self.connect(access) {
            Ok(Some(database)) => {
                let outcome = database.transact(access, |store| batch.iter_mut().try_for_each(|job| job.run(store)));
                if batch.len() > 1 && outcome.as_ref().is_err_and(|error| !error.is_locked()) {
                    // One job must not fail the rest: on a full disk, finishing is what makes room.
                    return batch.into_iter().for_each(|job| self.commit(vec![job]));
                }
                outcome
            }
            unopened => unopened.map(drop),
        };
        let outcome = outcome.map_err(|error| error.about(&self.config.path));
        batch.into_iter().for_each(|job| job.answer(outcome.clone()));
    }

    /// `None` if there is no file and a reader asks, who must create nothing.
    fn connect(&mut self, access: Access) -> Result<Option<&mut Database>> {
        self.disconnect_unless(Database::is_at_its_path);
        if self.database.is_none() {
            if access == Access::Read && !self.config.path.try_exists().map_err(Error::io("look for it"))? {
                return Ok(None);
            }
            self.database = Some(Database::open(&self.config.path, self.process, self.bells.clone())?);
            if access != Access::Read {
                // A reservation whose process has died must not keep what is published now.
                self.upkeep();
            }
        }
        Ok(self.database.as_mut())
    }

    fn disconnect_unless(&mut self, is_sound: fn(&Database) -> bool) {
        if self.database.take_if(|database| !is_sound(database)).is_some() {
            tracing::warn!(path = ?self.config.path, "the broker's files were deleted or replaced while in use; opening them afresh");
            // Each consumer's next fetch joins its group again.
            self.bells.ring_all();
        }
    }

    fn upkeep(&mut self) {
        self.disconnect_unless(|database| database.is_at_its_path() && database.is_announced());
        let Some(database) = &mut self.database else { return };
        let outcome = database.upkeep();
        if let (Err(error), false) = (&outcome, self.upkeep_fails) {
            tracing::warn!("{}", error.about(&self.config.path));
        }
        self.upkeep_fails = outcome.is_err();
    }
}
