//! One event hub, over AMQP.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use pillion_azure::amqp::types::primitives::Symbol;
use pillion_azure::amqp::{Client, Fault, Message, Receiver, Source, Value, number_of, text_of};
use pillion_core::BrokerError;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

pub const STOLEN: &str = "amqp:link:stolen";
pub const DEFAULT_GROUP: &str = "$Default";
const SELECTOR: &str = "apache.org:selector-filter:string";
const SELECTOR_CODE: u64 = 0x0000_468c_0000_0004;
/// Azure allows 50 questions a second.
const QUESTIONS_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Hub {
    pub client: Client,
    pub name: String,
}

/// What a partition holds.
pub struct Extent {
    /// The sequence numbers that are retained. It ends at the next to be given out.
    pub events: Range<u64>,
    last_offset: String,
}

impl Extent {
    /// The offset after which reading continues at `position`, where that can be told without reading.
    pub fn offset_before(&self, position: u64) -> Option<&str> {
        if position == self.events.end {
            Some(&self.last_offset)
        } else {
            (position <= self.events.start).then_some("-1")
        }
    }
}

impl Hub {
    pub fn new(client: &Client, name: &str) -> Result<Self, BrokerError> {
        check_name("an event hub", name, 256)?;
        match &client.namespace().entity_path {
            Some(only) if !only.eq_ignore_ascii_case(name) => Err(BrokerError::rejected(format!(
                "the connection string is for the event hub {only:?} alone, so it cannot reach {name:?}; \
                 use one for the namespace, without EntityPath"
            ))),
            _ => Ok(Self { client: client.clone(), name: name.to_owned() }),
        }
    }

    pub async fn partitions(&self) -> Result<Vec<u32>, BrokerError> {
        let ids = match self.read("com.microsoft:eventhub", None).await?.field("partition_ids") {
            Some(Value::Array(ids)) => ids.0,
            Some(Value::List(ids)) => ids,
            _ => Vec::new(),
        };
        let ids: Option<Vec<u32>> = ids.iter().map(|id| text_of(id)?.parse().ok()).collect();
        ids.filter(|ids| !ids.is_empty()).ok_or_else(|| self.unreadable())
    }

    pub async fn extent(&self, partition: u32) -> Result<Extent, BrokerError> {
        let reply = self.read("com.microsoft:partition", Some(partition)).await?;
        let read = || {
            let number = |name| number_of(&reply.field(name)?);
            let end = u64::try_from(number("last_enqueued_sequence_number")? + 1).ok()?;
            let is_empty = reply.field("is_partition_empty") == Some(Value::Bool(true));
            let start = if is_empty { end } else { u64::try_from(number("begin_sequence_number")?).unwrap_or(0) };
            Some(Extent { events: start..end, last_offset: text_of(&reply.field("last_enqueued_offset")?)? })
        };
        read().ok_or_else(|| self.unreadable())
    }

    pub async fn extents(&self) -> Result<Vec<(u32, Extent)>, BrokerError> {
        let ask = |id| async move { Ok((id, self.extent(id).await?)) };
        stream::iter(self.partitions().await?).map(ask).buffered(QUESTIONS_AT_ONCE).try_collect().await
    }

    /// A link from the sequence number `position` on. An owner's evicts every other of the group. Any other is
    /// refused while the partition has an owner.
    pub async fn receiver(&self, group: &str, partition: u32, position: u64, owner: bool) -> Result<Receiver, Fault> {
        let selector = match position.checked_sub(1) {
            Some(last) => format!("amqp.annotation.x-opt-sequence-number > '{last}'"),
            None => "amqp.annotation.x-opt-offset > '-1'".to_owned(),
        };
        let selector = Described { descriptor: Descriptor::Code(SELECTOR_CODE), value: Value::String(selector) };
        // daprd's epoch. A higher one would lock it out of a partition that it has taken.
        let epoch = owner.then(|| (Symbol::from("com.microsoft:epoch"), Value::Long(0)));
        let source = Source {
            address: format!("{}/ConsumerGroups/{group}/Partitions/{partition}", self.name),
            filter: [(Symbol::from(SELECTOR), Value::Described(Box::new(selector)))].into_iter().collect(),
            properties: epoch.into_iter().collect(),
            ..Source::default()
        };
        self.client.receiver(source).await
    }

    /// Fails unless the consumer group exists and may be read. It disturbs no reader.
    pub async fn check_group(&self, group: &str) -> Result<(), BrokerError> {
        match self.receiver(group, self.partitions().await?[0], 0, false).await {
            Err(fault) if fault.is(Fault::NOT_FOUND) => Err(self.missing(&format!("the consumer group {group:?} of "))),
            Err(fault) if !is_occupied(&fault) => Err(fault.into()),
            _ => Ok(()),
        }
    }

    pub fn explain(&self, fault: Fault) -> BrokerError {
        if fault.is(Fault::NOT_FOUND) { self.missing("") } else { fault.into() }
    }

    fn missing(&self, part: &str) -> BrokerError {
        BrokerError::rejected(format!(
            "{part}the event hub {:?} does not exist; create it, or set enableEntityManagement with Entra ID",
            self.name
        ))
    }

    fn unreadable(&self) -> BrokerError {
        BrokerError::unavailable(format!("the broker's description of the event hub {:?} is incomplete", self.name))
    }

    async fn read(&self, kind: &str, partition: Option<u32>) -> Result<Message, BrokerError> {
        let token = self.client.namespace().token(&self.name).await?.value;
        let properties = [
            ("operation", "READ".into()),
            ("type", kind.into()),
            ("name", self.name.clone()),
            ("security_token", token),
        ];
        let properties = properties.into_iter().chain(partition.map(|id| ("partition", id.to_string())));
        let request = Message::request(properties.map(|(name, text)| (name, Value::String(text))), Value::Null);
        self.client.request("$management", &self.name, request).await.map_err(|fault| self.explain(fault))
    }
}

/// The partition has an owner in that group, or as many other readers as it may have.
pub fn is_occupied(fault: &Fault) -> bool {
    fault.is(STOLEN) || fault.is("amqp:resource-limit-exceeded")
}

/// Azure's rule, which also keeps a name from changing an address or a blob's path.
pub fn check_name(kind: &str, name: &str, longest: usize) -> Result<(), BrokerError> {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_legal = name.chars().all(|c| is_plain(c) || "._-".contains(c));
    if is_legal && name.starts_with(is_plain) && name.ends_with(is_plain) && name.len() <= longest {
        return Ok(());
    }
    Err(BrokerError::rejected(format!(
        "{name:?} cannot name {kind}: use up to {longest} ASCII letters, digits, dots, hyphens and underscores, \
         with a letter or digit at each end"
    )))
}
