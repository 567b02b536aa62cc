//! A locked message: taking it from a link, renewing it and settling it.

use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use pillion_azure::amqp::types::definitions::{Error, ErrorCondition};
use pillion_azure::amqp::types::messaging::{Accepted, Rejected, Released};
use pillion_azure::amqp::{self, Arrival, DeliveryState, Fault, Receiver, Value, number_of};
use pillion_core::{Message, Metadata, Receipt};
use tokio::time::Instant;
use uuid::Uuid;

use crate::entity::Entity;
use crate::message::{ENQUEUED_TIME, LOCKED_UNTIL, SEQUENCE_NUMBER, cause_of_death, from_broker, time_of};
use crate::sessions::Lane;

pub struct Lock {
    pub receipt: Receipt,
    pub entity: Arc<Entity>,
    /// In a session. Dropping the lock unsettled gives the session up, and the message with it.
    pub lane: Option<Arc<Lane>>,
    link: Arc<Receiver>,
    delivery: u32,
    token: Uuid,
}

pub struct Taken {
    pub lock: Arc<Lock>,
    pub message: Message,
    pub arrived: Instant,
    /// By our clock, which may be wrong. It is so if the message has waited out a freeze.
    pub looks_lapsed: bool,
}

pub enum Ending {
    Complete,
    /// Unlocks it, and counts no delivery unless its link is gone.
    Release,
    DeadLetter(Metadata),
}

/// A link, and where its messages come from.
pub struct Origin {
    pub entity: Arc<Entity>,
    /// Its place among the consumer's entities.
    pub index: usize,
    pub link: Arc<Receiver>,
}

impl Origin {
    pub fn take(&self, arrivals: Vec<Arrival>, lane: Option<&Arc<Lane>>) -> Vec<Taken> {
        arrivals.into_iter().filter_map(|arrival| self.take_one(arrival, lane)).collect()
    }

    fn take_one(&self, arrival: Arrival, lane: Option<&Arc<Lane>>) -> Option<Taken> {
        // The tag is the token, in .NET's byte order.
        let token = Uuid::from_slice_le(&arrival.tag).unwrap_or_default();
        let decoded = amqp::Message::decode(arrival.payload);
        let receipt =
            decoded.as_ref().ok().and_then(|message| self.receipt(message)).unwrap_or(Receipt(token.as_u128()));
        lane.inspect(|lane| lane.join(receipt));
        let (entity, link, lane) = (self.entity.clone(), self.link.clone(), lane.cloned());
        let lock = Arc::new(Lock { receipt, entity, lane, link, delivery: arrival.id, token });
        match decoded {
            Ok(message) => {
                let until = time_of(&message, LOCKED_UNTIL).filter(|_| lock.lane.is_none());
                until.into_iter().for_each(|until| self.entity.note_lock(until));
                let looks_lapsed = until.is_some_and(|until| until <= SystemTime::now());
                let message = from_broker(message, Some(BASE64_STANDARD.encode(token)));
                Some(Taken { lock, message, arrived: Instant::now(), looks_lapsed })
            }
            Err(Fault { error, .. }) => {
                tracing::error!("a message of {:?} goes to its dead-letter queue unread: {error}", self.entity.address);
                lock.settle_later(Ending::DeadLetter(cause_of_death("undecodable", &error.cause)));
                None
            }
        }
    }

    /// The time tells a message from one with the same number in an entity that was deleted and made again.
    fn receipt(&self, message: &amqp::Message) -> Option<Receipt> {
        let number = |name| message.annotation(name).and_then(number_of).map(|number| u128::from(number as u64));
        Some(Receipt(number(ENQUEUED_TIME)? << 65 | (self.index as u128) << 64 | number(SEQUENCE_NUMBER)?))
    }
}

impl Lock {
    /// False if its session is no longer ours, or if it would pass an earlier message of that session.
    pub fn may_start(&self, call: Receipt) -> bool {
        self.lane.as_ref().is_none_or(|lane| self.link.is_open() && lane.start(self.receipt, call))
    }

    /// False if the lock was lost first. Without a session a lock outlives its link, and is then settled by token.
    pub async fn settle(&self, ending: &Ending) -> Result<bool, Fault> {
        let result = match (&self.lane, ending) {
            (Some(_), Ending::Release) => return Ok(true),
            _ => self.link.settle(self.delivery, ending.outcome()).await,
        };
        match (result, &self.lane) {
            (Ok(()), lane) => {
                lane.iter().for_each(|lane| lane.end(self.receipt));
                Ok(true)
            }
            (Err(fault), Some(_)) if is_loss(&fault) || !self.link.is_open() => Ok(false),
            (Err(fault), lane) if lane.is_some() || fault.is(Fault::BUSY) => Err(fault),
            (Err(_), _) => Box::pin(self.settle_by_token(ending)).await,
        }
    }

    /// If this fails, the lock lapses and the message comes again.
    pub fn settle_later(self: Arc<Self>, ending: Ending) {
        tokio::spawn(async move { self.settle(&ending).await });
    }

    async fn settle_by_token(&self, ending: &Ending) -> Result<bool, Fault> {
        let mut fields = vec![("lock-tokens", tokens([self]))];
        let status = match ending {
            Ending::Complete => "completed",
            Ending::Release => "abandoned",
            Ending::DeadLetter(properties) => {
                let changes = properties.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into()));
                fields.push(("properties-to-modify", Value::Map(changes.collect())));
                "suspended"
            }
        };
        fields.push(("disposition-status", status.into()));
        still_held(self.entity.ask("update-disposition", Some(&self.link), fields).await)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.lane.iter().for_each(|lane| lane.leave(self.receipt));
    }
}

impl Ending {
    fn outcome(&self) -> DeliveryState {
        match self {
            Self::Complete => Accepted {}.into(),
            Self::Release => Released {}.into(),
            Self::DeadLetter(properties) => {
                let info = properties.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into()));
                let condition = ErrorCondition::Custom("com.microsoft:dead-letter".into());
                Rejected { error: Some(Error { condition, description: None, info: Some(Box::new(info.collect())) }) }
                    .into()
            }
        }
    }
}

/// Leaves out those that look lapsed, unless Azure renews them.
pub async fn still_locked(taken: Vec<Taken>) -> Vec<Taken> {
    if !taken.iter().any(|it| it.looks_lapsed) {
        return taken;
    }
    let check = |it: Taken| async move {
        (!it.looks_lapsed || renew_together(std::slice::from_ref(&it.lock)).await.is_ok()).then_some(it)
    };
    join_all(taken.into_iter().map(check)).await.into_iter().flatten().collect()
}

/// Renews locks of one entity, and says of each whether it is still held. A session is renewed by its own task.
pub async fn renew(locks: &[Arc<Lock>]) -> Vec<Result<bool, Fault>> {
    if locks.iter().any(|lock| lock.lane.is_some()) {
        return locks.iter().map(|lock| Ok(lock.link.is_open())).collect();
    }
    match renew_together(locks).await {
        // One lost lock fails the whole request, as may locks of different partitions.
        Err(fault) if locks.len() > 1 && !fault.error.is_transient() => {
            join_all(locks.chunks(1).map(renew_together)).await.into_iter().map(still_held).collect()
        }
        result => vec![still_held(result); locks.len()],
    }
}

async fn renew_together(locks: &[Arc<Lock>]) -> Result<(), Fault> {
    let Some(newest) = locks.iter().rfind(|lock| lock.link.is_open()).or(locks.last()) else { return Ok(()) };
    let fields = [("lock-tokens", tokens(locks.iter().map(|lock| &**lock)))];
    newest.entity.ask("renew-lock", Some(&newest.link), fields).await.map(drop)
}

fn tokens<'a>(locks: impl IntoIterator<Item = &'a Lock>) -> Value {
    Value::Array(Vec::from_iter(locks.into_iter().map(|lock| Value::Uuid(lock.token.into_bytes().into()))).into())
}

fn still_held<T>(result: Result<T, Fault>) -> Result<bool, Fault> {
    result.map(|_| true).or_else(|fault| if is_loss(&fault) { Ok(false) } else { Err(fault) })
}

pub fn is_loss(fault: &Fault) -> bool {
    [Fault::LOCK_LOST, Fault::SESSION_LOCK_LOST, Fault::NOT_FOUND].iter().any(|condition| fault.is(condition))
}
