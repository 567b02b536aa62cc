//! The messages that one consumer has from the broker, and the channels that hold them. Nothing here waits.

use std::collections::{BTreeMap, HashMap, VecDeque};

use amq_protocol::types::ShortString;
use pillion_core::{Loan, Receipt};
use tokio::time::Instant;

use super::holder::Holder;
use super::orphans::{Orphans, Reunion};
use crate::amqp::{Channel, Content, Fault, Incoming};
use crate::content;

/// A quorum queue discards a message that has come back 20 times, by default. Well before that we publish it afresh.
const MOST_RETURNS: u32 = 10;

#[derive(Default)]
pub struct Holdings {
    pub holders: BTreeMap<u64, Holder>,
    /// The holder that new messages come to.
    pub current: Option<u64>,
    pub tap: Option<Tap>,
    /// Consumers that run until their successor is known to.
    pub superseded: Vec<Tap>,
    pub held: HashMap<Receipt, Held>,
    /// Held messages that the caller has not been given yet.
    pub ready: VecDeque<Receipt>,
    /// Held messages that are near a quorum queue's delivery limit.
    pub worn: Vec<Receipt>,
    pub orphans: Orphans,
    /// Why the current holder was lost, until a fetch has said so.
    pub loss: Option<Fault>,
    last_number: u64,
}

/// An AMQP consumer.
pub struct Tap {
    pub number: u64,
    pub holder: u64,
    pub tag: ShortString,
    pub prefetch: usize,
    pub used: usize,
}

pub struct Held {
    pub content: Content,
    pub failures: u32,
    pub arrived: Instant,
    /// `None` once it is acknowledged, which `autoAck` does before the call.
    pub place: Option<Place>,
    /// It was an orphan, and waits in `ready` although the caller may still have it.
    pub rejoining: bool,
}

#[derive(Clone, Copy)]
pub struct Place {
    holder: u64,
    tag: u64,
    tap: Option<u64>,
}

impl Holdings {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn add_holder(&mut self, channel: Channel) {
        let number = self.next_number();
        self.holders.insert(number, Holder::new(channel));
        self.current = Some(number);
    }

    pub fn current(&self) -> Option<&Holder> {
        self.holders.get(&self.current?)
    }

    /// False as soon as its channel has failed, which puts it back in the queue.
    pub fn is_ours(&self, receipt: Receipt) -> bool {
        let is_open = |place: Place| self.holders.get(&place.holder).is_some_and(|it| it.channel.failure().is_none());
        self.held.get(&receipt).is_some_and(|held| held.place.is_none_or(is_open))
    }

    pub fn lent(&self) -> usize {
        self.held.len() - self.ready.len()
    }

    pub fn cancel_superseded(&mut self) {
        std::mem::take(&mut self.superseded).into_iter().for_each(|tap| self.cancel(tap));
    }

    fn cancel(&self, tap: Tap) {
        self.holders.get(&tap.holder).into_iter().for_each(|holder| holder.channel.cancel(tap.tag.clone()));
    }

    pub fn close_tap(&mut self) {
        self.tap.take().into_iter().for_each(|tap| self.cancel(tap));
    }

    /// Takes in what the broker has pushed, and notices lost channels.
    pub fn collect(&mut self) {
        let news = self.holders.iter().map(|(&number, holder)| (number, holder.channel.deliveries()));
        for (holder, news) in Vec::from_iter(news.filter(|(_, news)| !news.as_ref().is_ok_and(Vec::is_empty))) {
            match news {
                Ok(deliveries) => self.receive(holder, deliveries),
                Err(fault) => self.lose(holder, fault),
            }
        }
    }

    pub fn receive(&mut self, holder: u64, deliveries: Vec<Incoming>) {
        let (arrived, mut finished) = (Instant::now(), Vec::new());
        for Incoming { tag, consumer, redelivered, content } in deliveries {
            let Some(channel) = self.holders.get_mut(&holder) else { return };
            channel.hold(tag, arrived);
            let tap = self.tap.as_mut().filter(|tap| tap.tag == consumer);
            let place = Place { holder, tag, tap: tap.as_ref().map(|tap| tap.number) };
            tap.into_iter().for_each(|tap| tap.used += 1);
            let (loan, rejoining) = match redelivered.then(|| self.orphans.recognise(&content)).flatten() {
                Some(Reunion::Finished) => {
                    finished.push(place);
                    continue;
                }
                Some(Reunion::Unfinished(loan)) => (loan, true),
                None => {
                    (Loan { receipt: Receipt(self.next_number().into()), failures: content::failures(&content) }, false)
                }
            };
            match redelivered && !rejoining && content::returns(&content) >= MOST_RETURNS {
                true => self.worn.push(loan.receipt),
                false => self.ready.push_back(loan.receipt),
            }
            self.held.insert(
                loan.receipt,
                Held { content, failures: loan.failures, arrived, place: Some(place), rejoining },
            );
        }
        self.settle_places(finished, Vec::new());
    }

    pub fn lose(&mut self, holder: u64, fault: Fault) {
        self.holders.remove(&holder);
        self.tap.take_if(|tap| tap.holder == holder);
        if self.current.take_if(|current| *current == holder).is_some() {
            self.loss = Some(fault);
        }
        let lost = self.held.extract_if(|_, held| held.place.is_some_and(|place| place.holder == holder));
        for (receipt, held) in lost.filter(|(receipt, held)| held.rejoining || !self.ready.contains(receipt)) {
            self.orphans.add(Loan { receipt, failures: held.failures }, &held.content);
        }
        self.ready.retain(|receipt| self.held.contains_key(receipt));
    }

    pub fn finish(&mut self, receipts: &[Receipt]) {
        let mut places = Vec::with_capacity(receipts.len());
        for &receipt in receipts {
            match self.remove(receipt) {
                Some(held) => places.extend(held.place),
                None => self.orphans.finish(receipt),
            }
        }
        self.settle_places(places, Vec::new());
    }

    pub fn requeue(&mut self, receipts: impl IntoIterator<Item = Receipt>) {
        let mut places = Vec::new();
        for receipt in receipts {
            let Some(held) = self.remove(receipt) else { continue };
            places.extend(held.place);
            if held.rejoining {
                self.orphans.add(Loan { receipt, failures: held.failures }, &held.content);
            }
        }
        places.sort_unstable_by_key(|place| place.tag);
        self.settle_places(Vec::new(), places);
    }

    pub fn settle_places(&mut self, finished: Vec<Place>, returned: Vec<Place>) {
        let mut by_holder: BTreeMap<u64, [Vec<u64>; 2]> = BTreeMap::new();
        for (outcome, places) in [finished, returned].into_iter().enumerate() {
            for Place { holder, tag, tap } in places {
                by_holder.entry(holder).or_default()[outcome].push(tag);
                self.tap.iter_mut().filter(|open| tap == Some(open.number)).for_each(|open| open.used -= 1);
            }
        }
        for (number, [finished, returned]) in by_holder {
            self.holders.entry(number).and_modify(|holder| holder.settle(finished, &returned));
        }
    }

    fn remove(&mut self, receipt: Receipt) -> Option<Held> {
        let held = self.held.remove(&receipt)?;
        if held.rejoining {
            self.ready.retain(|other| *other != receipt);
        }
        Some(held)
    }
}
