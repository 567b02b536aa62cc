//! Links: attaching, sending, receiving and settling.

use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp_types::definitions::{Fields, ReceiverSettleMode, Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::{self, Accepted, DeliveryState, Target};
use fe2o3_amqp_types::performatives::Attach;
use fe2o3_amqp_types::primitives::Value;
use pillion_core::{duration, random_id};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::connection::Connection;
use super::session::{RECEIVER, SENDER, Session};
use super::tokens::Permit;
use super::{Arrival, Fault, Payload};

/// What a receiver asks for.
#[derive(Clone, Default)]
pub struct Source {
    pub address: String,
    pub filter: Fields,
    pub properties: Fields,
    /// Messages are locked until they are settled. Otherwise they arrive settled.
    pub locks: bool,
    /// How long the broker may take to answer the attach, beyond the usual.
    pub wait: Duration,
}

/// A session with its links. Dropping it ends them.
pub struct Links {
    connection: Arc<Connection>,
    channel: u16,
    patience: Duration,
    /// Keeps the token fresh.
    _permit: Option<Arc<Permit>>,
}

impl Links {
    pub async fn attach(
        connection: Arc<Connection>,
        permit: Option<Arc<Permit>>,
        wanted: &[Attach],
        patience: Duration,
        wait: Duration,
    ) -> Result<Self, Fault> {
        let links = Self { channel: connection.begin(wanted)?, connection, patience, _permit: permit };
        let attached = links.until(|session| (session.attached.len() == wanted.len()).then_some(()));
        links.within(patience + wait, attached).await?;
        Ok(links)
    }

    pub fn is_open(&self) -> bool {
        self.with(|session, _| session.fault.is_none())
    }

    /// The largest message that the broker takes on the sending link.
    pub fn size_limit(&self) -> usize {
        let limit =
            self.with(|session, _| session.attached.iter().find(|link| link.role == Role::Receiver)?.max_message_size);
        limit.filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize)
    }

    /// Queues the payload when first polled, and returns once the broker has accepted it.
    pub async fn send(&self, payload: Payload) -> Result<(), Fault> {
        let (size, limit) = (payload.bytes.len(), self.size_limit());
        if size > limit {
            let cause = format!("a message of {size} bytes with its properties is over the broker's limit of {limit}");
            return Err(Fault::new(Fault::TOO_LARGE, &cause));
        }
        self.ask(|session, answer, _| session.send(payload, answer)).await
    }

    pub fn top_up(&self, wanted: usize) {
        self.with(|session, out| {
            let credit = wanted.saturating_sub(session.incoming.unread.len()).try_into().unwrap_or(u32::MAX);
            if credit > session.incoming.credit && session.fault.is_none() {
                session.grant(credit, false, out);
            }
        });
    }

    pub async fn arrivals(&self) -> Result<Vec<Arrival>, Fault> {
        self.until(|session| Some(std::mem::take(&mut session.incoming.unread)).filter(|unread| !unread.is_empty()))
            .await
    }

    /// Accepts without waiting for the broker.
    pub fn acknowledge(&self, arrival: &Arrival) {
        self.with(|session, out| {
            if !arrival.settled && session.fault.is_none() {
                session.settle(arrival.id, Accepted {}.into(), None, out);
            }
        });
    }

    pub fn end(&self, fault: Fault) {
        self.with(|session, out| session.end(fault, out));
    }

    /// Bounds a wait for the broker. If it has said nothing at all meanwhile, the connection is given up.
    pub async fn patiently<T>(&self, wait: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.within(self.patience, wait).await
    }

    async fn within<T>(&self, limit: Duration, wait: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let start = Instant::now();
        timeout(limit, wait).await.unwrap_or_else(|_| {
            let fault = Fault::unavailable(format!("the broker did not answer within {}", duration::format(limit)));
            if !self.connection.heard_since(start) {
                self.connection.close(fault.clone());
            }
            Err(fault)
        })
    }

    async fn ask(
        &self,
        ask: impl FnOnce(&mut Session, oneshot::Sender<Result<(), Fault>>, &mut Vec<u8>),
    ) -> Result<(), Fault> {
        let (answer, answered) = oneshot::channel();
        self.with(|session, out| {
            session.fault.clone().map_or(Ok(()), Err)?;
            ask(session, answer, out);
            Ok::<_, Fault>(())
        })?;
        self.patiently(async { answered.await.unwrap_or_else(|_| Err(Fault::unavailable("it was asked again"))) }).await
    }

    async fn until<T>(&self, mut reached: impl FnMut(&mut Session) -> Option<T>) -> Result<T, Fault> {
        let changed = self.with(|session, _| session.changed.clone());
        loop {
            let change = changed.notified();
            match self.with(|session, _| reached(session).map(Ok).or_else(|| session.fault.clone().map(Err))) {
                Some(result) => return result,
                None => change.await,
            }
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut Session, &mut Vec<u8>) -> T) -> T {
        self.connection.with(self.channel, act)
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.connection.release(self.channel);
    }
}

/// A link that the broker sends messages on, one for each unit of credit. It does not outlive its connection.
pub struct Receiver {
    pub(super) links: Links,
    /// For a management request's `associated-link-name`.
    pub name: String,
}

impl Receiver {
    pub fn is_open(&self) -> bool {
        self.links.is_open()
    }

    /// Grants credit until that and the unread messages come to `wanted`. Only [`Self::drain`] takes credit back.
    pub fn top_up(&self, wanted: usize) {
        self.links.top_up(wanted);
    }

    /// Waits for messages, and takes all that have come. Cancelling it loses none.
    pub async fn arrivals(&self) -> Result<Vec<Arrival>, Fault> {
        self.links.arrivals().await
    }

    /// Takes back all credit, and returns the unread messages. No more come until the next [`Self::top_up`]: if the
    /// broker does not confirm that, the link is closed.
    pub async fn drain(&self) -> Vec<Arrival> {
        self.links.with(|session, out| {
            if session.incoming.credit > 0 {
                session.grant(session.incoming.credit, true, out);
            }
        });
        let drained = self.links.until(|session| (session.incoming.credit == 0).then_some(()));
        if let Err(fault) = self.links.patiently(drained).await {
            self.links.end(fault);
        }
        self.links.with(|session, _| std::mem::take(&mut session.incoming.unread))
    }

    /// Returns once the broker has applied the outcome to the [`Arrival`] with this id.
    pub async fn settle(&self, id: u32, outcome: DeliveryState) -> Result<(), Fault> {
        self.links.ask(|session, answer, out| session.settle(id, outcome, Some(answer), out)).await
    }

    /// Waits for the link to end, and says why it did.
    pub async fn closed(&self) -> Fault {
        let Err(fault) = self.links.until(|_| None::<std::convert::Infallible>).await;
        fault
    }

    pub fn close(&self) {
        self.links.end(Fault::unavailable("the link was closed"));
    }

    /// A filter, as the broker applies it.
    pub fn filter(&self, name: &str) -> Option<Value> {
        self.links.with(|session, _| session.attached.first()?.source.as_ref()?.filter.as_ref()?.get(name).cloned())
    }

    /// A property of the broker's side of the link.
    pub fn property(&self, name: &str) -> Option<Value> {
        self.links.with(|session, _| session.attached.first()?.properties.as_ref()?.get(name).cloned())
    }
}

pub fn sending(address: &str) -> Attach {
    let name = random_id().to_string();
    Attach { handle: SENDER, role: Role::Sender, initial_delivery_count: Some(0), ..link(&name, &name, address) }
}

/// The link's name is also its own address, where replies go.
pub fn receiving(source: &Source) -> Attach {
    let name = random_id().to_string();
    let written = |fields: &Fields| (!fields.is_empty()).then(|| fields.clone());
    let mut attach = Attach { properties: written(&source.properties), ..link(&name, &source.address, &name) };
    attach.source.iter_mut().for_each(|terminus| terminus.filter = written(&source.filter));
    if source.locks {
        attach.rcv_settle_mode = ReceiverSettleMode::Second;
    } else {
        attach.snd_settle_mode = SenderSettleMode::Settled;
    }
    attach
}

fn link(name: &str, source: &str, target: &str) -> Attach {
    Attach {
        name: name.to_owned(),
        handle: RECEIVER,
        role: Role::Receiver,
        snd_settle_mode: SenderSettleMode::Unsettled,
        rcv_settle_mode: ReceiverSettleMode::First,
        source: Some(Box::new(messaging::Source::builder().address(source).build())),
        target: Some(Box::new(Target::builder().address(target).build().into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: None,
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}
