//! The publishes of one channel that the broker has yet to confirm.

use std::collections::BTreeMap;
use std::mem::take;

use amq_protocol::types::ShortString;
use bytes::Bytes;
use pillion_core::Stored;
use tokio::sync::oneshot;

use super::{Fault, Result};

#[derive(Default)]
pub struct Confirms {
    pub enabled: bool,
    last_tag: u64,
    pending: BTreeMap<u64, Pending>,
}

struct Pending {
    routing_key: ShortString,
    body: Bytes,
    stored: Stored,
    publisher: oneshot::Sender<Result<Stored>>,
}

impl Confirms {
    pub fn expect(&mut self, routing_key: ShortString, body: Bytes) -> oneshot::Receiver<Result<Stored>> {
        let (publisher, answer) = oneshot::channel();
        // A broker that reads and never confirms would otherwise have us keep every body.
        while let Some(abandoned) = self.pending.first_entry().filter(|oldest| oldest.get().publisher.is_closed()) {
            abandoned.remove();
        }
        self.last_tag += 1;
        self.pending.insert(self.last_tag, Pending { routing_key, body, stored: Stored::Confirmed, publisher });
        answer
    }

    /// A message that reached no queue comes back before it is confirmed, with nothing but itself to name it.
    pub fn unrouted(&mut self, routing_key: &ShortString, body: &Bytes) {
        let mut candidates = self.pending.values_mut().filter(|pending| pending.stored == Stored::Confirmed);
        if let Some(pending) = candidates.find(|pending| pending.routing_key == *routing_key && pending.body == *body) {
            pending.stored = Stored::NoSubscription;
        }
    }

    pub fn answer(&mut self, tag: u64, and_earlier: bool, taken: bool) {
        let first = if and_earlier { 0 } else { tag };
        for (_, Pending { stored, publisher, .. }) in self.pending.extract_if(first..=tag, |_, _| true) {
            let refusal = || Fault::passing("RabbitMQ did not take the message: a queue is full or unavailable");
            let _may_not_be_waiting = publisher.send(if taken { Ok(stored) } else { Err(refusal()) });
        }
    }

    pub fn fail(&mut self, fault: &Fault) {
        // An oversized message closes the channel, but only that one is hopeless.
        let oversized =
            fault.text.split_once("message size ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        for Pending { body, publisher, .. } in take(&mut self.pending).into_values() {
            let innocent = oversized.is_some_and(|size: usize| size != body.len());
            let fault = if innocent { Fault::passing("another message closed the channel") } else { fault.clone() };
            let _may_not_be_waiting = publisher.send(Err(fault));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn publishes_that_gave_up_are_not_kept() {
        let mut confirms = Confirms::default();
        (0..100).for_each(|_| drop(confirms.expect("".into(), "body".into())));
        let mut waiting = confirms.expect("".into(), "body".into());
        assert_eq!(confirms.pending.len(), 1);
        confirms.answer(101, false, true);
        assert_eq!(waiting.try_recv().unwrap().unwrap(), Stored::Confirmed);
    }
}
