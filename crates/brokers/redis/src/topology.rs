//! A single server, a primary that sentinels name, or a cluster: and asking who serves which keys.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use pillion_core::BrokerError;
use redis::{FromRedisValue, Value};

use crate::errors;
use crate::keys::{SLOTS, Slot};
use crate::link::Link;
use crate::server::{Access, Address, Server};

/// Which primary serves which slots. The first match counts.
pub type SlotMap = Vec<(RangeInclusive<Slot>, Address)>;

pub struct Topology {
    pub kind: Kind,
    /// As written; never empty.
    pub seeds: Vec<Address>,
    pub access: Arc<Access>,
}

pub enum Kind {
    Single,
    Sentinel { primary: String, access: Arc<Access> },
    Cluster,
}

fn all_on(address: Address) -> SlotMap {
    vec![(0..=SLOTS - 1, address)]
}

impl Topology {
    pub fn is_cluster(&self) -> bool {
        matches!(self.kind, Kind::Cluster)
    }

    /// A replaced primary goes on confirming writes until a sentinel demotes it. A cluster's nodes redirect instead.
    pub fn survey_every(&self) -> Duration {
        if self.is_cluster() { Duration::from_secs(30) } else { Duration::from_millis(400) }
    }

    /// A connection on which to [`Self::survey`].
    pub fn guide(&self, address: Address) -> Link {
        let access = if let Kind::Sentinel { access, .. } = &self.kind { access } else { &self.access };
        Link::new(Server { address, access: access.clone() })
    }

    pub async fn survey(&self, guide: &Link) -> Result<SlotMap, BrokerError> {
        let server = &guide.server;
        if let Kind::Sentinel { primary, .. } = &self.kind {
            let reply = guide.send(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(primary)).await?;
            let (host, port) = errors::decode::<Option<(String, u16)>>(server, reply)?.ok_or_else(|| {
                BrokerError::rejected(format!("{server} watches no primary {primary:?}; check sentinelMasterName"))
            })?;
            return Ok(all_on(server.address.neighbour(&host, port)));
        }
        let ranges: Vec<Vec<Value>> = errors::decode(server, guide.send(redis::cmd("CLUSTER").arg("SLOTS")).await?)?;
        let map = ranges.iter().map(|range| read_range(&server.address, range)).collect::<Option<SlotMap>>();
        match map.ok_or_else(|| errors::unexpected(server))? {
            map if map.is_empty() => Err(BrokerError::unavailable(format!("{server} has joined no cluster yet"))),
            map => Ok(map),
        }
    }
}

/// Reads `[first, last, [host, port, ...], replica, ...]`.
fn read_range(asked: &Address, range: &[Value]) -> Option<(RangeInclusive<Slot>, Address)> {
    let [first, last, Value::Array(primary), ..] = range else { return None };
    let number = |value| u16::from_redis_value_ref(value).ok();
    let host = Option::<String>::from_redis_value_ref(primary.first()?).ok()?.unwrap_or_default();
    Some((number(first)?..=number(last)?, asked.neighbour(&host, number(primary.get(1)?)?)))
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seeds = Vec::from_iter(self.seeds.iter().map(Address::to_string)).join(",");
        match &self.kind {
            Kind::Single => write!(f, "Redis at {seeds}"),
            Kind::Sentinel { primary, .. } => write!(f, "Redis {primary:?} of the sentinels at {seeds}"),
            Kind::Cluster => write!(f, "Redis Cluster at {seeds}"),
        }
    }
}
