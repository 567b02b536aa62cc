//! A channel: sending, asking, publishing and closing.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::{AMQPClass, basic, channel, confirm};
use amq_protocol::types::ShortString;
use pillion_core::Stored;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::frames::{put, put_publish};
use super::session::{Reply, Session};
use super::{Connection, Content, Fault, Incoming, Result};

/// Heartbeats find a dead server sooner. This is for one that lives and does not answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Publishes wait for the socket once this much is unsent.
const MOST_UNSENT: usize = 1 << 20;

/// Any refusal closes it. So does dropping it, and the messages that it holds go back to their queue.
pub struct Channel {
    connection: Arc<Connection>,
    id: u16,
}

impl Connection {
    /// The channel can be used at once; a failure to open it shows in its first request.
    pub fn channel(self: &Arc<Self>) -> Result<Channel> {
        let (mut state, most) = (self.shared.state.lock(), self.terms.channel_max);
        if let Some((fault, _)) = &state.loss {
            return Err(fault.clone());
        }
        let mut ids = (state.last_id..most).chain(0..state.last_id).map(|before| before + 1);
        let id = ids.find(|id| !state.sessions.contains_key(id));
        let id = id.ok_or_else(|| Fault::passing(format!("all {most} channels are in use; raise channel_max")))?;
        state.last_id = id;
        state.sessions.insert(id, Session::new(id));
        drop(state);
        let channel = Channel { connection: self.clone(), id };
        channel.tell(AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})));
        Ok(channel)
    }

    /// The channel that is `kept`, or a new one in its place if that has failed.
    pub fn reuse<'a>(self: &Arc<Self>, kept: &'a mut Option<Channel>) -> Result<&'a Channel> {
        let open = kept.take().filter(|channel| channel.failure().is_none());
        Ok(kept.insert(open.map_or_else(|| self.channel(), Ok)?))
    }
}

impl Channel {
    /// From now on a publish waits for the broker's confirmation.
    pub fn confirming(self) -> Self {
        self.tell(AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait: false })));
        self.with(|session, _| session.confirms.enabled = true);
        self
    }

    /// `bell` is rung for each delivery, and when the channel fails.
    pub fn ringing(self, bell: Arc<Notify>) -> Self {
        self.with(|session, _| session.bell = Some(bell));
        self
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    pub fn failure(&self) -> Option<Fault> {
        self.with(|session, _| session.failure.clone())
    }

    pub fn deliveries(&self) -> Result<Vec<Incoming>> {
        self.with(|session, _| session.failure.clone().map_or_else(|| Ok(take(&mut session.deliveries)), Err))
    }

    /// Sends a method that has no answer.
    pub(super) fn send(&self, method: AMQPClass) {
        self.with(|session, out| {
            if session.failure.is_none() && !session.closing {
                put(out, &AMQPFrame::Method(self.id, method));
            }
        });
    }

    /// Sends a request whose answer is of no interest.
    pub(super) fn tell(&self, method: AMQPClass) {
        drop(self.ask(method));
    }

    /// The request is sent now, whether or not the answer is awaited.
    pub(super) fn ask(&self, method: AMQPClass) -> impl Future<Output = Result<Reply>> + use<> {
        self.expect_reply(|_, out| put(out, &AMQPFrame::Method(self.id, method)))
    }

    /// Ends once the broker has dealt with all that was sent, and taken back what the channel held.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let closed = self.expect_reply(Session::close);
        async { drop(closed.await) }
    }

    /// The message is sent now. A routing key that no queue is bound to gives [`Stored::NoSubscription`].
    pub fn publish(
        &self,
        exchange: ShortString,
        routing_key: ShortString,
        content: Content,
    ) -> impl Future<Output = Result<Stored>> + use<> {
        let blocked = self.connection.shared.state.lock().blocked.clone();
        let sent = self.with(|session, out| {
            if let Some(reason) = blocked {
                return Err(Fault::passing(format!("RabbitMQ takes no messages for now: {reason}")));
            }
            session.failure.clone().map_or(Ok(()), Err)?;
            let (mandatory, key, body) = (session.confirms.enabled, routing_key.clone(), content.body.clone());
            let method = basic::Publish { exchange, routing_key, mandatory, immediate: false };
            put_publish(out, self.id, method, content, self.connection.terms.frame_max)?;
            Ok(mandatory.then(|| session.confirms.expect(key, body)))
        });
        async move {
            let Some(confirmation) = sent? else { return Ok(Stored::Confirmed) };
            confirmation.await.unwrap_or_else(|_| Err(abandoned()))
        }
    }

    /// Waits until a publish would be sent soon, or refused. One that gives up later stays among the unsent bytes.
    pub async fn room(&self) {
        let shared = &self.connection.shared;
        loop {
            let written = shared.written.notified();
            if matches!(&*shared.state.lock(), it if it.outbox.len() < MOST_UNSENT || it.loss.is_some() || it.blocked.is_some())
            {
                return;
            }
            written.await;
        }
    }

    fn expect_reply<F: FnOnce(&mut Session, &mut Vec<u8>)>(&self, request: F) -> Answer {
        let (caller, reply) = oneshot::channel();
        self.with(|session, out| match &session.failure {
            Some(fault) => drop(caller.send(Err(fault.clone()))),
            None => {
                if !session.closing {
                    request(session, out);
                }
                session.callers.push_back(caller);
            }
        });
        Box::pin(async {
            let late = || Fault::passing("RabbitMQ does not answer");
            timeout(ANSWER_TIMEOUT, reply).await.map_err(|_| late())?.unwrap_or_else(|_| Err(abandoned()))
        })
    }

    fn with<T>(&self, act: impl FnOnce(&mut Session, &mut Vec<u8>) -> T) -> T {
        let shared = &self.connection.shared;
        let state = &mut *shared.state.lock();
        let (session, queued) =
            (state.sessions.get_mut(&self.id).expect("a live channel's session"), state.outbox.len());
        let result = act(session, &mut state.outbox);
        if session.is_over() {
            state.sessions.remove(&self.id);
        }
        if state.outbox.len() > queued {
            shared.to_write.notify_one();
        }
        result
    }
}

type Answer = futures_util::future::BoxFuture<'static, Result<Reply>>;

fn abandoned() -> Fault {
    Fault::passing("the connection has ended")
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.with(|session, out| {
            session.close(out);
            session.dropped = true;
        });
    }
}
