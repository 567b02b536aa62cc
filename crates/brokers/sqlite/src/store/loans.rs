//! Lending messages to consumers, and settling them.

use std::time::Duration;

use pillion_core::{Delivery, Loan, Message, Queue, Receipt};

use super::{Member, Store};
use crate::error::Result;

/// A receipt holds the queue's random id too, so it names nothing in a database that was made anew.
fn receipt(queue: i64, message: i64) -> Receipt {
    Receipt(((queue as u128) << 64) | message as u128)
}

fn queue_and_message(Receipt(receipt): Receipt) -> (i64, i64) {
    ((receipt >> 64) as i64, receipt as i64)
}

impl Store<'_> {
    /// With nothing to lend, it also says how long it is until a delayed message falls due.
    pub fn lend(
        &mut self,
        member: &Member,
        limit: usize,
        lease: Duration,
    ) -> Result<(Vec<Delivery>, Option<Duration>)> {
        let queue = self.join(member)?;
        if self.admit_delayed(queue, self.now)? {
            self.refilled.insert(queue);
        }
        let page = self.page((queue, 0, self.now), limit)?;
        let (Some(first), Some(last)) = (page.first(), page.last()) else {
            return Ok((Vec::new(), self.until_next_delayed(queue)?));
        };
        self.execute(
            "UPDATE entries SET holder = ?, due = ? WHERE queue = ? AND message BETWEEN ? AND ? AND due <= ?",
            (member.id, self.end_of(lease), queue, first.id, last.id, self.now),
        )?;
        let deliveries = page.into_iter().map(|entry| Delivery {
            loan: Loan { receipt: receipt(queue, entry.id), failures: entry.failures },
            message: entry.message,
        });
        Ok((deliveries.collect(), None))
    }

    /// Returns the lost ones. A lease that has lapsed is still ours if nobody has taken the message.
    pub fn renew(&mut self, member: &Member, loans: &[Loan], lease: Duration) -> Result<Vec<Receipt>> {
        let mut lost = Vec::new();
        for loan in loans {
            if !self.amend(member, loan, Some(member.id), self.end_of(lease))? {
                lost.push(loan.receipt);
            }
        }
        Ok(lost)
    }

    pub fn hand_back(&mut self, member: &Member, loans: &[Loan]) -> Result<()> {
        for loan in loans {
            if self.amend(member, loan, None, 0)? {
                self.refilled.insert(queue_and_message(loan.receipt).0);
            }
        }
        Ok(())
    }

    pub fn hand_back_all(&mut self, member: &Member) -> Result<()> {
        if let Some(queue) = self.find_queue(&member.group, member.queue)? {
            self.execute(
                "UPDATE entries INDEXED BY entries_held SET holder = NULL, due = 0 WHERE queue = ? AND holder = ?",
                (queue, member.id),
            )?;
            self.refilled.insert(queue);
        }
        Ok(())
    }

    /// Whoever holds the message now. False if it had already ended.
    pub fn finish(&mut self, receipt: Receipt) -> Result<bool> {
        let (queue, message) = queue_and_message(receipt);
        self.remove(queue, message)
    }

    pub fn park(&mut self, member: &Member, receipt: Receipt, letter: &Message) -> Result<()> {
        if self.finish(receipt)? {
            self.add_to_group(&member.group, Queue::Dead, letter)?;
        }
        Ok(())
    }

    /// Changes the entry only if the member still holds it.
    fn amend(&self, member: &Member, loan: &Loan, holder: Option<i64>, due: i64) -> Result<bool> {
        let (queue, message) = queue_and_message(loan.receipt);
        let changed = self.execute(
            "UPDATE entries SET holder = ?, due = ?, failures = ? WHERE queue = ? AND message = ? AND holder = ?",
            (holder, due, loan.failures, queue, message, member.id),
        )?;
        Ok(changed > 0)
    }

    fn end_of(&self, lease: Duration) -> i64 {
        self.now + lease.as_millis() as i64
    }
}
