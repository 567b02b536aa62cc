//! What is fixed when a queue is declared, and finding that out for one that exists.

use std::collections::BTreeMap;
use std::sync::Arc;

use amq_protocol::protocol::queue;
use amq_protocol::types::{AMQPValue, ShortString};

use crate::amqp::{ACCESS_REFUSED, Channel, Connection, Fault, NOT_FOUND, PRECONDITION_FAILED, Result};
use crate::content::text;

pub const QUEUE_TYPE: &str = "x-queue-type";
pub const SINGLE_ACTIVE: &str = "x-single-active-consumer";
pub const MAX_LENGTH: &str = "x-max-length";
pub const MAX_BYTES: &str = "x-max-length-bytes";
pub const EXPIRES: &str = "x-expires";
pub const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";

/// Stands for a difference that the broker failed to name.
const UNTOLD: &str = "?";

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: BTreeMap<ShortString, AMQPValue>,
}

/// A queue as it is, as far as the broker would tell.
pub struct Found {
    pub shape: Shape,
    /// How it differs from what was wanted, in the operator's words.
    pub differences: Vec<String>,
}

impl Shape {
    pub fn lasting() -> Self {
        Self { durable: true, auto_delete: false, arguments: BTreeMap::new() }.with_text(QUEUE_TYPE, "classic")
    }

    pub fn with_text(mut self, name: &str, value: &str) -> Self {
        self.arguments.insert(name.into(), AMQPValue::LongString(value.into()));
        self
    }

    pub fn with_number(mut self, name: &str, value: Option<i64>) -> Self {
        self.arguments.extend(value.map(|value| (name.into(), AMQPValue::LongLongInt(value))));
        self
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.value(name)?.parse().ok()
    }

    pub fn is_quorum(&self) -> bool {
        self.value(QUEUE_TYPE).is_some_and(|kind| kind == "quorum")
    }

    pub fn has_single_consumer(&self) -> bool {
        self.value(SINGLE_ACTIVE).is_some_and(|flag| flag == "true")
    }

    pub fn declaration(&self, name: &ShortString) -> queue::Declare {
        let Self { durable, auto_delete, arguments } = self.clone();
        queue::Declare { queue: name.clone(), durable, auto_delete, arguments: arguments.into(), ..Default::default() }
    }

    pub async fn declare(&self, connection: &Arc<Connection>, name: &ShortString) -> Result<queue::DeclareOk> {
        if name.as_str().is_ascii() {
            return connection.channel()?.declare_queue(self.declaration(name)).await;
        }
        // RabbitMQ 4.2 cuts a refusal to 255 characters, not bytes, and drops the connection if it is still too long.
        match connection.another().await?.channel()?.declare_queue(self.declaration(name)).await {
            Err(fault) if fault.text.ends_with("INTERNAL_ERROR") && count(connection, name).await?.is_some() => {
                Err(Fault { code: PRECONDITION_FAILED, text: format!("inequivalent arg '{UNTOLD}'") })
            }
            declared => declared,
        }
    }

    /// Creates the queue unless one of any shape exists.
    pub async fn ensure(&self, connection: &Arc<Connection>, name: &ShortString) -> Result<()> {
        match self.declare(connection, name).await {
            Err(fault) if mismatch(&fault).is_some() => Ok(()),
            Err(fault) if fault.code == ACCESS_REFUSED => count(connection, name).await?.map(drop).ok_or(fault),
            declared => declared.map(drop),
        }
    }

    /// Creates the queue, or learns how the existing one differs. AMQP has no way to ask, but each refusal
    /// names one difference, so declaring again with that one amended brings out the next.
    pub async fn declare_or_adopt(&self, connection: &Arc<Connection>, name: &ShortString) -> Result<Found> {
        let mut found = Found { shape: self.clone(), differences: Vec::new() };
        let mut amended: Vec<String> = Vec::new();
        loop {
            let Err(fault) = found.shape.declare(connection, name).await else { return Ok(found) };
            let Some((key, current)) = mismatch(&fault) else { return Err(fault) };
            if key == UNTOLD {
                found.differences.push("declaration is different".into());
                found.shape.auto_delete |= amended.is_empty();
                return Ok(found);
            }
            if amended.iter().any(|earlier| earlier == key) {
                return Ok(found);
            }
            amended.push(key.to_owned());
            let wanted = self.value(key);
            // The refusal is cut off at 255 bytes, but a flag has only one other value.
            let flipped = wanted.as_deref().and_then(|flag| flag.parse().ok()).map(|flag: bool| (!flag).to_string());
            let current = current.or(flipped.as_deref());
            let [is, should] = [current.unwrap_or("different"), wanted.as_deref().unwrap_or("none")];
            found.differences.push(format!("{} is {is}, not {should}", option_behind(key)));
            found.shape.set(key, current.filter(|value| *value != "none"));
        }
    }

    fn value(&self, key: &str) -> Option<String> {
        match key {
            "durable" => Some(self.durable.to_string()),
            "auto_delete" => Some(self.auto_delete.to_string()),
            _ => self.arguments.get(key).map(text),
        }
    }

    fn set(&mut self, key: &str, value: Option<&str>) {
        match (key, value) {
            ("durable", _) => self.durable = value == Some("true"),
            ("auto_delete", _) => self.auto_delete = value == Some("true"),
            (_, None) => drop(self.arguments.remove(key)),
            (_, Some(value)) => {
                let typed =
                    value.parse().map(AMQPValue::Boolean).or_else(|_| value.parse().map(AMQPValue::LongLongInt));
                self.arguments.insert(key.into(), typed.unwrap_or_else(|_| AMQPValue::LongString(value.into())));
            }
        }
    }
}

/// The queue's waiting messages and its consumers, or `None` if it does not exist.
pub async fn count(connection: &Arc<Connection>, name: &ShortString) -> Result<Option<queue::DeclareOk>> {
    count_on(&connection.channel()?, name).await
}

/// Any answer but the counts closes the channel.
pub async fn count_on(channel: &Channel, name: &ShortString) -> Result<Option<queue::DeclareOk>> {
    let look = queue::Declare { queue: name.clone(), passive: true, ..Default::default() };
    match channel.declare_queue(look).await {
        // The same code is given for a queue whose node is down.
        Err(fault) if fault.code == NOT_FOUND && fault.text.contains("no queue") => Ok(None),
        counted => counted.map(Some),
    }
}

/// The flag or argument that a refused declaration names, and its present value if that is legible.
pub fn mismatch(fault: &Fault) -> Option<(&str, Option<&str>)> {
    let (_, rest) = fault.text.split_once("inequivalent arg '").filter(|_| fault.code == PRECONDITION_FAILED)?;
    let (key, rest) = rest.split_once('\'')?;
    let current = rest.rsplit_once(" but current is ").and_then(|(_, current)| match current {
        "none" => Some(current),
        _ if let Some(typed) = current.strip_prefix("the value '") => Some(typed.rsplit_once("' of type")?.0),
        _ => current.strip_prefix('\'')?.strip_suffix('\''),
    });
    Some((key, current))
}

pub fn option_behind(key: &str) -> String {
    let option = match key {
        "auto_delete" => "deletedWhenUnused",
        "type" => "exchangeKind",
        "x-max-priority" => "maxPriority",
        DEAD_LETTER_EXCHANGE => "enableDeadLetter",
        MAX_LENGTH => "maxLen",
        MAX_BYTES => "maxLenBytes",
        QUEUE_TYPE => "queueType",
        SINGLE_ACTIVE => "singleActiveConsumer",
        _ => return key.to_owned(),
    };
    format!("{key} ({option})")
}
