//! Who owns each partition, in daprd's ownership blobs, and which of Pillion's replicas are alive.
//!
//! A replica of ours proves that it lives with one blob, however many partitions it has. So a dead one is noticed within
//! a short lease, and ownership need only be renewed as often as daprd expects.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_azure_blob::{Blob, Container, LEASE, Only};
use pillion_core::{BrokerError, random_id};

use crate::balance::Standing;
use crate::site::Site;

const OWNER: &str = "ownerid";
const OURS: &str = "pillion-";
/// daprd renews at least every 13 s, and can leave its ownership behind even when it is stopped cleanly.
const STRANGERS_LEASE: Duration = Duration::from_secs(30);
/// A dead replica's blob is deleted this long after its last proof of life.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// daprd takes an ownership for dead after 60 s.
const RENEW_AFTER: Duration = Duration::from_secs(15);

pub struct Roster {
    pub id: String,
    lease: Duration,
    ownership: Container,
    members: Container,
}

/// The ownership blobs as they were read, by partition.
pub type Deeds = HashMap<u32, Blob>;

impl Roster {
    pub fn new(site: &Site) -> Self {
        Self {
            id: format!("{OURS}{}", random_id()),
            lease: site.settings.lease,
            ownership: site.shared.folder("ownership"),
            members: site.own.folder("members"),
        }
    }

    pub async fn prove_life(&self) -> Result<(), BrokerError> {
        self.members.mark(&self.id, &[(LEASE, &self.lease.as_millis().to_string())], Only::Always).await.map(drop)
    }

    /// This frees our partitions for Pillion's replicas at once, and for daprd's when they have been disowned.
    pub async fn leave(&self) -> Result<(), BrokerError> {
        self.members.delete(&self.id, Only::Always).await?;
        let mut deeds = self.deeds().await?;
        deeds.retain(|_, deed| deed.text(OWNER) == self.id);
        self.disown(&Vec::from_iter(deeds.keys().copied()), &deeds).await
    }

    pub async fn read(&self, partitions: &[u32]) -> Result<(Standing, Deeds), BrokerError> {
        // In this order, as a replica is a member before it is an owner.
        let (deeds, members) = (self.deeds().await?, self.members.list().await?);
        let mut standing = Standing::default();
        for member in members {
            if member.is_leased() {
                standing.members.insert(member.name, Vec::new());
            } else if member.age > FORGET_AFTER {
                self.members.delete(&member.name, Only::IfUnchanged(&member.etag)).await?;
            }
        }
        for &id in partitions {
            let (owner, age) = deeds.get(&id).map_or(("", Duration::ZERO), |deed| (deed.text(OWNER), deed.age));
            match standing.members.get_mut(owner) {
                Some(held) => held.push(id),
                None if owner.is_empty() || owner.starts_with(OURS) || age > STRANGERS_LEASE => standing.free.push(id),
                None => standing.strangers.entry(owner.to_owned()).or_default().push(id),
            }
        }
        Ok((standing, deeds))
    }

    /// Takes or renews these partitions, and returns those that are now ours.
    pub async fn own(&self, partitions: &[u32], deeds: &Deeds) -> Result<Vec<u32>, BrokerError> {
        let own = |id: u32| async move {
            let is_fresh = deeds.get(&id).is_some_and(|deed| deed.text(OWNER) == self.id && deed.age < RENEW_AFTER);
            Ok((is_fresh || self.write(id, &self.id, deeds).await?).then_some(id))
        };
        join_all(partitions.iter().copied().map(own)).await.into_iter().filter_map(Result::transpose).collect()
    }

    pub async fn disown(&self, partitions: &[u32], deeds: &Deeds) -> Result<(), BrokerError> {
        let writes = Vec::from_iter(partitions.iter().map(|id| self.write(*id, "", deeds)));
        join_all(writes).await.into_iter().try_for_each(|result| result.map(drop))
    }

    /// False if another has written first.
    async fn write(&self, id: u32, owner: &str, deeds: &Deeds) -> Result<bool, BrokerError> {
        let only = Only::as_seen(deeds.get(&id).map(|deed| &*deed.etag));
        Ok(self.ownership.mark(&id.to_string(), &[(OWNER, owner)], only).await?.is_some())
    }

    async fn deeds(&self) -> Result<Deeds, BrokerError> {
        Ok(self.ownership.list().await?.into_iter().filter_map(|blob| Some((blob.name.parse().ok()?, blob))).collect())
    }
}
