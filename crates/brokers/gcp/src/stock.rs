//! The messages that a consumer has leased, from their arrival to their end. It does no I/O.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use pillion_core::{Delivery, Loan, Message, Receipt};
use tokio::time::Instant;

use crate::proto::{Attributes, ReceivedMessage};
use crate::wire;

const MOST_NOTES: usize = 10_000;
/// The most messages that may wait behind others of their key before no more are taken.
const MOST_QUEUED: usize = 1000;
/// So many more may wait behind messages that have failed, so that a few bad ones do not stop every key.
const MOST_BEHIND_FAILURES: usize = 20_000;

/// What settles one delivery.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    /// Which of the consumer's subscriptions delivered it.
    pub source: usize,
    pub ack_id: String,
}

struct Held {
    ticket: Ticket,
    leased_until: Instant,
    /// Until it is lent.
    message: Option<Message>,
    size: usize,
    /// Empty where order does not matter.
    key: String,
    /// Another producer's attributes, for the dead letter. Taken once that is stored.
    foreign: Option<Attributes>,
}

/// What is remembered of a message that is no longer held.
enum Note {
    HandedBack {
        failures: u32,
    },
    /// Its lease lapsed, and its call may still be running.
    Lapsed(Box<Held>),
    /// It was finished after that, which Pub/Sub may have ignored.
    FinishedLate,
}

#[derive(Default)]
pub struct Stock {
    ordered: bool,
    hasher: RandomState,
    held: HashMap<Receipt, Held>,
    /// What a fetch may lend, and since when. Entries that were settled meanwhile are passed over.
    ready: VecDeque<(Receipt, Instant)>,
    /// Each ordering key's messages. Only the first is ever ready or lent.
    lanes: HashMap<String, VecDeque<Receipt>>,
    queued: usize,
    /// The first messages of lanes, if they have failed.
    failing: HashSet<Receipt>,
    notes: HashMap<Receipt, Note>,
    bytes: usize,
    /// The size of recent messages, leaning to the largest.
    usual_size: Option<usize>,
}

impl Stock {
    pub fn new(ordered: bool) -> Self {
        Self { ordered, ..Self::default() }
    }

    /// How many more messages may be taken. Until one has been seen, each counts as a megabyte.
    pub fn room(&self, most_bytes: usize) -> usize {
        let by_size = most_bytes.saturating_sub(self.bytes).div_ceil(self.usual_size.unwrap_or(1_000_000));
        let behind = self.failing.iter().map(|receipt| self.lanes[&self.held[receipt].key].len() - 1);
        by_size.min((MOST_QUEUED + behind.sum::<usize>().min(MOST_BEHIND_FAILURES)).saturating_sub(self.queued))
    }

    pub fn failed(&mut self, receipt: Receipt) {
        if self.held.get(&receipt).is_some_and(|held| !held.key.is_empty()) {
            self.failing.insert(receipt);
        }
    }

    /// Returns the ticket of a message that is finished already, and only needs acknowledging.
    pub fn add(&mut self, source: usize, received: ReceivedMessage, leased_until: Instant) -> Option<Ticket> {
        let (ticket, mut arrived) = (Ticket { source, ack_id: received.ack_id }, received.message);
        // The time tells apart the messages of a restarted emulator, which numbers them from 1 again.
        let half =
            |salt: u8| u128::from(self.hasher.hash_one((salt, source, &arrived.message_id, arrived.publish_time)));
        let receipt = Receipt(half(0) << 64 | half(1));
        if let Some(held) = self.held.get_mut(&receipt) {
            (held.ticket, held.leased_until) = (ticket, leased_until);
            return None;
        }
        if matches!(self.notes.get(&receipt), Some(Note::FinishedLate)) {
            self.notes.remove(&receipt);
            return Some(ticket);
        }
        let message = wire::take(&mut arrived);
        let size = message.body.len().max(1);
        self.usual_size = Some(self.usual_size.map_or(size, |usual| size.max(usual - usual / 64)));
        self.bytes += size;
        let key = if self.ordered { arrived.ordering_key } else { String::new() };
        let lane = (!key.is_empty()).then(|| self.lanes.entry(key.clone()).or_default());
        if lane.is_some_and(|lane| {
            lane.push_back(receipt);
            lane.len() > 1
        }) {
            self.queued += 1;
        } else {
            self.ready.push_back((receipt, Instant::now()));
        }
        let foreign = Some(arrived.attributes);
        self.held.insert(receipt, Held { ticket, leased_until, message: Some(message), size, key, foreign });
        None
    }

    pub fn lend(&mut self, most: usize) -> Vec<Delivery> {
        let mut lent = Vec::with_capacity(most.min(self.ready.len()));
        while lent.len() < most
            && let Some((receipt, _)) = self.ready.pop_front()
        {
            let Some(message) = self.held.get_mut(&receipt).and_then(|held| held.message.take()) else { continue };
            let failures = match self.take_note(receipt) {
                Some(Note::HandedBack { failures }) => failures,
                _ => 0,
            };
            lent.push(Delivery { loan: Loan { receipt, failures }, message });
        }
        lent
    }

    fn find(&mut self, receipt: Receipt) -> Option<&mut Held> {
        self.held.get_mut(&receipt).or_else(|| match self.notes.get_mut(&receipt)? {
            Note::Lapsed(held) => Some(&mut **held),
            _ => None,
        })
    }

    /// Also those whose lease has lapsed: Pub/Sub may still take their acknowledgement.
    pub fn tickets(&mut self, receipts: &[Receipt]) -> Vec<Ticket> {
        receipts.iter().filter_map(|receipt| Some(self.find(*receipt)?.ticket.clone())).collect()
    }

    /// The attributes for a message's dead letter, unless that is stored already.
    pub fn unparked(&mut self, receipt: Receipt) -> Option<Attributes> {
        self.find(receipt)?.foreign.clone()
    }

    pub fn parked(&mut self, receipt: Receipt) {
        self.find(receipt).into_iter().for_each(|held| held.foreign = None);
    }

    /// Lets the next message of its key go.
    pub fn finished(&mut self, receipt: Receipt, now: Instant) {
        let lapsed = match self.remove(receipt) {
            Some(held) => {
                self.leave_lane(receipt, &held.key, now);
                held.leased_until < now
            }
            None => matches!(self.notes.get(&receipt), Some(Note::Lapsed(_) | Note::FinishedLate)),
        };
        if lapsed { self.note(receipt, Note::FinishedLate) } else { drop(self.take_note(receipt)) }
    }

    fn leave_lane(&mut self, receipt: Receipt, key: &str, now: Instant) {
        let Some(lane) = self.lanes.get_mut(key) else { return };
        let place = lane.iter().position(|queued| *queued == receipt).expect("a held message is in its lane");
        lane.remove(place);
        match lane.front() {
            Some(next) => {
                self.queued -= 1;
                self.ready.extend((place == 0).then_some((*next, now)));
            }
            None => drop(self.lanes.remove(key)),
        }
    }

    /// Returns the tickets to hand back: the loans' and those behind them, but none that may be another's by now.
    pub fn hand_back(&mut self, loans: &[Loan], now: Instant) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        for &Loan { receipt, failures } in loans {
            let run = self.remove_with_lane(receipt);
            if failures > 0 && !run.is_empty() {
                self.note(receipt, Note::HandedBack { failures });
            }
            tickets.extend(run.into_iter().filter(|held| now < held.leased_until).map(|held| held.ticket));
        }
        tickets
    }

    /// Gives up what has been ready since `time` and that no fetch has come for.
    pub fn unclaimed(&mut self, time: Instant, now: Instant) -> Vec<Ticket> {
        let due = self.ready.partition_point(|(_, since)| *since <= time);
        let unlent = self
            .ready
            .drain(..due)
            .filter(|(receipt, _)| self.held.get(receipt).is_some_and(|held| held.message.is_some()));
        let loans = Vec::from_iter(unlent.map(|(receipt, _)| Loan { receipt, failures: 0 }));
        self.hand_back(&loans, now)
    }

    pub fn everything(&mut self, now: Instant) -> Vec<Ticket> {
        let loans = Vec::from_iter(self.held.keys().map(|&receipt| Loan { receipt, failures: 0 }));
        self.hand_back(&loans, now)
    }

    pub fn has_unlent(&self) -> bool {
        self.queued > 0 || !self.ready.is_empty()
    }

    /// The messages that wait behind others and have less than `margin` of their lease left.
    pub fn queued_and_due(&self, now: Instant, margin: Duration) -> Vec<Receipt> {
        let queued = self.lanes.values().flat_map(|lane| lane.iter().skip(1));
        queued.filter(|receipt| self.held[receipt].leased_until < now + margin).copied().collect()
    }

    /// The tickets of those that are still ours.
    pub fn renewable(&self, receipts: &[Receipt], now: Instant) -> Vec<Ticket> {
        let held = receipts.iter().filter_map(|receipt| self.held.get(receipt));
        held.filter(|held| now < held.leased_until).map(|held| held.ticket.clone()).collect()
    }

    /// Records a renewal that was sent at `sent`, and returns the messages that it came too late for.
    pub fn renewed(&mut self, receipts: &[Receipt], sent: Instant, lease: Duration, stale: &[String]) -> Vec<Receipt> {
        let mut lost = Vec::new();
        for &receipt in receipts {
            match self.held.get_mut(&receipt) {
                Some(held) if sent < held.leased_until && !stale.contains(&held.ticket.ack_id) => {
                    held.leased_until = sent + lease;
                }
                Some(_) => {
                    let held = self.remove_with_lane(receipt).swap_remove(0);
                    self.note(receipt, Note::Lapsed(Box::new(Held { message: None, ..held })));
                    lost.push(receipt);
                }
                None => lost.extend(matches!(self.notes.get(&receipt), Some(Note::Lapsed(_))).then_some(receipt)),
            }
        }
        lost
    }

    /// Pub/Sub delivers again all that follows a message in its key, so those go with it.
    fn remove_with_lane(&mut self, receipt: Receipt) -> Vec<Held> {
        let Some(first) = self.remove(receipt) else { return Vec::new() };
        let mut behind = VecDeque::new();
        if let Some(lane) = self.lanes.get_mut(&first.key) {
            let place = lane.iter().position(|queued| *queued == receipt).expect("a held message is in its lane");
            behind = lane.split_off(place + 1);
            self.queued -= behind.len();
            self.leave_lane(receipt, &first.key, Instant::now());
        }
        [first].into_iter().chain(behind.into_iter().filter_map(|receipt| self.remove(receipt))).collect()
    }

    fn remove(&mut self, receipt: Receipt) -> Option<Held> {
        if !self.failing.is_empty() {
            self.failing.remove(&receipt);
        }
        self.held.remove(&receipt).inspect(|held| self.bytes -= held.size)
    }

    fn take_note(&mut self, receipt: Receipt) -> Option<Note> {
        if self.notes.is_empty() { None } else { self.notes.remove(&receipt) }
    }

    /// Forgetting a note costs a repeat at worst.
    fn note(&mut self, receipt: Receipt, note: Note) {
        if self.notes.len() >= MOST_NOTES {
            self.notes.clear();
        }
        self.notes.insert(receipt, note);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::PubsubMessage;

    const LEASE: Duration = Duration::from_secs(10);

    /// The first letter of an id is its key.
    fn add(stock: &mut Stock, ids: &[&str], now: Instant) -> Vec<Ticket> {
        let received = |id: &str| ReceivedMessage {
            ack_id: id.to_owned(),
            message: PubsubMessage {
                data: id.to_owned().into(),
                message_id: id.to_owned(),
                ordering_key: id[..1].to_owned(),
                ..PubsubMessage::default()
            },
        };
        ids.iter().filter_map(|id| stock.add(0, received(id), now + LEASE)).collect()
    }

    fn lend<const N: usize>(stock: &mut Stock, ids: [&str; N]) -> [Loan; N] {
        let lent = stock.lend(100);
        assert_eq!(Vec::from_iter(lent.iter().map(|delivery| delivery.message.body.clone())), ids);
        std::array::from_fn(|at| lent[at].loan)
    }

    #[test]
    fn a_key_lends_one_message_at_a_time_and_goes_back_whole() {
        let (mut stock, now) = (Stock::new(true), Instant::now());
        add(&mut stock, &["a1", "a2", "b1", "a3", "a1"], now);
        let [a1, b1] = lend(&mut stock, ["a1", "b1"]);
        assert_eq!(stock.queued_and_due(now + LEASE / 2, LEASE).len(), 2);
        stock.finished(a1.receipt, now);
        let [a2] = lend(&mut stock, ["a2"]);
        let returned = stock.hand_back(&[a2], now);
        assert_eq!(Vec::from_iter(returned.iter().map(|ticket| &ticket.ack_id)), ["a2", "a3"]);
        stock.finished(b1.receipt, now);
        assert!(!stock.has_unlent() && stock.lanes.is_empty() && stock.held.is_empty() && stock.bytes == 0);
    }

    #[test]
    fn a_message_that_was_finished_after_its_lease_is_not_lent_again() {
        let (mut stock, now) = (Stock::new(false), Instant::now());
        add(&mut stock, &["a1"], now);
        let [Loan { receipt, .. }] = lend(&mut stock, ["a1"]);
        assert_eq!(stock.renewed(&[receipt], now + LEASE, LEASE, &[]), [receipt]);
        stock.finished(receipt, now + LEASE);
        assert_eq!(add(&mut stock, &["a1"], now + LEASE).len(), 1);
        lend(&mut stock, []);
    }

    #[test]
    fn what_waits_behind_a_failure_leaves_room_for_other_keys() {
        let (mut stock, now) = (Stock::new(true), Instant::now());
        let ids = Vec::from_iter((0..=MOST_QUEUED).map(|number| format!("a{number}")));
        add(&mut stock, &Vec::from_iter(ids.iter().map(String::as_str)), now);
        let [first] = lend(&mut stock, ["a0"]);
        assert_eq!(stock.room(usize::MAX), 0);
        stock.failed(first.receipt);
        assert_eq!(stock.room(usize::MAX), MOST_QUEUED);
        stock.finished(first.receipt, now);
        assert_eq!(stock.room(usize::MAX), 1);
    }

    #[test]
    fn held_bytes_use_up_the_room() {
        let mut stock = Stock::new(false);
        assert_eq!(stock.room(7), 1);
        add(&mut stock, &["a1"], Instant::now());
        assert_eq!((stock.room(6), stock.room(2)), (2, 0));
    }
}
