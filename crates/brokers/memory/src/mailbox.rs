//! One bounded queue of messages, each either waiting or held.

use std::collections::BTreeMap;
use std::ops::Bound;

use pillion_core::{Delivery, Loan, Message, Receipt};

/// A queue is full once this many messages wait in it.
pub const MAX_MESSAGES: usize = 10_000;
/// A queue is full once this many bytes wait in it. An empty one takes a message of any size.
pub const MAX_BYTES: usize = 8 << 20;

/// Numbers messages and consumers from one sequence, so that it also tells which came first.
pub type Serial = u128;

struct Entry {
    message: Message,
    failures: u32,
}

impl Entry {
    fn size(&self) -> usize {
        let metadata: usize = self.message.metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        self.message.body.len() + metadata
    }
}

#[derive(Default)]
pub struct Mailbox {
    waiting: BTreeMap<Serial, Entry>,
    waiting_bytes: usize,
    /// Each with the consumer that holds it.
    held: BTreeMap<Serial, (Serial, Entry)>,
}

impl Mailbox {
    pub fn waiting(&self) -> u64 {
        self.waiting.len() as u64
    }

    pub fn held(&self) -> u64 {
        self.held.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.held.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_MESSAGES || self.waiting_bytes >= MAX_BYTES
    }

    pub fn push(&mut self, id: Serial, message: &Message) {
        self.offer(id, Entry { message: message.clone(), failures: 0 });
    }

    /// Discards the oldest messages until another fits, and returns how many went.
    pub fn make_room(&mut self) -> u64 {
        let mut discarded = 0;
        while self.is_full() && self.pop().is_some() {
            discarded += 1;
        }
        discarded
    }

    pub fn lend(&mut self, consumer: Serial, limit: usize) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        while deliveries.len() < limit
            && let Some((id, entry)) = self.pop()
        {
            let loan = Loan { receipt: Receipt(id), failures: entry.failures };
            deliveries.push(Delivery { loan, message: entry.message.clone() });
            self.held.insert(id, (consumer, entry));
        }
        deliveries
    }

    /// Notes the loan's failures. False if the consumer does not hold the message.
    pub fn renew(&mut self, consumer: Serial, loan: &Loan) -> bool {
        match self.held.get_mut(&loan.receipt.0) {
            Some((holder, entry)) if *holder == consumer => {
                entry.failures = loan.failures;
                true
            }
            _ => false,
        }
    }

    pub fn hand_back(&mut self, consumer: Serial, loan: &Loan) {
        if self.renew(consumer, loan)
            && let Some((_, entry)) = self.held.remove(&loan.receipt.0)
        {
            self.offer(loan.receipt.0, entry);
        }
    }

    pub fn hand_back_all(&mut self, consumer: Serial) {
        let held: Vec<_> = self.held.extract_if(.., |_, (holder, _)| *holder == consumer).collect();
        for (id, (_, entry)) in held {
            self.offer(id, entry);
        }
    }

    /// False if the message had already ended.
    pub fn finish(&mut self, Receipt(id): Receipt) -> bool {
        if let Some(entry) = self.waiting.remove(&id) {
            self.waiting_bytes -= entry.size();
            return true;
        }
        self.held.remove(&id).is_some()
    }

    /// Takes over the other's waiting messages that are older than `before`.
    pub fn inherit(&mut self, other: Self, before: Serial) {
        for (id, entry) in other.waiting.into_iter().take_while(|(id, _)| *id < before) {
            self.offer(id, entry);
        }
    }

    /// At least the first `limit` unfinished messages after `after`, in no order.
    pub fn peek(&self, after: Serial, limit: usize) -> impl Iterator<Item = (Serial, &Message)> {
        let range = (Bound::Excluded(after), Bound::Unbounded);
        let waiting = self.waiting.range(range).map(|(id, entry)| (*id, &entry.message));
        let held = self.held.range(range).map(|(id, (_, entry))| (*id, &entry.message));
        waiting.take(limit).chain(held.take(limit))
    }

    fn offer(&mut self, id: Serial, entry: Entry) {
        self.waiting_bytes += entry.size();
        if let Some(replaced) = self.waiting.insert(id, entry) {
            self.waiting_bytes -= replaced.size();
        }
    }

    fn pop(&mut self) -> Option<(Serial, Entry)> {
        let (id, entry) = self.waiting.pop_first()?;
        self.waiting_bytes -= entry.size();
        Some((id, entry))
    }
}
