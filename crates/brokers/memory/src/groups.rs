//! The bus's groups: who gets a copy of what, and what stays when a consumer leaves.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use pillion_core::{Group, Message, Queue};
use tokio::sync::Notify;

use crate::mailbox::{Mailbox, Serial};

/// Groups by topic, then by consumer id.
type ByTopic = HashMap<String, HashMap<String, GroupState>>;

#[derive(Default)]
pub struct Groups {
    exact: ByTopic,
    wildcards: ByTopic,
}

impl Groups {
    pub fn get(&mut self, group: &Group) -> Option<&mut GroupState> {
        self.index_of(group).get_mut(&group.topic)?.get_mut(&group.consumer_id)
    }

    pub fn get_or_create(&mut self, group: &Group) -> &mut GroupState {
        let of_topic = self.index_of(group).entry(group.topic.clone()).or_default();
        of_topic
            .entry(group.consumer_id.clone())
            .or_insert_with(|| GroupState { group: group.clone(), ..GroupState::default() })
    }

    /// The groups that take what is published to `topic`.
    pub fn subscribed_to(&mut self, topic: &str) -> impl Iterator<Item = &mut GroupState> {
        let wildcards = self.wildcards.iter_mut().filter(move |(pattern, _)| matches(pattern, topic));
        let topics = self.exact.get_mut(topic).into_iter().chain(wildcards.map(|(_, groups)| groups));
        topics.flat_map(HashMap::values_mut).filter(|state| state.is_subscribed())
    }

    pub fn forget_if_unused(&mut self, group: &Group) {
        let index = self.index_of(group);
        let Some(of_topic) = index.get_mut(&group.topic) else { return };
        if of_topic.get(&group.consumer_id).is_some_and(GroupState::is_unused) {
            of_topic.remove(&group.consumer_id);
        }
        if of_topic.is_empty() {
            index.remove(&group.topic);
        }
    }

    fn index_of(&mut self, group: &Group) -> &mut ByTopic {
        if group.topic.ends_with('*') { &mut self.wildcards } else { &mut self.exact }
    }
}

fn matches(pattern: &str, topic: &str) -> bool {
    pattern.strip_suffix('*').and_then(|prefix| topic.strip_prefix(prefix)).is_some_and(|rest| !rest.is_empty())
}

#[derive(Default)]
pub struct GroupState {
    group: Group,
    /// Messages are kept for it while it has no consumer.
    pub provisioned: bool,
    /// One for each live consumer, oldest first.
    copies: BTreeMap<Serial, Mailbox>,
    /// What the next live consumer starts with. Empty while there is one.
    kept: Mailbox,
    /// Shared by the consumers of dead letters.
    dead: Mailbox,
    dead_consumers: usize,
    discarded: u64,
    /// Wakes the fetches of both queues.
    pub arrived: Arc<Notify>,
}

impl GroupState {
    fn is_subscribed(&self) -> bool {
        self.provisioned || !self.copies.is_empty()
    }

    fn is_unused(&self) -> bool {
        !self.is_subscribed() && self.dead_consumers == 0 && self.kept.is_empty() && self.dead.is_empty()
    }

    /// Only a queue with a consumer makes a publisher wait: nothing would empty the others.
    pub fn is_full(&self) -> bool {
        self.copies.values().any(Mailbox::is_full)
    }

    pub fn push(&mut self, id: Serial, message: &Message) {
        if self.copies.is_empty() {
            let discarded = self.kept.make_room();
            self.report_discarded(discarded, "messages that wait for a subscriber");
            self.kept.push(id, message);
        }
        for copy in self.copies.values_mut() {
            copy.push(id, message);
        }
        self.arrived.notify_waiters();
    }

    pub fn park(&mut self, id: Serial, letter: &Message) {
        let discarded = self.dead.make_room();
        self.report_discarded(discarded, "dead letters");
        self.dead.push(id, letter);
        self.arrived.notify_waiters();
    }

    pub fn join(&mut self, consumer: Serial, queue: Queue) {
        match queue {
            Queue::Live => drop(self.copies.insert(consumer, std::mem::take(&mut self.kept))),
            Queue::Dead => self.dead_consumers += 1,
        }
    }

    pub fn leave(&mut self, consumer: Serial, queue: Queue) {
        if queue == Queue::Dead {
            self.dead.hand_back_all(consumer);
            self.dead_consumers -= 1;
        } else if let Some(mut copy) = self.copies.remove(&consumer) {
            copy.hand_back_all(consumer);
            match self.copies.iter_mut().next() {
                // The heir has its own copy of all that came after it joined.
                Some((joined, heir)) => heir.inherit(copy, *joined),
                None => self.kept = copy,
            }
        }
        self.arrived.notify_waiters();
    }

    pub fn mailbox_of(&mut self, consumer: Serial, queue: Queue) -> Option<&mut Mailbox> {
        match queue {
            Queue::Live => self.copies.get_mut(&consumer),
            Queue::Dead => Some(&mut self.dead),
        }
    }

    pub fn mailboxes(&self, queue: Queue) -> Vec<&Mailbox> {
        match queue {
            Queue::Live => self.copies.values().chain([&self.kept]).collect(),
            Queue::Dead => vec![&self.dead],
        }
    }

    /// Warns at the first loss and each time that the total doubles.
    fn report_discarded(&mut self, count: u64, what: &str) {
        let before = self.discarded;
        self.discarded += count;
        if self.discarded.checked_ilog2() != before.checked_ilog2() {
            tracing::warn!(
                topic = self.group.topic,
                consumer_id = self.group.consumer_id,
                discarded = self.discarded,
                "pubsub.in-memory has no room for more {what} and discards the oldest; pubsub.sqlite keeps them all"
            );
        }
    }
}
