//! A channel that holds messages, for as long as their work takes.
//!
//! The broker closes a channel that has held a message for its `consumer_timeout`, and AMQP cannot renew a hold. But
//! an acknowledgement in a transaction that is not committed stops that clock and settles nothing: the message still
//! goes back to its queue if the channel closes. We call such a message shielded.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::amqp::Channel;

pub struct Holder {
    pub channel: Channel,
    /// When each exposed message arrived, by its delivery tag.
    exposed: BTreeMap<u64, Instant>,
    shielded: BTreeSet<u64>,
    transactional: bool,
    /// Settling here exposes other messages for a moment, so new ones should go to another channel.
    pub crowded: bool,
}

impl Holder {
    pub fn new(channel: Channel) -> Self {
        Self { channel, exposed: BTreeMap::new(), shielded: BTreeSet::new(), transactional: false, crowded: false }
    }

    pub fn is_empty(&self) -> bool {
        self.exposed.is_empty() && self.shielded.is_empty()
    }

    pub fn hold(&mut self, tag: u64, now: Instant) {
        self.exposed.insert(tag, now);
    }

    pub fn shield(&mut self, is_old: impl Fn(Instant) -> bool) {
        while let Some(oldest) = self.exposed.first_entry().filter(|oldest| is_old(*oldest.get())) {
            if !std::mem::replace(&mut self.transactional, true) {
                self.channel.use_transactions();
            }
            let (tag, _) = oldest.remove_entry();
            self.channel.ack(tag, false);
            self.shielded.insert(tag);
        }
    }

    pub fn settle(&mut self, mut finished: Vec<u64>, returned: &[u64]) {
        // A commit covers the whole channel, so shields that are to stay must be taken down round it.
        let unshield = finished.iter().filter(|tag| self.shielded.contains(tag)).count() < self.shielded.len();
        if unshield {
            self.channel.roll_back();
        }
        finished.retain(|tag| self.exposed.remove(tag).is_some() || (self.shielded.remove(tag) && unshield));
        for tag in returned {
            self.exposed.remove(tag);
            self.shielded.remove(tag);
            self.channel.requeue(*tag);
        }
        self.acknowledge(finished);
        if self.transactional {
            self.channel.commit();
        }
        self.shielded.iter().for_each(|&tag| self.channel.ack(tag, false));
        self.crowded |= !self.shielded.is_empty();
    }

    /// One frame covers all that come before the first unsettled message.
    fn acknowledge(&self, mut tags: Vec<u64>) {
        tags.sort_unstable();
        let unsettled = self.shielded.first().or(self.exposed.keys().next());
        let (run, rest) = tags.split_at(tags.partition_point(|tag| unsettled.is_none_or(|first| tag < first)));
        run.last().into_iter().for_each(|&last| self.channel.ack(last, true));
        rest.iter().for_each(|&tag| self.channel.ack(tag, false));
    }
}
