//! How long a group's messages have waited.

use jiff::Timestamp;

use crate::envelope::Event;
use crate::{Broker, Group, Queue};

/// The age of the first unfinished message, if there is one and its envelope has a time.
pub async fn by_peeking<B: Broker + ?Sized>(broker: &B, group: &Group) -> Option<u64> {
    let first = broker.peek(group, Queue::Live, None, 1).await.ok()?.pop()?;
    let published: Timestamp = Event::parse(&first.message.body).ok()?.text("time")?.parse().ok()?;
    Some(Timestamp::now().duration_since(published).as_secs().try_into().unwrap_or(0))
}
