//! Messages that are published for later. They wait outside their queue, so no fetch has to step over them.

use std::time::Duration;

use super::Store;
use crate::error::Result;

/// Bounds one transaction when very many fall due together.
const MOST_AT_ONCE: i64 = 4096;

impl Store<'_> {
    pub(super) fn delay(&self, queue: i64, message: i64, due: i64) -> Result<()> {
        self.execute("INSERT INTO delays VALUES (?, ?, ?)", (queue, due, message)).map(drop)
    }

    /// Moves what is due by then into the queue, and says whether there was any.
    pub(super) fn admit_delayed(&mut self, queue: i64, by: i64) -> Result<bool> {
        let sql = "SELECT due, message FROM delays WHERE queue = ? AND due <= ? ORDER BY due LIMIT ?";
        let due = self.rows(sql, (queue, by, MOST_AT_ONCE), |row| <(i64, i64)>::try_from(row))?;
        for &(due, message) in &due {
            self.execute("DELETE FROM delays WHERE queue = ? AND due = ? AND message = ?", (queue, due, message))?;
            self.enqueue(queue, message)?;
        }
        Ok(!due.is_empty())
    }

    pub(super) fn delayed_but_due(&self, queue: i64) -> Result<i64> {
        Ok(self.value("SELECT count(*) FROM delays WHERE queue = ? AND due <= ?", (queue, self.now))?.unwrap_or(0))
    }

    pub(super) fn until_next_delayed(&self, queue: i64) -> Result<Option<Duration>> {
        let due: Option<i64> = self.value("SELECT due FROM delays WHERE queue = ? ORDER BY due LIMIT 1", [queue])?;
        Ok(due.map(|due| Duration::from_millis((due - self.now).try_into().unwrap_or(0))))
    }
}
