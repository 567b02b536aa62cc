//! Counting and reading a group's unfinished messages without joining it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use pillion_azure::amqp::Receiver;
use pillion_core::{BrokerError, Peeked, Queue, Receipt};
use pillion_partitions::Checkpoint;
use tokio::time::timeout;

use crate::checkpoints::Checkpoints;
use crate::event::Event;
use crate::hub::{DEFAULT_GROUP, is_occupied};
use crate::shelf::{Shelf, name_of, receipt_of};
use crate::site::Site;

const PATIENCE: Duration = Duration::from_secs(10);
const READS_AT_ONCE: usize = 16;

/// The shelf that was last paged through and its receipts, as Blob storage cannot list from a name on.
#[derive(Default)]
pub struct Listing(Mutex<Option<(ShelfName, Arc<[Receipt]>)>>);

type ShelfName = (String, Queue);

pub struct Count {
    pub messages: u64,
    /// One for each partition that has work, and for each message on the shelf, which any replica may take.
    pub usable_replicas: u64,
}

pub async fn count(site: &Site, queue: Queue) -> Result<Count, BrokerError> {
    let shelved = Shelf::new(site, queue).list().await?.len() as u64;
    let runs = if queue == Queue::Live { unfinished(site).await? } else { Vec::new() };
    let partitions = runs.chunk_by(|(one, _), (other, _)| one == other).count() as u64;
    Ok(Count {
        messages: shelved + runs.iter().map(|(_, run)| run.end - run.start).sum::<u64>(),
        usable_replicas: (shelved + partitions).max(1),
    })
}

/// Partition by partition, with ids such as `3/1041`, and then the shelf.
pub async fn peek(
    site: &Site,
    queue: Queue,
    after: Option<&str>,
    limit: usize,
    listing: &Listing,
) -> Result<Vec<Peeked>, BrokerError> {
    let (mut page, shelved_after) = (Vec::new(), after.and_then(receipt_of));
    if shelved_after.is_none() {
        let parse = |id: &str| id.split_once('/').and_then(|(id, number)| id.parse().ok().zip(number.parse().ok()));
        let invalid = || BrokerError::rejected("that is not the id of a message on Event Hubs");
        let after: Option<(u32, u64)> = after.map(|id| parse(id).ok_or_else(invalid)).transpose()?;
        let runs = if queue == Queue::Live { unfinished(site).await? } else { Vec::new() };
        for (id, mut run) in runs.into_iter().filter(|(id, run)| Some((*id, run.end - 1)) > after) {
            if let Some((_, last)) = after.filter(|(partition, _)| *partition == id) {
                run.start = run.start.max(last + 1);
            }
            read(site, id, run, limit, &mut page).await?;
        }
    }
    if page.len() < limit {
        page.extend(peek_shelf(site, queue, shelved_after, limit - page.len(), listing).await?);
    }
    Ok(page)
}

/// The runs of sequence numbers that the group has yet to finish, in order.
async fn unfinished(site: &Site) -> Result<Vec<(u32, Range<u64>)>, BrokerError> {
    // In this order, or a busy group would seem to be past the end.
    let stored = Checkpoints::new(site).read().await?;
    let extents = match (site.hub.extents().await, &site.settings.manager) {
        // It is yet to be made. Resource Manager is asked only now, as its quota is small.
        (Err(_), Some(manager)) if !manager.has_hub(&site.hub.name).await? => Vec::new(),
        (extents, _) => extents?,
    };
    let mut runs = Vec::new();
    for (id, extent) in extents {
        let (start, events) = (Checkpoint::at(site.start(&extent)), extent.events);
        let checkpoint = stored.get(&id).filter(|stored| stored.position() <= events.end).unwrap_or(&start);
        runs.extend(checkpoint.unfinished(events).into_iter().map(|run| (id, run)));
    }
    runs.sort_by_key(|(id, run)| (*id, run.start));
    Ok(runs)
}

async fn read(site: &Site, id: u32, run: Range<u64>, limit: usize, page: &mut Vec<Peeked>) -> Result<(), BrokerError> {
    if page.len() >= limit {
        return Ok(());
    }
    let (link, mut next) = (onlooker(site, id, run.start).await?, run.start);
    let end = run.end.min(run.start.saturating_add((limit - page.len()) as u64));
    link.top_up((end - next) as usize);
    while next < end {
        let silent = |_| BrokerError::unavailable(format!("partition {id} did not send its events in time"));
        for arrival in timeout(PATIENCE, link.arrivals()).await.map_err(silent)?? {
            let record = Event::read(arrival.payload, next, site.all_properties, false).record;
            next = record.offset + 1;
            if record.offset < run.end {
                page.push(Peeked { id: format!("{id}/{}", record.offset), message: record.message });
            }
        }
    }
    Ok(())
}

/// A partition that has an owner can be read only through another consumer group.
async fn onlooker(site: &Site, id: u32, position: u64) -> Result<Receiver, BrokerError> {
    for group in [DEFAULT_GROUP, &site.group] {
        match site.hub.receiver(group, id, position, false).await {
            Err(fault) if is_occupied(&fault) => {}
            link => return Ok(link?),
        }
    }
    Err(BrokerError::rejected(format!(
        "partition {id} cannot be peeked while it is being read both in {site} and in {DEFAULT_GROUP}; \
         leave {DEFAULT_GROUP} free for that"
    )))
}

async fn peek_shelf(
    site: &Site,
    queue: Queue,
    after: Option<Receipt>,
    limit: usize,
    listing: &Listing,
) -> Result<Vec<Peeked>, BrokerError> {
    let (shelf, key) = (&Shelf::new(site, queue), (site.own.prefix.clone(), queue));
    let mut kept = listing.0.lock().clone().filter(|(listed, _)| *listed == key && after.is_some()).map(|(_, all)| all);
    loop {
        let (is_fresh, mut page) = (kept.is_none(), Vec::new());
        let all = match kept.take() {
            Some(all) => all,
            None => shelf.list().await?.into_iter().map(|(receipt, _)| receipt).collect(),
        };
        *listing.0.lock() = Some((key.clone(), all.clone()));
        let mut rest = &all[all.partition_point(|receipt| Some(*receipt) <= after)..];
        while page.len() < limit && !rest.is_empty() {
            let next;
            (next, rest) = rest.split_at(rest.len().min(limit - page.len()));
            let read = |receipt| async move {
                Ok::<_, BrokerError>(shelf.read(receipt).await?.map(|message| Peeked { id: name_of(receipt), message }))
            };
            let found: Vec<_> = stream::iter(next.to_vec()).map(read).buffered(READS_AT_ONCE).try_collect().await?;
            page.extend(found.into_iter().flatten());
        }
        // Only a fresh listing can tell that there is no more.
        if is_fresh || !page.is_empty() {
            return Ok(page);
        }
    }
}
