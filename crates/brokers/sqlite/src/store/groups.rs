//! Groups, their consumers, and reservations for groups that are not known yet.

use pillion_core::{Group, Queue};

use super::Store;
use crate::error::Result;

/// A consumer as the database knows it.
pub struct Member {
    pub id: i64,
    pub group: Group,
    pub queue: Queue,
}

impl Store<'_> {
    /// A group that does not exist is read as what has been kept for it.
    pub(super) fn find_queue(&self, group: &Group, queue: Queue) -> Result<Option<i64>> {
        self.value(
            "SELECT id FROM queues WHERE topic = ? AND consumer_id = ? AND (kind = 'dead') = ?",
            (&group.topic, &group.consumer_id, queue == Queue::Dead),
        )
    }

    /// Creates the group if need be, and returns the id of one of its queues.
    pub fn provision(&mut self, group: &Group, queue: Queue) -> Result<i64> {
        let owner = group.per_process.then_some(self.process);
        let ensure = |queue, kind| match self.find_queue(group, queue)? {
            Some(id) => self
                .execute("UPDATE queues SET kind = 'live', process = ? WHERE id = ? AND kind = 'kept'", (owner, id))
                .map(|_| id),
            None => self.create_queue(&group.topic, &group.consumer_id, kind, owner),
        };
        let (live, dead) = (ensure(Queue::Live, "live")?, ensure(Queue::Dead, "dead")?);
        Ok(if queue == Queue::Live { live } else { dead })
    }

    fn create_queue(&self, topic: &str, consumer_id: &str, kind: &str, process: Option<i64>) -> Result<i64> {
        let id = crate::unique_id();
        self.execute(
            "INSERT INTO queues (id, topic, consumer_id, kind, process) VALUES (?, ?, ?, ?, ?)",
            (id, topic, consumer_id, kind, process),
        )?;
        Ok(id)
    }

    /// The queues that get what is published to the topic.
    pub(super) fn subscribers(&self, topic: &str) -> Result<Vec<i64>> {
        let unserved = self.rows(
            "SELECT DISTINCT consumer_id FROM reservations AS r
             WHERE NOT EXISTS (SELECT 1 FROM queues WHERE topic = ? AND consumer_id = r.consumer_id AND kind NOT NULL)",
            [topic],
            |row| row.get::<_, String>(0),
        )?;
        for consumer_id in unserved {
            self.create_queue(topic, &consumer_id, "kept", None)?;
        }
        self.ids(
            "SELECT id FROM queues WHERE topic = ?
             AND (kind = 'live' OR kind = 'kept' AND consumer_id IN (SELECT consumer_id FROM reservations))",
            [topic],
        )
    }

    /// Returns the member's queue. It joins afresh if its row has gone, as with a deleted database.
    pub fn join(&mut self, member: &Member) -> Result<i64> {
        if let Some(queue) = self.value("SELECT queue FROM consumers WHERE id = ?", [member.id])? {
            return Ok(queue);
        }
        let Member { id, group, queue } = member;
        if *queue == Queue::Live {
            // A pod that restarts under its old name takes its group over from its dead self.
            self.execute(
                "UPDATE queues SET process = ? WHERE topic = ? AND consumer_id = ? AND process NOT NULL",
                (self.process, &group.topic, &group.consumer_id),
            )?;
        }
        let queue = self.provision(group, *queue)?;
        self.execute("INSERT INTO consumers (id, queue, process) VALUES (?, ?, ?)", (id, queue, self.process))?;
        Ok(queue)
    }

    /// A per-process group ends with its last consumer.
    pub fn leave(&mut self, member: &Member) -> Result<()> {
        let queue: Option<i64> = self.value("DELETE FROM consumers WHERE id = ? RETURNING queue", [member.id])?;
        if let (Some(queue), Queue::Live) = (queue, member.queue) {
            self.execute(
                "UPDATE queues SET kind = NULL, process = NULL
                 WHERE topic = ? AND consumer_id = ? AND process NOT NULL
                 AND NOT EXISTS (SELECT 1 FROM consumers WHERE queue = ?)",
                (&member.group.topic, &member.group.consumer_id, queue),
            )?;
        }
        Ok(())
    }

    pub fn reserve(&mut self, consumer_id: &str) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO reservations VALUES (?, ?)", (consumer_id, self.process)).map(drop)
    }

    pub fn end_reservation(&mut self, consumer_id: &str) -> Result<()> {
        self.execute("DELETE FROM reservations WHERE consumer_id = ?", [consumer_id])?;
        self.execute("UPDATE queues SET kind = NULL WHERE consumer_id = ? AND kind = 'kept'", [consumer_id]).map(drop)
    }
}
