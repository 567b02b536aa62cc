//! Adding, reading and removing messages.

use bytes::Bytes;
use pillion_core::{Group, Message, Metadata, Peeked, Queue};
use rusqlite::Params;

use super::Store;
use crate::error::Result;

/// A fetch or a peek ends once it has read this much, however many messages were asked for.
const PAGE_BYTES: usize = 4 << 20;

pub(super) struct Entry {
    pub id: i64,
    pub failures: u32,
    pub message: Message,
}

impl Store<'_> {
    /// False if nobody subscribes, and so nothing was stored.
    pub fn publish(&mut self, topic: &str, message: &Message) -> Result<bool> {
        let queues = self.subscribers(topic)?;
        if !queues.is_empty() {
            let due = message.deliver_at().map(|time| time.as_millisecond() + 1).filter(|due| *due > self.now);
            self.add(&queues, message, due)?;
        }
        Ok(!queues.is_empty())
    }

    pub fn add_to_group(&mut self, group: &Group, queue: Queue, message: &Message) -> Result<()> {
        let queue = self.provision(group, queue)?;
        self.add(&[queue], message, None)
    }

    fn add(&mut self, queues: &[i64], message: &Message, due: Option<i64>) -> Result<()> {
        let metadata = (!message.metadata.is_empty()).then(|| serde_json::json!(message.metadata).to_string());
        self.execute(
            "INSERT INTO messages (copies, metadata, body) VALUES (?, ?, ?)",
            (queues.len() as i64, metadata, &message.body[..]),
        )?;
        let id = self.connection.last_insert_rowid();
        for &queue in queues {
            match due {
                Some(due) => self.delay(queue, id, due)?,
                None => self.enqueue(queue, id)?,
            }
            // A waiting fetch must learn of a delayed message too, to wake in time for it.
            self.refilled.insert(queue);
        }
        Ok(())
    }

    pub(super) fn enqueue(&mut self, queue: i64, message: i64) -> Result<()> {
        self.execute("INSERT INTO entries (queue, message) VALUES (?, ?)", (queue, message))?;
        *self.growth.entry(queue).or_default() += 1;
        Ok(())
    }

    /// False if the queue no longer had the message.
    pub(super) fn remove(&mut self, queue: i64, message: i64) -> Result<bool> {
        if self.execute("DELETE FROM entries WHERE queue = ? AND message = ?", (queue, message))? == 0 {
            return Ok(false);
        }
        *self.growth.entry(queue).or_default() -= 1;
        if self.execute("DELETE FROM messages WHERE id = ? AND copies = 1", [message])? == 0 {
            self.execute("UPDATE messages SET copies = copies - 1 WHERE id = ?", [message])?;
        }
        Ok(true)
    }

    /// Returns the numbers waiting and running. A message whose lease has lapsed is waiting.
    pub fn backlog(&self, group: &Group, queue: Queue) -> Result<(u64, u64)> {
        let Some(queue) = self.find_queue(group, queue)? else { return Ok((0, 0)) };
        let written: i64 = self.value("SELECT size FROM queues WHERE id = ?", [queue])?.unwrap_or(0);
        let size = written + self.growth.get(&queue).unwrap_or(&0) + self.delayed_but_due(queue)?;
        let running: Option<u32> = self.value(
            "SELECT count(*) FROM entries INDEXED BY entries_held WHERE queue = ? AND holder NOT NULL AND due > ?",
            (queue, self.now),
        )?;
        let running = running.unwrap_or(0);
        Ok(((size - i64::from(running)).try_into().unwrap_or(0), running.into()))
    }

    pub fn peek(&self, group: &Group, queue: Queue, after: i64, limit: usize) -> Result<Vec<Peeked>> {
        let Some(queue) = self.find_queue(group, queue)? else { return Ok(Vec::new()) };
        let page = self.page((queue, after, i64::MAX), limit)?;
        Ok(page.into_iter().map(|entry| Peeked { id: entry.id.to_string(), message: entry.message }).collect())
    }

    /// The oldest entries, given a queue, the id to start after, and the time by which they are due.
    pub(super) fn page(&self, queue_after_due: impl Params, limit: usize) -> Result<Vec<Entry>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT message, failures, metadata, body FROM entries CROSS JOIN messages ON id = message
             WHERE queue = ? AND message > ? AND due <= ? ORDER BY message",
        )?;
        let mut rows = statement.query(queue_after_due)?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < limit
            && bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let (id, failures, metadata, body): (i64, u32, Option<String>, Vec<u8>) = row.try_into()?;
            bytes += body.len() + metadata.as_ref().map_or(0, String::len);
            let metadata = metadata.map(|json| read_metadata(id, &json)).unwrap_or_default();
            page.push(Entry { id, failures, message: Message { body: Bytes::from(body), metadata } });
        }
        Ok(page)
    }
}

/// A row that was edited by hand must not hold up its queue.
fn read_metadata(id: i64, json: &str) -> Metadata {
    serde_json::from_str(json).unwrap_or_else(|_| {
        tracing::warn!(id, "a stored message's metadata is not a JSON object of strings, so it is left out");
        Metadata::new()
    })
}
