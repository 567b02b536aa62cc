//! The broker contract on one Event Hubs namespace.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use pillion_azure::amqp::Client;
use pillion_core::{
    Backlog, Broker, BrokerError, BulkEntry, Consumer, Group, Lanes, Lookout, Message, Pauses, Peeked, Profile, Queue,
    Stored,
};
use pillion_partitions::Holdings;

use crate::checkpoints::Checkpoints;
use crate::consumer::HubConsumer;
use crate::hub::Hub;
use crate::settings::Settings;
use crate::shelf::{Shelf, new_receipt};
use crate::site::{Site, group_name};
use crate::tail::Tail;
use crate::{publish, survey};

const PATIENCE: Duration = Duration::from_secs(10);
/// A count is two billed listings in Blob storage, and a question for each partition, of 50 that Azure allows a second.
const COUNT_EVERY: Duration = Duration::from_secs(5);

pub struct EventHubs {
    settings: Arc<Settings>,
    client: Client,
    listing: survey::Listing,
    /// The usable replicas at each group's latest count, by its folder.
    usable: Mutex<HashMap<String, (Instant, u64)>>,
}

impl EventHubs {
    pub fn new(settings: Settings) -> Self {
        let client = Client::new(settings.namespace.clone(), PATIENCE);
        Self { settings: Arc::new(settings), client, listing: survey::Listing::default(), usable: Mutex::default() }
    }

    /// It is created, if that is ours to do.
    async fn hub(&self, topic: &str) -> Result<Hub, BrokerError> {
        let hub = Hub::new(&self.client, topic)?;
        if let Some(manager) = &self.settings.manager {
            manager.ensure_hub(topic).await?;
        }
        Ok(hub)
    }

    fn site(&self, group: &Group) -> Result<Site, BrokerError> {
        Site::new(&self.settings, Hub::new(&self.client, &group.topic)?, group)
    }

    fn holdings(&self, group: &Group) -> Holdings {
        let lanes = group.lanes();
        if self.settings.profile.ordered {
            return Holdings::new(lanes);
        }
        // Events are read without their keys, so each has a lane of its own.
        let holdings = Holdings::new(Lanes { by_key: true, per_call: 1 });
        match self.settings.window {
            Some(calls) => holdings.with_window(calls.saturating_mul(lanes.per_call) as u64),
            None => holdings,
        }
    }
}

#[async_trait]
impl Broker for EventHubs {
    fn profile(&self) -> &Profile {
        &self.settings.profile
    }

    fn retry_pauses(&self) -> Option<Pauses> {
        self.settings.pauses
    }

    fn entities(&self, group: &Group) -> String {
        format!("event hub {:?}, consumer group {:?}", group.topic, group_name(&self.settings, group))
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        Ok(self.client.ping().await?)
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        publish::one(&self.hub(topic).await?, message).await
    }

    async fn publish_entries(&self, topic: &str, entries: &[BulkEntry<'_>]) -> Result<(), BrokerError> {
        publish::all(&self.hub(topic).await?, entries).await
    }

    /// Events are kept whether or not a consumer group exists, so one that is missing is only a finding.
    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        let site = self.site(group)?;
        if let Some(manager) = &self.settings.manager {
            manager.ensure_hub(&group.topic).await?;
            manager.ensure_group(&group.topic, &site.group).await?;
        }
        Checkpoints::new(&site).begin(|extent| site.start(extent)).await
    }

    async fn findings(&self, group: &Group) -> Result<Vec<String>, BrokerError> {
        let (site, mut findings) = (self.site(group)?, Vec::new());
        if self.settings.cannot_manage {
            findings.push("enableEntityManagement does nothing with a connectionString; use eventHubNamespace".into());
        }
        if group.metadata.contains_key("checkPointFrequencyPerPartition") {
            let instead = "a busy partition's checkpoint is written ten times a second at most";
            findings.push(format!("checkPointFrequencyPerPartition does nothing, as {instead}; remove it"));
        }
        if self.settings.manager.is_none() {
            match site.hub.check_group(&site.group).await {
                Err(error) if !error.is_transient() => findings.push(error.cause),
                checked => checked?,
            }
        }
        Ok(findings)
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        let site = self.site(group)?;
        if queue == Queue::Live {
            self.provision(group).await?;
            site.hub.check_group(&site.group).await?;
        }
        Ok(Arc::new(HubConsumer::open(site, queue, self.holdings(group)).await?))
    }

    async fn tail(&self, topic: &str) -> Result<Arc<dyn Consumer>, BrokerError> {
        Ok(Tail::start(Hub::new(&self.client, topic)?, self.settings.all_properties).await?.into_consumer())
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        Shelf::new(&self.site(group)?, Queue::Live).add(new_receipt(), message).await
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let (site, as_of) = (self.site(group)?, SystemTime::now());
        let count = survey::count(&site, queue).await?;
        if queue == Queue::Live {
            self.usable.lock().insert(site.own.prefix, (Instant::now(), count.usable_replicas));
        }
        Ok(Backlog { waiting: count.messages, running: None, as_of })
    }

    fn count_every(&self) -> Duration {
        COUNT_EVERY
    }

    async fn usable_replicas(&self, group: &Group) -> Result<Option<u64>, BrokerError> {
        let site = self.site(group)?;
        let counted = self.usable.lock().remove(&site.own.prefix).filter(|(at, _)| at.elapsed() < COUNT_EVERY);
        match counted {
            Some((_, usable)) => Ok(Some(usable)),
            None => Ok(Some(survey::count(&site, Queue::Live).await?.usable_replicas)),
        }
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        survey::peek(&self.site(group)?, queue, after, limit, &self.listing).await
    }
}
