//! Counting the messages that replicas hold. AMQP reports only a queue's waiting messages and its consumers, so each
//! held message is shown as one consumer of an empty side queue. They vanish with their process, as its hold does.

use std::sync::Arc;

use amq_protocol::types::ShortString;

use crate::amqp::{ACCESS_REFUSED, Channel, Connection, Result};
use crate::layout::{EXPIRY_MILLIS, Layout};
use crate::shape::{self, EXPIRES, Shape};

const PURPOSE: &str = "running";

/// One replica's part of the count.
pub struct Tally {
    queue: ShortString,
    channel: Option<Channel>,
    shown: usize,
    denied: bool,
}

impl Tally {
    pub fn new(layout: &Layout) -> Self {
        Self { queue: layout.side_queue(PURPOSE), channel: None, shown: 0, denied: false }
    }

    /// Never waits. What fails is put right by a later call.
    pub fn show(&mut self, count: usize, connection: Option<&Arc<Connection>>) {
        if let Some(fault) = self.channel.as_ref().and_then(Channel::failure) {
            (self.channel, self.shown, self.denied) = (None, 0, fault.code == ACCESS_REFUSED);
            if self.denied {
                tracing::warn!("running jobs are left out of the backlog, so scaling may stop them: {}", fault.text);
            }
        }
        if self.channel.is_none() && count > 0 && !self.denied {
            self.channel = connection.and_then(|connection| connection.channel().ok());
            let declare = Shape::lasting().with_number(EXPIRES, Some(EXPIRY_MILLIS)).declaration(&self.queue);
            self.channel.iter().for_each(|channel| drop(channel.declare_queue(declare.clone())));
        }
        let Some(channel) = &self.channel else { return };
        let tag = |number: usize| ShortString::from(format!("job-{number}"));
        (self.shown..count).for_each(|number| drop(channel.consume(&self.queue, tag(number), Default::default())));
        (count..self.shown).for_each(|number| channel.cancel(tag(number)));
        self.shown = count;
    }
}

/// `None` if this user may not look.
pub async fn count(connection: &Arc<Connection>, layout: &Layout) -> Result<Option<u64>> {
    match shape::count(connection, &layout.side_queue(PURPOSE)).await {
        Err(fault) if fault.code == ACCESS_REFUSED => Ok(None),
        counted => Ok(Some(counted?.map_or(0, |counts| counts.consumer_count.into()))),
    }
}
