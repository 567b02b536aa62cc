//! Reading a queue's unfinished entries without taking them: those of its main stream, then replayed ones.

use std::collections::HashMap;

use pillion_core::{BrokerError, Peeked};
use redis::Value;

use crate::entry::{Entry, EntryId, Source};
use crate::errors;
use crate::streams::Streams;

/// Starts the id of a replayed entry.
const REPLAY: &str = "replay:";

pub async fn peek(streams: &Streams, after: Option<&str>, limit: usize) -> Result<Vec<Peeked>, BrokerError> {
    let limit = limit.min(i32::MAX as usize);
    let (first_source, mut after) = after.map_or(Ok((Source::Main, EntryId::default())), read_cursor)?;
    let mut page = Vec::new();
    for &source in &Source::ALL[first_source as usize..] {
        let Some(key) = streams.key(source) else { continue };
        let stream = Stream { streams, key };
        let room = limit - page.len();
        let entries = match streams.is_private(source) {
            true => stream.all(after, room).await?,
            false => stream.unfinished(after, room).await?,
        };
        let prefix = if source == Source::Replay { REPLAY } else { "" };
        page.extend(entries.into_iter().map(|Entry { id, message }| Peeked { id: format!("{prefix}{id}"), message }));
        after = EntryId::default();
    }
    Ok(page)
}

fn read_cursor(cursor: &str) -> Result<(Source, EntryId), BrokerError> {
    let (source, id) = cursor.strip_prefix(REPLAY).map_or((Source::Main, cursor), |id| (Source::Replay, id));
    let id = EntryId::parse(id.as_bytes()).ok_or_else(|| {
        BrokerError::rejected(format!("{cursor:?} is not the id of a Redis entry, such as 1700000000000-0"))
    })?;
    Ok((source, id))
}

struct Stream<'a> {
    streams: &'a Streams,
    key: &'a str,
}

impl Stream<'_> {
    async fn all(&self, after: EntryId, limit: usize) -> Result<Vec<Entry>, BrokerError> {
        let Some(from) = after.next().filter(|_| limit > 0) else { return Ok(Vec::new()) };
        let mut range = redis::cmd("XRANGE");
        range.arg(self.key).arg(from).arg("+").arg("COUNT").arg(limit);
        self.entries(self.streams.route.send(&range).await?)
    }

    /// The group's pending entries, then those that it has not read.
    async fn unfinished(&self, mut after: EntryId, limit: usize) -> Result<Vec<Entry>, BrokerError> {
        let last_read = self.last_read().await?;
        let mut found = Vec::new();
        while after < last_read && found.len() < limit {
            let ids = self.pending(after, last_read, limit - found.len()).await?;
            let Some(&last) = ids.last() else { break };
            after = last;
            let mut ranges = redis::pipe();
            for id in ids {
                ranges.cmd("XRANGE").arg(self.key).arg(id).arg(id);
            }
            // The range of an entry that was trimmed away is empty.
            for range in self.streams.route.send_all(&ranges).await? {
                found.extend(self.entries(range)?);
            }
        }
        found.extend(self.all(after.max(last_read), limit - found.len()).await?);
        Ok(found)
    }

    async fn last_read(&self) -> Result<EntryId, BrokerError> {
        let route = &self.streams.route;
        let reply = route.send(redis::cmd("XINFO").arg("GROUPS").arg(self.key)).await?;
        if errors::is_missing(&reply) {
            return Ok(EntryId::default());
        }
        let groups: Vec<HashMap<String, Value>> = route.decode(reply)?;
        let name = Value::BulkString(self.streams.group.clone().into_bytes());
        match groups.iter().find(|group| group.get("name") == Some(&name)) {
            Some(group) => self.id(group.get("last-delivered-id")),
            None => Ok(EntryId::default()),
        }
    }

    async fn pending(&self, after: EntryId, until: EntryId, limit: usize) -> Result<Vec<EntryId>, BrokerError> {
        let mut list = redis::cmd("XPENDING");
        list.arg(self.key).arg(&self.streams.group).arg(after.next()).arg(until).arg(limit);
        let pending: Vec<Vec<Value>> = self.streams.route.ask(&list).await?;
        pending.iter().map(|fields| self.id(fields.first())).collect()
    }

    fn id(&self, reply: Option<&Value>) -> Result<EntryId, BrokerError> {
        match reply {
            Some(Value::BulkString(id)) => EntryId::parse(id),
            _ => None,
        }
        .ok_or_else(|| self.streams.route.unexpected())
    }

    fn entries(&self, range: Value) -> Result<Vec<Entry>, BrokerError> {
        let route = &self.streams.route;
        let entries = route.decode::<Vec<Value>>(range)?.into_iter().map(|entry| Entry::read(self.key, entry));
        entries.collect::<Option<_>>().ok_or_else(|| route.unexpected())
    }
}
