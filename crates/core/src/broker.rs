//! The broker contract. A driver moves bytes and settles messages. Retries, routing, dead letters,
//! limits and the timing of renewals live once, in the engine.
//!
//! Every method may be called while others run. A driver connects when first used and again after
//! any failure; while it cannot, calls fail in bounded time as [`Unavailable`], and the caller
//! decides whether to try again.
//!
//! [`Unavailable`]: crate::ErrorKind::Unavailable

mod bulk;
mod count_pace;
mod lookout;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

pub use self::bulk::BulkEntry;
pub use self::count_pace::CountPace;
pub use self::lookout::Lookout;
use crate::{BrokerError, Ledger, Message, Metadata, Pauses, Profile, random_id};

/// A subscription as the broker knows it: the replicas that share one copy of a topic's messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// The topic's name at the broker, with any namespace prefix.
    pub topic: String,
    pub consumer_id: String,
    /// The consumer id is this process's alone (`{uuid}`, `{podName}`). Nothing of such a group,
    /// side queues included, should outlast its consumer for long.
    pub per_process: bool,
    /// The subscription's own metadata, for brokers that read keys of it.
    pub metadata: Metadata,
}

impl Group {
    /// A group that nobody else is in, for [`Broker::tail`].
    pub fn onlooker(topic: &str) -> Self {
        let consumer_id = format!("pillion-tail-{}", random_id().simple());
        Self { topic: topic.into(), consumer_id, per_process: true, metadata: Metadata::default() }
    }
}

/// Which of a group's messages are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Those that wait for the app: the topic's, and those sent back by [`Broker::replay`].
    Live,
    /// Those set aside by [`Consumer::park`].
    Dead,
}

/// The broker's confirmation of a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Confirmed,
    /// Confirmed, and the broker can tell that the topic has no subscription.
    NoSubscription,
}

/// Names a message to the consumer that fetched it. Where the broker has an identity for a
/// message, a second delivery to that consumer has the same receipt, so it joins the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Receipt(pub u128);

/// A message that a consumer holds. One that is never settled comes back when its lease lapses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loan {
    pub receipt: Receipt,
    /// Attempts that have failed so far. A driver keeps the number from a renewal or a hand-back
    /// for the next holder if it can, and never raises it: a fetch or a crash is no attempt.
    pub failures: u32,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub loan: Loan,
    pub message: Message,
}

/// How much one fetch may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credit {
    /// At most this many messages; never 0.
    pub messages: usize,
    /// How many unsettled messages the caller is ready to hold in all. A broker that pushes
    /// derives its window from this, and changes that window rarely.
    pub window: usize,
}

impl Credit {
    pub fn of(messages: usize) -> Self {
        Self { messages, window: messages }
    }
}

/// A queue's size across all replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backlog {
    /// Messages that no replica holds, or all unfinished ones where `running` is unknown.
    pub waiting: u64,
    /// Messages that replicas hold, where the broker can tell.
    pub running: Option<u64>,
    pub as_of: SystemTime,
}

/// A message that was read without being taken.
#[derive(Clone, Debug)]
pub struct Peeked {
    /// The broker's name for it, which is also the cursor for the next page.
    pub id: String,
    pub message: Message,
}

/// One component's connection to its broker.
#[async_trait]
pub trait Broker: Send + Sync {
    /// What this broker does and promises with the options that it was opened with.
    fn profile(&self) -> &Profile;

    /// Whether this group is [ordered](Profile::ordered), where that depends on the subscription's metadata.
    fn orders(&self, _group: &Group) -> bool {
        self.profile().ordered
    }

    /// The pauses between attempts at a message, if the component's written options ask for any.
    fn retry_pauses(&self) -> Option<Pauses> {
        None
    }

    /// The broker's objects behind a group, in the operator's words: `stream "jobs", group "app"`.
    fn entities(&self, group: &Group) -> String;

    /// Whether [`Self::publish`] holds a message back until its [`Message::deliver_at`].
    fn delays(&self) -> bool {
        false
    }

    /// The broker's own place for claims, which needs no setting.
    fn ledger(&self) -> Option<Arc<dyn Ledger>> {
        None
    }

    /// Succeeds once the broker has answered.
    async fn ping(&self) -> Result<(), BrokerError>;

    /// Returns only when the broker has confirmed the message. Calls that are ready together travel
    /// together, in the order in which they were first polled, and no timer delays a lone one.
    /// After an error, or if the future is dropped, the message may or may not be stored.
    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError>;

    /// Settles each entry as soon as its result is known, since the caller may not wait for all. An error is that of
    /// the entries that are left. Override it where the broker has batches of its own.
    async fn publish_entries(&self, topic: &str, entries: &[BulkEntry<'_>]) -> Result<(), BrokerError> {
        join_all(entries.iter().map(|entry| self.publish(topic, entry.message).map(|result| entry.settle(result))))
            .await;
        Ok(())
    }

    /// Creates what the group needs, so that messages wait for it from now on. Takes no message,
    /// and changes nothing that exists.
    async fn provision(&self, group: &Group) -> Result<(), BrokerError>;

    /// As [`Self::provision`], but an object that differs from the options and cannot be changed in place
    /// is made anew, with its messages. `for_daprd` makes it what daprd declares with these options.
    /// After an interruption nothing is lost, and it can be run again. Returns a line for each change.
    async fn recreate(&self, group: &Group, _for_daprd: bool) -> Result<Vec<String>, BrokerError> {
        self.provision(group).await.map(|()| Vec::new())
    }

    /// What an operator should know about this group at the broker: a right that is missing, or an
    /// object that differs from the options. Each finding gives the cause and the remedy. Changes nothing.
    async fn findings(&self, _group: &Group) -> Result<Vec<String>, BrokerError> {
        Ok(Vec::new())
    }

    /// The objects of this group that exist, and that a daprd with these options could not use. Changes nothing.
    async fn obstacles_to_daprd(&self, _group: &Group) -> Result<Vec<String>, BrokerError> {
        Ok(Vec::new())
    }

    /// Provisions the group and joins it, competing with its other consumers.
    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError>;

    /// As [`Self::consume`], for a command that takes some messages and leaves. Its leaving must delete nothing.
    async fn visit(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        self.consume(group, queue).await
    }

    /// A copy of what is published to the topic from now on. It takes nothing from any subscriber, whatever the
    /// options name, and leaves nothing behind for long. Where that cannot be, the error says why.
    /// The caller fetches, finishes, closes and dissolves.
    async fn tail(&self, topic: &str) -> Result<Arc<dyn Consumer>, BrokerError> {
        self.consume(&Group::onlooker(topic), Queue::Live).await
    }

    /// Durably adds a message to this group's [`Queue::Live`] and to no other group's.
    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError>;

    /// Counts without joining the group or creating anything. For a group that does not exist it
    /// counts what the group would be given.
    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError>;

    /// How often an autoscaler may ask for the [`Self::backlog`] without burdening the broker or a quota.
    /// It can be longer for a while after a costly count, so ask before each pause.
    fn count_every(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// The most replicas that the group's messages can keep busy, where partitions or sessions bound
    /// that. It is at least 1 while any message is unfinished. Like [`Self::backlog`], it creates nothing.
    /// Ask just after a backlog: it may go by what that found.
    async fn usable_replicas(&self, _group: &Group) -> Result<Option<u64>, BrokerError> {
        Ok(None)
    }

    /// How long the oldest unfinished message has waited, if that can be told without disturbing a consumer.
    async fn oldest_seconds(&self, group: &Group) -> Option<u64> {
        crate::by_peeking(self, group).await
    }

    /// Up to `limit` unfinished messages after the one with the id `after`, in the broker's order.
    /// Takes nothing, creates nothing and spends no attempt. An empty page is the end.
    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError>;

    /// Keeps what is published to any topic for a consumer whose subscriptions are not known yet:
    /// each group that it provisions starts with the kept messages of its topic. Keeping goes on
    /// until [`Self::end_reservation`], or soon after this process ends. Only a broker of our own
    /// can do this; on others it does nothing.
    async fn reserve(&self, _consumer_id: &str) -> Result<(), BrokerError> {
        Ok(())
    }

    /// Discards what [`Self::reserve`] kept for topics that the consumer did not subscribe to.
    async fn end_reservation(&self, _consumer_id: &str) -> Result<(), BrokerError> {
        Ok(())
    }
}

/// One replica's place in a group. Messages may be settled in any order. Settling, renewing or
/// handing back a receipt again is harmless, so a caller may repeat a call that failed.
#[async_trait]
pub trait Consumer: Send + Sync {
    /// How often held messages must be renewed: a lease lasts at least twice as long. `None` where they are held until
    /// the connection ends.
    fn renew_every(&self) -> Option<Duration>;

    /// Waits for messages and takes up to `credit` of them, oldest first, lapsed and handed-back
    /// ones included. It may return none. Once `stop` fires it returns within moments, with
    /// whatever it had already taken. Only one fetch runs at a time, and it is run to its end.
    ///
    /// In an [ordered](Profile::ordered) group a message is not fetched until the one before it in
    /// its [lane](Group::lanes) is settled, unless both can share a bulk call.
    async fn fetch(&self, credit: Credit, stop: &CancellationToken) -> Result<Vec<Delivery>, BrokerError>;

    /// A call is about to carry this message; `call` is the first message that it carries. False means
    /// that it must not start, as it is known to be no longer ours or it would pass an earlier one.
    /// The driver has then taken it back.
    fn call_starts(&self, _receipt: Receipt, _call: Receipt) -> bool {
        true
    }

    /// The call has ended, and the message waits for another.
    fn call_failed(&self, _loan: Loan) {}

    /// The message is done, so those behind it need not wait for the [`Self::finish`] that follows.
    fn call_succeeded(&self, _receipt: Receipt) {}

    /// Nothing more will be fetched or started, though running calls may go on for hours. A driver
    /// lets the other replicas have whatever else it has kept from them.
    fn retire(&self) {}

    /// Extends the leases, and returns the receipts that are no longer ours.
    async fn renew(&self, loans: &[Loan]) -> Result<Vec<Receipt>, BrokerError>;

    /// Ends these messages for the group. It does so even after a lost lease where the broker
    /// allows, since the work is done.
    async fn finish(&self, receipts: &[Receipt]) -> Result<(), BrokerError>;

    /// Offers these messages to the group again at once, in their old order. Leaves alone any that
    /// another consumer has taken.
    async fn hand_back(&self, loans: &[Loan]) -> Result<(), BrokerError>;

    /// Durably stores `letter` in the group's [`Queue::Dead`] and finishes the message, in that
    /// order or in one step.
    async fn park(&self, receipt: Receipt, letter: &Message) -> Result<(), BrokerError>;

    /// Leaves the group. Whatever is still unsettled comes back, at the latest when its lease lapses.
    async fn close(&self);

    /// Follows [`Self::close`] once this process is done for good with a [per-process](Group::per_process) group.
    /// It deletes what the broker would otherwise keep of that.
    async fn dissolve(&self) {}
}
