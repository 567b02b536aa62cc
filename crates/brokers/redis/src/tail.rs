//! Following a topic's stream without a group, which makes no key and holds up no trimming.

use async_trait::async_trait;
use pillion_core::{BrokerError, Lookout, Message};
use redis::Value;

use crate::entry::{self, Entry, EntryId};
use crate::reader::{BLOCK, Reader};
use crate::router::Route;

const MOST_AT_ONCE: usize = 100;

pub struct Tail {
    route: Route,
    topic: String,
    after: EntryId,
    reader: Reader,
}

impl Tail {
    pub async fn start(route: Route, topic: &str) -> Result<Self, BrokerError> {
        let mut newest: Vec<Value> = route.ask(redis::cmd("XREVRANGE").arg(&[topic, "+", "-", "COUNT", "1"])).await?;
        let after = newest.pop().and_then(|entry| Entry::read(topic, entry)).map(|entry| entry.id).unwrap_or_default();
        Ok(Self { route, topic: topic.to_owned(), after, reader: Reader::default() })
    }

    /// Reads `[[key, [entry, ...]]]`.
    fn parse(&self, reply: Value) -> Option<Vec<Entry>> {
        let [stream] = entry::items(reply)?;
        let [_, Value::Array(entries)] = entry::items(stream)? else { return None };
        entries.into_iter().map(|entry| Entry::read(&self.topic, entry)).collect()
    }
}

#[async_trait]
impl Lookout for Tail {
    async fn next(&mut self) -> Result<Vec<Message>, BrokerError> {
        let mut read = redis::cmd("XREAD");
        read.arg("COUNT").arg(MOST_AT_ONCE).arg("BLOCK").arg(BLOCK.as_millis() as u64);
        let reply = self.reader.ask(&self.route, read.arg("STREAMS").arg(&self.topic).arg(self.after)).await;
        if reply.is_err() {
            self.reader.hang_up().await;
        }
        let Some(reply) = self.route.decode::<Option<Value>>(reply?)? else { return Ok(Vec::new()) };
        let entries = self.parse(reply).ok_or_else(|| self.route.unexpected())?;
        self.after = entries.last().map_or(self.after, |last| last.id);
        Ok(entries.into_iter().map(|entry| entry.message).collect())
    }
}
