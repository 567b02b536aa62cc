//! Reading a topic's partitions from their ends, without joining a group or committing.

use std::sync::Arc;

use async_trait::async_trait;
use pillion_core::{BrokerError, Lookout, Message};
use pillion_partitions::Source;
use tokio::sync::Notify;

use crate::client::{Connection, Context};
use crate::feeds::Feeds;
use crate::inspector::{Client, Inspector};
use crate::names::Names;
use crate::settings::Settings;
use crate::{errors, topics};

/// From each partition.
const MOST_AT_ONCE: usize = 100;

pub struct Tail {
    feeds: Feeds,
    partitions: u32,
    filled: Arc<Notify>,
    _client: Client,
}

impl Tail {
    pub async fn start(settings: &Arc<Settings>, names: &Names) -> Result<Self, BrokerError> {
        let (inspector, topic) = (Inspector::open(settings, &names.group).await?, &names.topic);
        let shape = inspector.shape(topic).await?.ok_or_else(|| topics::missing(&inspector, topic))?;
        let extents = inspector.extents(topic, shape.partitions).await?;
        let ends = Vec::from_iter((0..).zip(extents.iter().map(|log| log.end)));

        // librdkafka wants a group's name even so.
        let config = settings.member.clone().set("group.id", &names.group).clone();
        let client = Connection::open(settings, config, Context::default()).await?;
        let (feeds, filled) = (Feeds::new(settings.clone()), Arc::<Notify>::default());
        let bell = filled.clone();
        let started = feeds.start(&client, names, &ends, move || bell.notify_one());
        started.map_err(|error| client.explain(&format!("read topic {topic:?}"), errors::code(&error)))?;
        Ok(Self { feeds, partitions: ends.len() as u32, filled, _client: client })
    }
}

#[async_trait]
impl Lookout for Tail {
    async fn next(&mut self) -> Result<Vec<Message>, BrokerError> {
        let feeds = &self.feeds;
        let read = |partition| std::iter::from_fn(move || feeds.next(partition)).take(MOST_AT_ONCE);
        let seen = Vec::from_iter((0..self.partitions).flat_map(read).map(|record| record.message));
        if seen.is_empty() {
            self.filled.notified().await;
        }
        Ok(seen)
    }
}
