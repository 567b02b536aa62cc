//! The broker's operations as SQL, inside one transaction. The tables are in `schema.sql`.

mod delays;
mod groups;
mod loans;
mod messages;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use rusqlite::{Connection, OptionalExtension, Params, Row, types::FromSql};

use crate::error::Result;

pub use groups::Member;

pub struct Store<'a> {
    connection: &'a Connection,
    process: i64,
    now: i64,
    /// Changes to the queues' sizes, written once at the end.
    growth: BTreeMap<i64, i64>,
    /// Queues that have something new to fetch.
    refilled: BTreeSet<i64>,
}

impl<'a> Store<'a> {
    pub fn new(connection: &'a Connection, process: i64) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        Self { connection, process, now, growth: BTreeMap::new(), refilled: BTreeSet::new() }
    }

    /// The last step before the commit. Returns whom to wake after it, as process and consumer.
    pub fn conclude(self) -> Result<Vec<(i64, i64)>> {
        for (queue, growth) in &self.growth {
            self.execute("UPDATE queues SET size = size + ?2 WHERE id = ?1", (queue, growth))?;
        }
        let mut to_wake = Vec::new();
        for queue in &self.refilled {
            to_wake.extend(self.rows("SELECT process, id FROM consumers WHERE queue = ?", [queue], |row| {
                <(i64, i64)>::try_from(row)
            })?);
        }
        Ok(to_wake)
    }

    /// Returns how many rows changed.
    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    fn ids(&self, sql: &str, params: impl Params) -> Result<Vec<i64>> {
        self.rows(sql, params, |row| row.get(0))
    }

    fn rows<T>(&self, sql: &str, params: impl Params, read: fn(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }
}
