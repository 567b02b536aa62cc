//! Blocking reads of new entries, on a connection that does nothing else.

use std::time::Duration;

use pillion_core::BrokerError;
use redis::{Cmd, Value};
use tokio::time::timeout;

use crate::entry::{self, Entry, Source};
use crate::errors;
use crate::router::Route;
use crate::server::{Address, Server};
use crate::session::{Session, Watch};
use crate::streams::Streams;

/// How long the server holds a read. Longer costs an idle sidecar less, and hides a dead connection for longer.
pub const BLOCK: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Reader {
    session: Option<(Address, Session)>,
}

#[derive(Default)]
pub struct Read {
    pub entries: Vec<(Source, Entry)>,
    /// Entries were handed back, and they come before these.
    pub bell_rang: bool,
}

impl Reader {
    /// Waits for up to `count` entries of each stream. If this fails or is dropped, call [`Self::hang_up`].
    pub async fn read(&mut self, streams: &Streams, count: usize) -> Result<Read, BrokerError> {
        let reply = self.ask(&streams.route, &command(streams, count)).await?;
        if errors::is_missing(&reply) {
            tracing::warn!(stream = streams.key(Source::Main), group = streams.group, "making a vanished group anew");
            return Box::pin(streams.create()).await.map(|()| Read::default());
        }
        match reply {
            Value::Nil => Ok(Read::default()),
            Value::ServerError(error) => Err(errors::refused(streams.route.topology(), &error)),
            reply => parse(streams, reply).ok_or_else(|| streams.route.unexpected()),
        }
    }

    /// Sends a read that blocks for [`BLOCK`]. If its slot has moved, it finds nothing and the next one follows.
    pub async fn ask(&mut self, route: &Route, read: &Cmd) -> Result<Value, BrokerError> {
        let server = &route.server().await?;
        let reply = self.ask_at(server, read).await.inspect_err(|_| route.doubt())?;
        let has_moved = route.redirection(&server.address, &reply).is_some_and(|redirection| redirection.moved);
        Ok(if has_moved { Value::Nil } else { reply })
    }

    async fn ask_at(&mut self, server: &Server, read: &Cmd) -> Result<Value, BrokerError> {
        let (_, session) = match self.session.take().filter(|(to, session)| *to == server.address && session.is_open())
        {
            Some(open) => self.session.insert(open),
            None => {
                self.session.insert((server.address.clone(), Box::pin(Session::open(server, Watch::Caller)).await?))
            }
        };
        timeout(BLOCK + server.access.patience, session.connection.send_packed_command(read))
            .await
            .map_err(|_| BrokerError::unavailable(format!("{server} did not answer a read in time")))?
            .map_err(|error| errors::broken(server, &error))
    }

    /// Ends a blocked read. This is the only way to do so that needs no administrator's rights.
    pub async fn hang_up(&mut self) {
        if let Some((_, session)) = self.session.take() {
            session.close().await;
        }
    }
}

fn command(streams: &Streams, count: usize) -> Cmd {
    let mut read = Cmd::with_capacity(16, 384);
    read.arg(&["XREADGROUP", "GROUP", &streams.group, &streams.consumer]);
    read.arg("COUNT").arg(count.min(i32::MAX as usize)).arg("BLOCK").arg(BLOCK.as_millis() as u64).arg("STREAMS");
    for key in streams.read_keys() {
        read.arg(key);
    }
    for _ in streams.read_keys() {
        read.arg(">");
    }
    read
}

/// Reads `[[key, [entry, ...]], ...]`.
fn parse(streams: &Streams, reply: Value) -> Option<Read> {
    let Value::Array(by_stream) = reply else { return None };
    let mut read = Read::default();
    for stream in by_stream {
        let [Value::BulkString(key), Value::Array(entries)] = entry::items(stream)? else { return None };
        let key = str::from_utf8(&key).ok()?;
        let Some(source) = Source::ALL.into_iter().find(|&source| streams.key(source) == Some(key)) else {
            read.bell_rang = true;
            continue;
        };
        read.entries.reserve(entries.len());
        for entry in entries {
            read.entries.push((source, Entry::read(key, entry)?));
        }
    }
    Some(read)
}
