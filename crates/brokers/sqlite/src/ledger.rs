//! Claims and rate limits in a table of their own, so that the file can be a state store's too.

use std::path::{Path, PathBuf};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use pillion_core::{Acquired, BrokerError, ClaimStore, Ledger, OptionError, Options};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tokio::sync::oneshot;

use crate::database::identity;

/// The table's name has its version. `ends` is in microseconds since 1970.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA fullfsync = ON;
    CREATE TABLE IF NOT EXISTS pillion_claims_v1 (
        key TEXT PRIMARY KEY, owner TEXT NOT NULL, finished INTEGER NOT NULL, ends INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS pillion_claims_v1_ends ON pillion_claims_v1 (ends);";
const LOCK_WAIT: Duration = Duration::from_secs(5);

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

pub struct SqliteLedger {
    path: PathBuf,
    /// To the thread that owns the file. It starts with the first request, and ends with the ledger.
    requests: OnceLock<mpsc::Sender<Request>>,
}

struct Request {
    key: String,
    owner: String,
    change: Change,
    caller: oneshot::Sender<Result<(Acquired, Duration), String>>,
}

#[derive(Clone, Copy)]
enum Change {
    Acquire { lease: Duration },
    Finish { remember: Duration },
    Release,
    Book { length: Duration, replace: bool },
}

/// One key, inside a transaction.
struct Row<'a> {
    connection: &'a Connection,
    key: &'a str,
    owner: &'a str,
    now: i64,
}

impl SqliteLedger {
    pub fn at(path: PathBuf) -> Self {
        Self { path, requests: OnceLock::new() }
    }

    /// Dapr's `connectionString` is a path, or a `file:` URI whose parameters are for Go's driver.
    pub fn from_options(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        let written = reader.text("connectionString").unwrap_or_default().trim();
        let path = written.strip_prefix("file:").unwrap_or(written).split('?').next().unwrap_or_default();
        if path.is_empty() || path == ":memory:" || written.contains("mode=memory") {
            reader.refuse("connectionString", "must name a file, which replicas can share");
        }
        reader.finish().map(|()| Self::at(path.into()))
    }

    async fn ask(&self, key: &str, owner: &str, change: Change) -> Result<(Acquired, Duration), BrokerError> {
        let requests = self.requests.get_or_init(|| {
            let ((requests, received), path) = (mpsc::channel(), self.path.clone());
            std::thread::spawn(move || serve(&path, &received));
            requests
        });
        let (caller, answer) = oneshot::channel();
        drop(requests.send(Request { key: key.into(), owner: owner.into(), change, caller }));
        let answer = answer.await.unwrap_or_else(|_| Err("its thread has ended".into()));
        answer
            .map_err(|cause| BrokerError::unavailable(format!("the claims file {:?} is unusable: {cause}", self.path)))
    }
}

/// Requests that arrive during one commit share the next.
fn serve(path: &Path, requests: &mpsc::Receiver<Request>) {
    let mut kept = None;
    while let Ok(first) = requests.recv() {
        let batch: Vec<_> = std::iter::once(first).chain(requests.try_iter()).collect();
        // A connection that has failed is not used again, nor one to a file that other processes no longer find.
        let usable = kept.take().filter(|(_, file)| identity(path).is_ok_and(|found| found == *file));
        let answers = usable.map_or_else(|| open(path), Ok).and_then(|(mut connection, file)| {
            let answers = commit(&mut connection, &batch)?;
            kept = Some((connection, file));
            Ok(answers)
        });
        for (index, request) in batch.into_iter().enumerate() {
            drop(request.caller.send(answers.as_ref().map(|answers| answers[index]).map_err(ToString::to_string)));
        }
    }
}

fn commit(connection: &mut Connection, batch: &[Request]) -> Result<Vec<(Acquired, Duration)>> {
    // Only finished work waits for the disk: after a power cut, no owner of a running claim is left.
    let durable = batch.iter().any(|request| matches!(request.change, Change::Finish { .. }));
    connection.pragma_update(None, "synchronous", if durable { "FULL" } else { "NORMAL" })?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;
    let apply =
        |Request { key, owner, change, .. }: &Request| Row { connection: &transaction, key, owner, now }.apply(*change);
    let answers = batch.iter().map(apply).collect::<Result<_>>()?;
    transaction.commit()?;
    Ok(answers)
}

fn open(path: &Path) -> Result<(Connection, (u64, u64))> {
    let path = std::path::absolute(path)?;
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let connection = Connection::open(&path)?;
    connection.busy_timeout(LOCK_WAIT)?;
    connection.execute_batch(SCHEMA)?;
    Ok((connection, identity(&path)?))
}

impl Row<'_> {
    /// Whose the key is now, and for a booking how long it is until it begins.
    fn apply(&self, change: Change) -> Result<(Acquired, Duration)> {
        let mut start = self.now;
        match (change, self.read()?) {
            (Change::Acquire { .. }, Some((_, true, _))) => return Ok((Acquired::Finished, Duration::ZERO)),
            (Change::Acquire { .. } | Change::Release, Some((false, ..))) => {
                return Ok((Acquired::Taken, Duration::ZERO));
            }
            (Change::Acquire { lease }, _) => self.write(false, start, lease)?,
            (Change::Finish { remember }, _) => self.write(true, start, remember)?,
            (Change::Release, _) => self.write(false, start, Duration::ZERO)?,
            (Change::Book { length, replace }, held) => {
                start = held.filter(|(ours, ..)| !(*ours && replace)).map_or(start, |(.., ends)| ends);
                self.write(false, start, length)?;
            }
        }
        Ok((Acquired::Ours, Duration::from_micros(start.abs_diff(self.now))))
    }

    /// Whether it is ours, whether it is finished, and its end. `None` if it is free or has lapsed.
    fn read(&self) -> Result<Option<(bool, bool, i64)>> {
        let sql = "SELECT owner = ?, finished, ends FROM pillion_claims_v1 WHERE key = ? AND ends > ?";
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_row((self.owner, self.key, self.now), |row| row.try_into())
            .optional()?)
    }

    /// Each write also clears more lapsed rows than it can add.
    fn write(&self, finished: bool, start: i64, length: Duration) -> Result<()> {
        let clear =
            "DELETE FROM pillion_claims_v1 WHERE key IN (SELECT key FROM pillion_claims_v1 WHERE ends <= ? LIMIT 4)";
        self.connection.prepare_cached(clear)?.execute([self.now])?;
        let ends = start.saturating_add(length.as_micros().try_into()?);
        let sql = "INSERT OR REPLACE INTO pillion_claims_v1 VALUES (?, ?, ?, ?)";
        self.connection.prepare_cached(sql)?.execute((self.key, self.owner, finished, ends))?;
        Ok(())
    }
}

#[async_trait]
impl ClaimStore for SqliteLedger {
    async fn acquire(&self, key: &str, owner: &str, lease: Duration) -> Result<Acquired, BrokerError> {
        Ok(self.ask(key, owner, Change::Acquire { lease }).await?.0)
    }

    async fn finish(&self, key: &str, owner: &str, remember: Duration) -> Result<(), BrokerError> {
        self.ask(key, owner, Change::Finish { remember }).await.map(drop)
    }

    async fn release(&self, key: &str, owner: &str) -> Result<(), BrokerError> {
        self.ask(key, owner, Change::Release).await.map(drop)
    }
}

#[async_trait]
impl Ledger for SqliteLedger {
    async fn book(&self, key: &str, owner: &str, length: Duration, replace: bool) -> Result<Duration, BrokerError> {
        Ok(self.ask(key, owner, Change::Book { length, replace }).await?.1)
    }
}
