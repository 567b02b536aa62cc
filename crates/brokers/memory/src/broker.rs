//! The bus, and publishing to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use async_trait::async_trait;
use parking_lot::Mutex;
use pillion_core::{Backlog, Broker, BrokerError, Consumer, Group, Message, Peeked, Profile, Queue, Stored};
use tokio::sync::Notify;

use crate::consumer::MemoryConsumer;
use crate::groups::Groups;
use crate::mailbox::Serial;

/// Publishers that wait for room in one topic take this in turn, which keeps their order.
type Line = tokio::sync::Mutex<()>;

#[derive(Default)]
pub struct Bus {
    pub state: Mutex<State>,
    /// A full queue may have room again.
    pub room: Notify,
}

#[derive(Default)]
pub struct State {
    pub groups: Groups,
    lines: HashMap<String, Weak<Line>>,
    serial: Serial,
}

impl State {
    pub fn next_serial(&mut self) -> Serial {
        self.serial += 1;
        self.serial
    }

    /// Gives the message to all subscribers, or to none if one of them is full.
    fn try_publish(&mut self, topic: &str, message: &Message) -> Option<Stored> {
        if self.groups.subscribed_to(topic).any(|group| group.is_full()) {
            return None;
        }
        let id = self.next_serial();
        let mut stored = Stored::NoSubscription;
        for group in self.groups.subscribed_to(topic) {
            group.push(id, message);
            stored = Stored::Confirmed;
        }
        Some(stored)
    }

    fn start_line(&mut self, topic: &str) -> Arc<Line> {
        self.lines.retain(|_, line| line.strong_count() > 0);
        let line = Arc::default();
        self.lines.insert(topic.to_owned(), Arc::downgrade(&line));
        line
    }
}

pub struct MemoryBroker {
    bus: Arc<Bus>,
    profile: Profile,
}

impl MemoryBroker {
    pub fn new(profile: Profile) -> Self {
        Self { bus: Arc::default(), profile }
    }
}

#[async_trait]
impl Broker for MemoryBroker {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn entities(&self, group: &Group) -> String {
        format!("topic {:?} in the sidecar's memory", group.topic)
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        Ok(())
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        let line = {
            let mut state = self.bus.state.lock();
            match state.lines.get(topic).and_then(Weak::upgrade) {
                Some(line) => line,
                None => match state.try_publish(topic, message) {
                    Some(stored) => return Ok(stored),
                    None => state.start_line(topic),
                },
            }
        };
        // A yield for tokio's budget before joining the line would let a later publisher pass.
        let _turn = tokio::task::unconstrained(line.lock()).await;
        loop {
            let room = self.bus.room.notified();
            if let Some(stored) = self.bus.state.lock().try_publish(topic, message) {
                return Ok(stored);
            }
            room.await;
        }
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        self.bus.state.lock().groups.get_or_create(group).provisioned = true;
        Ok(())
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        Ok(Arc::new(MemoryConsumer::join(self.bus.clone(), group, queue)))
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        loop {
            let room = self.bus.room.notified();
            {
                let mut state = self.bus.state.lock();
                let id = state.next_serial();
                let group = state.groups.get_or_create(group);
                if !group.is_full() {
                    group.push(id, message);
                    return Ok(());
                }
            }
            room.await;
        }
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let mut state = self.bus.state.lock();
        let mailboxes = state.groups.get(group).map(|group| group.mailboxes(queue)).unwrap_or_default();
        Ok(Backlog {
            waiting: mailboxes.iter().map(|mailbox| mailbox.waiting()).sum(),
            running: Some(mailboxes.iter().map(|mailbox| mailbox.held()).sum()),
            as_of: SystemTime::now(),
        })
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        let after = after.map_or(Ok(0), |id| {
            id.parse()
                .map_err(|_| BrokerError::rejected(format!("{id:?} is not a message id: those are whole numbers")))
        })?;
        let mut state = self.bus.state.lock();
        let mailboxes = state.groups.get(group).map(|group| group.mailboxes(queue)).unwrap_or_default();
        let by_id: BTreeMap<_, _> = mailboxes.iter().flat_map(|mailbox| mailbox.peek(after, limit)).collect();
        let page = by_id.into_iter().take(limit);
        Ok(page.map(|(id, message)| Peeked { id: id.to_string(), message: message.clone() }).collect())
    }
}
