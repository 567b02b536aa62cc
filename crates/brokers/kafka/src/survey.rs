//! Counting and reading a group's unfinished messages, without joining it.

use std::ops::Range;

use pillion_core::{BrokerError, ErrorKind, Peeked};
use pillion_partitions::Checkpoint;
use rdkafka::Message as _;
use rdkafka::message::BorrowedMessage;

use crate::inspector::Inspector;
use crate::names::Names;
use crate::offsets::Positions;

/// Offsets without a record count too, until a member has passed them.
pub async fn count(inspector: &Inspector, names: &Names) -> Result<u64, BrokerError> {
    Ok(unfinished(inspector, names).await?.iter().flat_map(|(_, runs)| runs).map(|run| run.end - run.start).sum())
}

/// The partitions that have work. Replays go to a replica that has one of the topic's partitions anyway.
pub async fn busy_partitions(inspector: &Inspector, names: &Names) -> Result<u64, BrokerError> {
    let all = unfinished(inspector, names).await?;
    let of_topic = all.iter().filter(|(id, _)| names.partition(*id).0 == names.topic).count();
    Ok(all.iter().filter(|(_, runs)| !runs.is_empty()).count().min(of_topic).max(1) as u64)
}

/// Partition by partition, and replayed messages last. An id is `partition:offset`, or `replay:offset`.
pub async fn peek(
    inspector: &Inspector,
    names: &Names,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<Peeked>, BrokerError> {
    let invalid = || BrokerError::rejected("the id of a message on Kafka is its partition and offset, such as 0:42");
    let after = after.map(|id| parse_id(names, id).ok_or_else(invalid)).transpose()?;
    let mut page = Vec::new();
    for (id, runs) in unfinished(inspector, names).await? {
        let Some((first, last)) = runs.first().zip(runs.last()) else { continue };
        let offsets = match after {
            Some((partition, _)) if id < partition => continue,
            Some((partition, offset)) if id == partition => first.start.max(offset.saturating_add(1))..last.end,
            _ => first.start..last.end,
        };
        let (topic, partition) = names.partition(id);
        let label = if topic == names.replay { "replay".to_owned() } else { partition.to_string() };
        let settings = inspector.client.settings.clone();
        let pick = move |record: &BorrowedMessage| {
            let offset = record.offset() as u64;
            let is_unfinished = runs.iter().any(|run| run.contains(&offset));
            is_unfinished.then(|| Peeked { id: format!("{label}:{offset}"), message: settings.codec.delivery(record) })
        };
        page.extend(inspector.read((topic, partition), offsets, limit - page.len(), pick).await?);
    }
    Ok(page)
}

fn parse_id(names: &Names, id: &str) -> Option<(u32, u64)> {
    let partition = match id.split_once(':')?.0 {
        "replay" => names.partition_id(&names.replay, 0),
        number => number.parse().ok()?,
    };
    Some((partition, id.split_once(':')?.1.parse().ok()?))
}

type Runs = Vec<(u32, Vec<Range<u64>>)>;

async fn unfinished(inspector: &Inspector, names: &Names) -> Result<Runs, BrokerError> {
    let [topic, replay] = [&names.topic, &names.replay].map(|topic| unfinished_in(inspector, names, topic));
    match tokio::join!(topic, replay) {
        (published, Err(error)) if error.kind == ErrorKind::Denied => published,
        (published, replayed) => Ok([published?, replayed?].concat()),
    }
}

async fn unfinished_in(inspector: &Inspector, names: &Names, topic: &str) -> Result<Runs, BrokerError> {
    let checkpoints = Positions::read(inspector, names, &[topic]).await?.all();
    if checkpoints.is_empty() {
        return Ok(Runs::new());
    }
    let extents = inspector.extents(topic, checkpoints.len() as i32).await?;
    // A member goes back to the oldest record if the log no longer reaches its offset.
    let runs = |checkpoint: Checkpoint, log: Range<u64>| match checkpoint.position() <= log.end {
        true => checkpoint.unfinished(log),
        false => Checkpoint::default().unfinished(log),
    };
    Ok(checkpoints.into_iter().zip(extents).map(|((id, checkpoint), log)| (id, runs(checkpoint, log))).collect())
}
