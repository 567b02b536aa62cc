//! Finding lapsed leases, and clearing away what nobody needs.

use super::Store;
use crate::error::Result;

/// Each round is small, so that it never keeps publishers waiting for long.
const ENTRIES_IN_A_ROUND: i64 = 20_000;
const PAGES_IN_A_ROUND: i64 = 4096;
/// Free pages that stay in the file for the next messages: 8 MB.
const SPARE_PAGES: i64 = 2048;

impl Store<'_> {
    pub fn own_consumers_with_work(&self) -> Result<Vec<i64>> {
        self.ids(
            "SELECT id FROM consumers AS c
             WHERE process = ? AND EXISTS (SELECT 1 FROM entries WHERE queue = c.queue AND due <= ?)",
            (self.process, self.now),
        )
    }

    /// Those that something in the database depends on.
    pub fn other_processes(&self) -> Result<Vec<i64>> {
        self.ids(
            "SELECT process FROM consumers UNION SELECT process FROM reservations
             UNION SELECT process FROM queues WHERE process NOT NULL EXCEPT SELECT ?",
            [self.process],
        )
    }

    /// Its leases lapse by themselves, and what its reservations kept stays for the next start.
    pub fn forget_process(&mut self, process: i64) -> Result<()> {
        self.execute("DELETE FROM reservations WHERE process = ?", [process])?;
        self.execute(
            "DELETE FROM consumers WHERE process = ?1 OR queue IN (SELECT id FROM queues WHERE process = ?1)",
            [process],
        )?;
        self.execute("UPDATE queues SET kind = NULL, process = NULL WHERE process = ?", [process]).map(drop)
    }

    pub fn has_waste(&self) -> Result<bool> {
        Ok(!self.discarded_queues()?.is_empty() || self.surplus_pages()? > 0)
    }

    pub fn clear_some_waste(&mut self) -> Result<()> {
        let mut budget = ENTRIES_IN_A_ROUND;
        for queue in self.discarded_queues()? {
            let may_have_more = self.admit_delayed(queue, i64::MAX)?;
            for message in self.ids("SELECT message FROM entries WHERE queue = ? LIMIT ?", (queue, budget))? {
                self.remove(queue, message)?;
                budget -= 1;
            }
            if budget == 0 || may_have_more {
                break;
            }
            self.execute("DELETE FROM queues WHERE id = ?", [queue])?;
        }
        let pages = self.surplus_pages()?.min(PAGES_IN_A_ROUND);
        if pages > 0 {
            self.connection.pragma(None, "incremental_vacuum", pages, |_| Ok(()))?;
        }
        Ok(())
    }

    fn discarded_queues(&self) -> Result<Vec<i64>> {
        self.ids("SELECT id FROM queues WHERE kind IS NULL", [])
    }

    fn surplus_pages(&self) -> Result<i64> {
        Ok(self.value("PRAGMA freelist_count", [])?.unwrap_or(0) - SPARE_PAGES)
    }
}
