//! Messages on their way from one consumer at the server, pulled or pushed.

use std::task::{Context, Poll};
use std::time::Duration;

use async_nats::{StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use pillion_core::{BrokerError, Message, Receipt};
use tokio::time::{Instant, timeout};

use crate::api::Api;
use crate::loans::{self, Lease};
use crate::source::{Source, Terms};
use crate::wire::{self, Stamp};

/// A pull cannot be called off without a race, so it is short.
const PULL_FOR: Duration = Duration::from_secs(1);
/// After this much silence beyond what is due, the consumer is looked up again.
const SILENCE: Duration = Duration::from_secs(3);
/// How long leaving waits for messages that are on their way. Any that it misses come back when their lease lapses.
const LEAVING: Duration = Duration::from_millis(500);

pub struct Feed {
    pub source: Source,
    pub terms: Terms,
    inbox: Option<(Subject, Subscriber)>,
    /// Messages that the open pull may still bring.
    owed: u64,
    /// When to look up the consumer, if nothing is heard until then.
    doubt_at: Option<Instant>,
    /// The server's refusal of the last pull.
    refusal: Option<BrokerError>,
    /// Flow control that waits for its answer.
    to_answer: Vec<Subject>,
}

pub struct Arrival {
    pub receipt: Receipt,
    pub lease: Lease,
    pub message: Message,
}

impl Feed {
    pub fn new(source: Source, terms: Terms) -> Self {
        Self { source, terms, inbox: None, owed: 0, doubt_at: None, refusal: None, to_answer: Vec::new() }
    }

    /// A push consumer without a queue group sends every listener a copy, so replicas cannot take turns at it.
    pub fn is_exclusive(&self) -> bool {
        self.terms.push.as_ref().is_some_and(|push| push.queue_group.is_none())
    }

    pub fn doubt_at(&self) -> Option<Instant> {
        self.doubt_at
    }

    /// Whether [`Self::ask`] has something to do.
    pub fn needs_asking(&self) -> bool {
        self.inbox.is_none() || !self.to_answer.is_empty() || self.terms.push.is_none() && self.owed == 0
    }

    /// Sees to it that messages come: up to `count` of them where the server can be told.
    pub async fn ask(&mut self, api: &Api, count: usize, now: Instant) -> Result<(), BrokerError> {
        if self.doubt_at.is_some_and(|doubt| doubt <= now) {
            Box::pin(self.look_up(api)).await?;
        }
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        while let Some(subject) = self.to_answer.pop() {
            api.link.send(subject, None, Bytes::new()).await?;
        }
        if self.inbox.is_none() {
            Box::pin(self.listen(api)).await?;
        }
        if let (None, 0, 1.., Some((inbox, _))) = (&self.terms.push, self.owed, count, &self.inbox) {
            let batch = self.terms.max_batch.unwrap_or(u64::MAX).min(count as u64);
            let expires = self.terms.max_expires.map_or(PULL_FOR, |most| PULL_FOR.min(most / 2));
            let request = format!(r#"{{"batch":{batch},"expires":{}}}"#, expires.as_nanos());
            api.link.send(pull_subject(api, &self.source), Some(inbox.clone()), request.into()).await?;
            (self.owed, self.doubt_at) = (batch, Some(now + expires + SILENCE));
        }
        Ok(())
    }

    async fn listen(&mut self, api: &Api) -> Result<(), BrokerError> {
        if self.is_exclusive() && self.source.ensure(api).await?.push_bound {
            return Err(BrokerError::unavailable(format!(
                "{} is in use, and has no queue group to share it by; delete it once daprd is gone, and Pillion \
                 makes one that replicas share",
                self.source
            )));
        }
        let (subject, queue_group) = match &self.terms.push {
            Some(push) => (Subject::from(push.subject.as_str()), push.queue_group.as_deref()),
            None => (new_inbox().into(), None),
        };
        self.inbox = Some((subject.clone(), api.link.subscribe(subject, queue_group).await?));
        self.doubt_at = self.terms.push.is_some().then(|| Instant::now() + SILENCE);
        Ok(())
    }

    async fn look_up(&mut self, api: &Api) -> Result<(), BrokerError> {
        let info = match self.source.info(api).await? {
            Some(info) => info,
            None => {
                tracing::warn!("{} has vanished, and is made anew", self.source);
                self.source.ensure(api).await?
            }
        };
        let terms = info.terms();
        if terms.push != self.terms.push {
            self.inbox = None;
        }
        self.doubt_at = terms.push.is_some().then(|| Instant::now() + SILENCE);
        (self.terms, self.owed) = (terms, 0);
        Ok(())
    }

    /// The next message that has come. Pending may still have changed [`Self::needs_asking`].
    pub fn poll(&mut self, cx: &mut Context, now: Instant) -> Option<Arrival> {
        loop {
            let Poll::Ready(heard) = self.inbox.as_mut()?.1.poll_next_unpin(cx) else { return None };
            let Some(heard) = heard else {
                self.inbox = None;
                return None;
            };
            if let Some(arrival) = self.hear(heard, now) {
                return Some(arrival);
            }
        }
    }

    /// Drops what has come and is on its way. It comes again when its lease lapses.
    pub fn hang_up(&mut self) {
        (self.inbox, self.owed, self.doubt_at) = (None, 0, None);
    }

    /// Stops the flow, and returns what had come.
    pub async fn leave(&mut self, api: &Api) -> Vec<Arrival> {
        let Some((_, mut subscriber)) = self.inbox.take() else { return Vec::new() };
        let mut arrivals = Vec::new();
        let leaving = async {
            subscriber.drain().await.ok()?;
            while let Some(heard) = subscriber.next().await {
                arrivals.extend(self.hear(heard, Instant::now()));
            }
            // By its answer the consumer has noticed, and will not send us what is given back next.
            self.source.info(api).await.ok()
        };
        let _best_effort = timeout(LEAVING, leaving).await;
        (self.owed, self.doubt_at) = (0, None);
        arrivals
    }

    fn hear(&mut self, heard: async_nats::Message, now: Instant) -> Option<Arrival> {
        if self.terms.push.is_some() {
            self.doubt_at = Some(now + SILENCE);
        }
        let Some((reply, stamp)) = heard.reply.as_ref().and_then(|reply| Some((reply.clone(), Stamp::read(reply)?)))
        else {
            self.hear_status(heard, now);
            return None;
        };
        self.owed = self.owed.saturating_sub(1);
        if self.terms.push.is_none() && self.owed == 0 {
            self.doubt_at = None;
        }
        let message = if self.source.is_side_queue() { wire::read(heard) } else { wire::read_from_topic(heard) };
        // The last delivery is kept for a crash.
        let spent = self.terms.max_deliver.is_some_and(|most| stamp.delivery + 1 >= most);
        let lease = Lease::new(reply, now, self.terms.longest_lease, spent.then(|| message.clone()));
        Some(Arrival { receipt: loans::receipt(&self.source, &stamp), lease, message })
    }

    fn hear_status(&mut self, heard: async_nats::Message, now: Instant) {
        match heard.status {
            None => {}
            Some(StatusCode::IDLE_HEARTBEAT) => {
                let stalled = heard.headers.as_ref().and_then(|headers| headers.get("Nats-Consumer-Stalled"));
                self.to_answer.extend(heard.reply.or(stalled.map(|subject| subject.as_str().into())));
            }
            Some(StatusCode::TIMEOUT) => (self.owed, self.doubt_at) = (0, None),
            Some(status) => {
                let why = heard.description.unwrap_or_default();
                self.refusal = Some(BrokerError::unavailable(format!("{} ended a pull: {status} {why}", self.source)));
                (self.owed, self.doubt_at) = (0, Some(now));
            }
        }
    }
}

pub fn pull_subject(api: &Api, source: &Source) -> Subject {
    api.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", source.stream, source.consumer))
}

pub fn new_inbox() -> String {
    format!("_INBOX.{}", pillion_core::random_id().simple())
}
