//! Claims and rate limits in a table of their own, so that the file can be a state store's too.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use pillion_core::{Acquired, BrokerError, ClaimStore, Ledger, OptionError, Options};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tokio::sync::Mutex;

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
    connection: Arc<Mutex<Option<Connection>>>,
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
        Self { path, connection: Arc::default() }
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

    /// Only what is `durable` waits for the disk: after a power cut, no owner of a running claim is left.
    async fn transact<T: Send + 'static>(
        &self,
        key: &str,
        owner: &str,
        durable: bool,
        work: impl FnOnce(Row) -> Result<T> + Send + 'static,
    ) -> Result<T, BrokerError> {
        let (mut slot, path) = (self.connection.clone().lock_owned().await, self.path.clone());
        let (key, owner) = (key.to_owned(), owner.to_owned());
        let done = tokio::task::spawn_blocking(move || -> Result<T> {
            // A connection that has failed is not used again.
            let mut connection = slot.take().map_or_else(|| open(&path), Ok)?;
            connection.pragma_update(None, "synchronous", if durable { "FULL" } else { "NORMAL" })?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;
            let result = work(Row { connection: &transaction, key: &key, owner: &owner, now })?;
            transaction.commit()?;
            *slot = Some(connection);
            Ok(result)
        });
        let result = done.await.unwrap_or_else(|stopped| Err(stopped.into()));
        result
            .map_err(|error| BrokerError::unavailable(format!("the claims file {:?} is unusable: {error}", self.path)))
    }
}

fn open(path: &Path) -> Result<Connection> {
    let path = std::path::absolute(path)?;
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_WAIT)?;
    connection.execute_batch(SCHEMA)?;
    Ok(connection)
}

impl Row<'_> {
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
        self.transact(key, owner, false, move |row| match row.read()? {
            Some((_, true, _)) => Ok(Acquired::Finished),
            Some((false, ..)) => Ok(Acquired::Taken),
            Some(_) | None => row.write(false, row.now, lease).map(|()| Acquired::Ours),
        })
        .await
    }

    async fn finish(&self, key: &str, owner: &str, remember: Duration) -> Result<(), BrokerError> {
        self.transact(key, owner, true, move |row| row.write(true, row.now, remember)).await
    }

    async fn release(&self, key: &str, owner: &str) -> Result<(), BrokerError> {
        let sql = "DELETE FROM pillion_claims_v1 WHERE key = ? AND owner = ?";
        self.transact(key, owner, false, |row| Ok(row.connection.execute(sql, (row.key, row.owner)).map(drop)?)).await
    }
}

#[async_trait]
impl Ledger for SqliteLedger {
    async fn book(&self, key: &str, owner: &str, length: Duration, replace: bool) -> Result<Duration, BrokerError> {
        self.transact(key, owner, false, move |row| {
            let start = row.read()?.filter(|(ours, ..)| !(*ours && replace)).map_or(row.now, |(.., ends)| ends);
            row.write(false, start, length)?;
            Ok(Duration::from_micros(start.abs_diff(row.now)))
        })
        .await
    }
}
