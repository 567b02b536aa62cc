//! The names and shapes of a group's objects at the broker.

use amq_protocol::protocol::exchange;
use amq_protocol::types::{AMQPValue, ShortString};
use pillion_core::{BrokerError, Group, Options, Queue};

use crate::amqp::{Connection, short};
use crate::settings::{CONSISTENT_HASH, Declaring};
use crate::shape::{DEAD_LETTER_EXCHANGE, EXPIRES, MAX_BYTES, MAX_LENGTH, QUEUE_TYPE, SINGLE_ACTIVE, Shape};

/// How long a queue that should not last outlives its last use.
pub const EXPIRY_MILLIS: i64 = 300_000;
/// What leaves room for the names of the side queues.
const LONGEST_QUEUE_NAME: usize = 255 - ".pillion-v1-moving-dead".len();
/// RabbitMQ 4.2 drops the connection if a reply that is not ASCII, such as "no queue ...", passes 255 bytes.
const LONGEST_WIDE_NAME: usize = 150;

#[derive(Clone)]
pub struct Layout {
    pub declaring: Declaring,
    pub exchange: exchange::Declare,
    pub keys: Vec<ShortString>,
    pub queue: ShortString,
    pub shape: Shape,
    /// The queue is one process's own, and nothing of it should last.
    pub fleeting: bool,
}

impl Layout {
    pub fn new(declaring: Declaring, group: &Group) -> Result<Self, BrokerError> {
        let options: Options = group.metadata.iter().collect();
        let mut reader = options.reader();
        let quorum = reader.choice("queueType", &["classic", "quorum"]) == Some("quorum");
        let [priority, max_length, max_bytes] = ["maxPriority", "maxLen", "maxLenBytes"].map(|key| {
            reader.parse(key, "a whole number from 0", |text| text.parse::<i64>().ok().filter(|number| *number >= 0))
        });
        let single = reader.flag("singleActiveConsumer") == Some(true);
        if quorum && (declaring.auto_delete == Some(true) || !declaring.durable) {
            reader.refuse("queueType", "quorum needs a component with durable: true and deletedWhenUnused: false");
        }
        let default_key = if declaring.exchange_kind == CONSISTENT_HASH { "1" } else { "" };
        let keys = reader.text("routingKey").unwrap_or(default_key).split(',');
        if !default_key.is_empty() && !keys.clone().all(|weight| weight.parse::<u32>().is_ok_and(|weight| weight > 0)) {
            reader.refuse("routingKey", "must be the queue's weight, a whole number above 0, on x-consistent-hash");
        }
        reader.finish().map_err(|errors| {
            let problems = errors.iter().map(|error| format!("{} {}", error.option, error.problem));
            BrokerError::rejected(format!("in the subscription's metadata, {}", Vec::from_iter(problems).join("; ")))
        })?;

        let queue = queue_name(group);
        let longest = if queue.is_ascii() { LONGEST_QUEUE_NAME } else { LONGEST_WIDE_NAME };
        if queue.len() > longest {
            let cause = format!("the queue's name has more than {longest} bytes; set a shorter queueName");
            return Err(BrokerError::rejected(cause));
        }
        let fleeting = group.per_process && options.get("queueName").is_none() && declaring.auto_delete != Some(false);
        let auto_delete = declaring.auto_delete.unwrap_or(fleeting && !quorum);
        let limit = |own: Option<i64>, component| own.or(component).filter(|&most| most > 0);
        let mut shape = Shape { durable: declaring.durable, auto_delete, ..Shape::lasting() }
            .with_text(QUEUE_TYPE, if quorum { "quorum" } else { "classic" })
            .with_number("x-max-priority", priority.map(|levels| levels.min(255)))
            .with_number(MAX_LENGTH, limit(max_length, declaring.max_length))
            .with_number(MAX_BYTES, limit(max_bytes, declaring.max_bytes))
            .with_number(EXPIRES, (fleeting && quorum).then_some(EXPIRY_MILLIS));
        shape.arguments.extend(single.then(|| (SINGLE_ACTIVE.into(), AMQPValue::Boolean(true))));
        if declaring.dead_letters {
            shape = shape.with_text(DEAD_LETTER_EXCHANGE, &format!("dlx-{queue}"));
        }
        let keys = keys.map(|key| short("a routingKey", key)).collect::<Result<_, _>>()?;
        let exchange = topic_exchange(declaring, &group.topic)?;
        Ok(Self { declaring, exchange, keys, queue: name("a queue's name", &queue)?, shape, fleeting })
    }

    /// daprd deletes an unused queue unless it is told not to.
    pub fn for_daprd(declaring: Declaring, group: &Group) -> Result<Self, BrokerError> {
        Self::new(Declaring { auto_delete: declaring.auto_delete.or(Some(true)), ..declaring }, group)
    }

    pub fn name_of(&self, queue: Queue) -> ShortString {
        match queue {
            Queue::Live => self.queue.clone(),
            Queue::Dead => format!("dlq-{}", self.queue).into(),
        }
    }

    pub fn side_queue(&self, purpose: &str) -> ShortString {
        format!("{}.pillion-v1-{purpose}", self.queue).into()
    }

    /// As daprd declares it for `enableDeadLetter`, so that switching that on later changes as little as it can.
    pub fn dead_shape(&self, connection: &Connection) -> Shape {
        let mut shape = Shape::lasting().with_number(EXPIRES, self.fleeting.then_some(EXPIRY_MILLIS));
        if connection.server_version() < (4, 3) {
            shape = shape.with_text("x-queue-mode", "lazy");
        }
        if !self.declaring.dead_letters {
            return shape;
        }
        Shape { auto_delete: self.shape.auto_delete, ..shape }
            .with_number(MAX_LENGTH, self.declaring.max_length)
            .with_number(MAX_BYTES, self.declaring.max_bytes)
    }

    pub fn dead_exchange(&self) -> exchange::Declare {
        let (exchange, auto_delete) = (format!("dlx-{}", self.queue).into(), self.shape.auto_delete || self.fleeting);
        exchange::Declare { exchange, kind: "fanout".into(), durable: true, auto_delete, ..Default::default() }
    }
}

pub fn queue_name(group: &Group) -> String {
    let written = crate::content::find(&group.metadata, "queueName");
    written.map_or_else(|| format!("{}-{}", group.consumer_id, group.topic), str::to_owned)
}

/// Exactly as daprd declares it, since every app that uses the topic must agree. A bound queue keeps it alive.
pub fn topic_exchange(declaring: Declaring, topic: &str) -> Result<exchange::Declare, BrokerError> {
    Ok(exchange::Declare {
        exchange: name("a topic's name", topic)?,
        kind: declaring.exchange_kind.into(),
        passive: declaring.passive_exchange,
        durable: declaring.durable,
        auto_delete: declaring.auto_delete.unwrap_or(true),
        ..Default::default()
    })
}

/// The broker leaves line breaks out of a name when it declares, but not when it routes.
fn name(what: &str, text: &str) -> Result<ShortString, BrokerError> {
    if text.is_empty() || text.contains(['\r', '\n']) {
        return Err(BrokerError::rejected(format!("on RabbitMQ, {what} is one line and not empty")));
    }
    short(what, text)
}
