//! Reading a group without taking anything: peeking and counting.

use std::time::Duration;

use pillion_azure::amqp::{self, Client, Fault, Value, field_of, number_of};
use pillion_core::{BrokerError, CountPace, ErrorKind, Peeked, Queue};

use crate::admin::Admin;
use crate::entity::Entity;
use crate::layout::Layout;
use crate::message::{SEQUENCE_NUMBER, from_broker};
use crate::publisher::missing;

const PAGE: usize = 100;
/// Without the admin API a count means reading the messages, so it stops here.
pub const MOST_COUNTED: usize = 1000;
/// Each message that is read costs one of the Standard tier's 1,000 credits a second. This keeps counts to 2% of them.
const REST_PER_MESSAGE: Duration = Duration::from_millis(50);
/// More sessions than this bound nothing.
const MOST_SESSIONS: usize = 100;
/// As the time of the last update, this asks for the sessions that have messages. It is .NET's latest time.
const WITH_MESSAGES: i64 = 253_402_300_800_000;

pub struct Inspector<'a> {
    pub client: &'a Client,
    pub layout: Layout,
}

impl Inspector<'_> {
    /// Locked messages count too, and scheduled ones do not.
    pub async fn count(&self, admin: Option<&Admin>, queue: Queue, pace: &CountPace) -> Result<u64, BrokerError> {
        if let Some(admin) = admin {
            match self.ask_for_count(admin, queue).await {
                Ok(Some(count)) => return Ok(count),
                Err(error) if error.kind != ErrorKind::Denied => return Err(error),
                _ => {}
            }
        }
        let mut count = 0;
        self.scan(queue, None, MOST_COUNTED, |_, _| count += 1).await?;
        pace.rest(REST_PER_MESSAGE * count as u32);
        Ok(count)
    }

    /// Fails unless the queue or subscription exists. It needs only the Listen right.
    pub async fn find(&self) -> Result<(), BrokerError> {
        match read_page(&Entity::new(self.client, self.layout.path.clone(), None), 0, 1).await {
            Err(fault) if fault.is(Fault::NOT_FOUND) => Err(missing(self.layout.kind(), &self.layout.path)),
            page => Ok(page.map(drop)?),
        }
    }

    /// The sessions that have messages. `None` if that is no bound: they are many, Azure does not say, or there are
    /// replayed messages, which any replica may take.
    pub async fn sessions(&self) -> Result<Option<u64>, BrokerError> {
        let fields = [
            ("last-updated-time", Value::Timestamp(WITH_MESSAGES.into())),
            ("skip", Value::Int(0)),
            ("top", Value::Int(MOST_SESSIONS as i32)),
        ];
        let entity = Entity::new(self.client, self.layout.path.clone(), None);
        let sessions = match entity.ask("get-message-sessions", None, fields).await {
            Err(fault) if !fault.error.is_transient() => 0,
            answer => items(answer?.field("sessions-ids")).len(),
        };
        let mut has_replays = false;
        self.scan(Queue::Live, Some("r-1"), 1, |_, _| has_replays = true).await?;
        Ok(((1..MOST_SESSIONS).contains(&sessions) && !has_replays).then_some(sessions as u64))
    }

    /// `None` if Azure leaves the counts out.
    async fn ask_for_count(&self, admin: &Admin, queue: Queue) -> Result<Option<u64>, BrokerError> {
        let mut total = Some(0);
        for (kind, path) in Vec::from_iter(self.layout.entities()) {
            if let Some(found) = admin.describe(kind, path).await? {
                let count = if queue == Queue::Dead { found.dead } else { found.active };
                total = total.zip(count).map(|(total, count)| total + count);
            }
        }
        Ok(total)
    }

    pub async fn peek(&self, queue: Queue, after: Option<&str>, limit: usize) -> Result<Vec<Peeked>, BrokerError> {
        let mut page = Vec::new();
        self.scan(queue, after, limit, |id, message| page.push(Peeked { id, message: from_broker(message, None) }))
            .await?;
        Ok(page)
    }

    /// An id is a sequence number, with an `r` before it in the replay queue.
    async fn scan(
        &self,
        queue: Queue,
        after: Option<&str>,
        mut limit: usize,
        mut visit: impl FnMut(String, amqp::Message),
    ) -> Result<(), BrokerError> {
        let after = after.unwrap_or("-1");
        let (first, number) = after.strip_prefix('r').map_or((0, after), |number| (1, number));
        let mut last: i64 =
            number.parse().map_err(|_| BrokerError::rejected(format!("{after:?} is no message's id")))?;
        for (index, address) in self.layout.addresses(queue).into_iter().enumerate().skip(first) {
            let entity = Entity::new(self.client, address, None);
            while limit > 0 {
                let page = match read_page(&entity, last.saturating_add(1), limit.min(PAGE)).await {
                    Err(fault) if fault.is(Fault::NOT_FOUND) || index > 0 && fault.error.kind == ErrorKind::Denied => {
                        break;
                    }
                    page => page?,
                };
                let before = last;
                for message in page.into_iter().take(limit) {
                    let number = |name| message.annotation(name).and_then(number_of).unwrap_or(0);
                    last = last.max(number(SEQUENCE_NUMBER));
                    // 1 is deferred and 2 is scheduled.
                    if queue == Queue::Dead || number("x-opt-message-state") == 0 {
                        visit(format!("{}{}", if index > 0 { "r" } else { "" }, number(SEQUENCE_NUMBER)), message);
                        limit -= 1;
                    }
                }
                if last == before {
                    break;
                }
            }
            last = -1;
        }
        Ok(())
    }
}

pub async fn read_page(entity: &Entity, from: i64, count: usize) -> Result<Vec<amqp::Message>, Fault> {
    let fields = [("from-sequence-number", Value::Long(from)), ("message-count", Value::Int(count as i32))];
    let entries = items(entity.ask("peek-message", None, fields).await?.field("messages"));
    let decode = |entry| match field_of(entry, "message") {
        Some(Value::Binary(bytes)) => amqp::Message::decode(bytes.into_vec().into()),
        _ => Err(BrokerError::unavailable("the broker's answer to a peek has an entry without a message").into()),
    };
    entries.into_iter().map(decode).collect()
}

fn items(list: Option<Value>) -> Vec<Value> {
    match list {
        Some(Value::List(items)) => items,
        Some(Value::Array(items)) => items.into_inner(),
        _ => Vec::new(),
    }
}
