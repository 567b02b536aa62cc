//! The broker contract on JetStream.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use pillion_core::{
    Backlog, Broker, BrokerError, Consumer, ErrorKind, Group, Lookout, Message, Peeked, Profile, Queue, Stored,
};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::api::Api;
use crate::consumer::JetStreamConsumer;
use crate::feed::Feed;
use crate::layout::{Layout, SIDE_SUBJECTS};
use crate::link::Link;
use crate::settings::{Settings, Wanted};
use crate::source::Source;
use crate::tail::Tail;
use crate::{inspect, names, wire};

pub struct JetStreamBroker {
    api: Arc<Api>,
    wanted: Wanted,
    profile: Profile,
    /// Keeps two topics from both making the consumer that `durableName` names.
    naming: Mutex<()>,
}

impl JetStreamBroker {
    pub fn new(Settings { server, api_prefix, wanted, profile }: Settings) -> Self {
        let api = Arc::new(Api { link: Link::new(server), prefix: api_prefix });
        Self { api, wanted, profile, naming: Mutex::default() }
    }

    /// Returns the feeds of the live queue: the topic's, and the replay queue's if there can be one.
    async fn create(&self, group: &Group) -> Result<(Layout, Vec<Feed>), BrokerError> {
        let (layout, info) = {
            let _turn = self.naming.lock().await;
            let layout = Layout::find(&self.api, &self.wanted, group).await?;
            let info = layout.topic.ensure(&self.api).await?;
            (layout, info)
        };
        if let Some(differences) = layout.differences(&self.wanted, &info) {
            tracing::warn!("{differences}");
        }
        let mut feeds = vec![Feed::new(layout.topic.clone(), info.terms())];
        match layout.dead.ensure(&self.api).await.and(layout.replay.ensure(&self.api).await) {
            Ok(info) => feeds.push(Feed::new(layout.replay.clone(), info.terms())),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => tracing::warn!("{}", layout.without_side_queues(&error)),
        }
        Ok((layout, feeds))
    }

    /// What a queue's messages are in, but for a replay queue that we may not see.
    async fn sources(&self, group: &Group, queue: Queue) -> Result<Vec<Source>, BrokerError> {
        let Layout { topic, replay, dead, .. } = Layout::find(&self.api, &self.wanted, group).await?;
        Ok(match queue {
            Queue::Dead => vec![dead],
            Queue::Live if is_denied(&replay.info(&self.api).await) => vec![topic],
            Queue::Live => vec![topic, replay],
        })
    }

    fn check_topic(&self, topic: &str) -> Result<(), BrokerError> {
        let is_command = topic.strip_prefix(&self.api.prefix).is_some_and(|rest| rest.starts_with('.'));
        let problem = if !names::is_literal(topic) {
            "is not a NATS subject: up to 1,024 bytes of words joined by dots, without spaces or wildcards"
        } else if is_command
            || ["$JS.", "$JSC.", "$NRG.", "$SYS.", SIDE_SUBJECTS].iter().any(|it| topic.starts_with(it))
        {
            "is reserved for NATS or for Pillion's side queues"
        } else {
            return Ok(());
        };
        Err(BrokerError::rejected(format!("the topic {topic:?} {problem}")))
    }
}

fn is_denied<T>(result: &Result<T, BrokerError>) -> bool {
    result.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied)
}

#[async_trait]
impl Broker for JetStreamBroker {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn entities(&self, group: &Group) -> String {
        let consumer = self.wanted.durable.clone().unwrap_or_else(|| names::of_pair(&group.consumer_id, &group.topic));
        format!("subject {:?}, consumer {consumer:?}", group.topic)
    }

    async fn findings(&self, group: &Group) -> Result<Vec<String>, BrokerError> {
        let layout = Layout::find(&self.api, &self.wanted, group).await?;
        let (topic, mut findings) = (&layout.topic, Vec::new());
        if let Some(info) = topic.info(&self.api).await? {
            topic.check(&info)?;
            findings.extend(layout.differences(&self.wanted, &info));
        }
        if let Ok(Some(stream)) = self.api.stream_info(&topic.stream, Value::Null).await
            && stream["config"]["storage"] == "memory"
        {
            let stream = &topic.stream;
            findings.push(format!("stream {stream:?} is kept in memory, so a restart empties it; use file storage"));
        }
        findings.extend(layout.dead.info(&self.api).await.err().map(|error| layout.without_side_queues(&error)));
        Ok(findings)
    }

    async fn ping(&self) -> Result<(), BrokerError> {
        // The user need not have the right to ask.
        let answer = self.api.ask::<Value>("INFO", Value::Null).await;
        if is_denied(&answer) && self.api.link.is_connected() { Ok(()) } else { answer.map(drop) }
    }

    async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        self.check_topic(topic)?;
        let headers = wire::headers(message, wire::event_id(topic, message));
        self.api.store(topic, headers, message.body.clone()).await.map(|()| Stored::Confirmed)
    }

    async fn provision(&self, group: &Group) -> Result<(), BrokerError> {
        self.create(group).await.map(drop)
    }

    async fn consume(&self, group: &Group, queue: Queue) -> Result<Arc<dyn Consumer>, BrokerError> {
        let (layout, mut feeds) = self.create(group).await?;
        if queue == Queue::Dead {
            feeds = vec![Feed::new(layout.dead.clone(), layout.dead.ensure(&self.api).await?.terms())];
        } else if self.wanted.durable.is_none() && !group.per_process {
            tracing::info!(
                "replicas share the lasting {}, where daprd would give each a copy; for copies, write {{uuid}} as \
                 consumerID",
                layout.topic
            );
        }
        Ok(Arc::new(JetStreamConsumer::new(self.api.clone(), feeds, layout)))
    }

    async fn tail(&self, topic: &str) -> Result<Arc<dyn Consumer>, BrokerError> {
        Ok(Tail::start(self.api.clone(), topic).await?.into_consumer())
    }

    async fn replay(&self, group: &Group, message: &Message) -> Result<(), BrokerError> {
        let replay = Layout::find(&self.api, &self.wanted, group).await?.replay;
        replay.ensure(&self.api).await?;
        self.api.store(&replay.subject, wire::headers(message, None), message.body.clone()).await
    }

    async fn backlog(&self, group: &Group, queue: Queue) -> Result<Backlog, BrokerError> {
        let Layout { topic, replay, dead, .. } = Layout::find(&self.api, &self.wanted, group).await?;
        let mut waiting = inspect::unfinished(&self.api, if queue == Queue::Live { &topic } else { &dead }).await?;
        if queue == Queue::Live {
            let replayed = inspect::unfinished(&self.api, &replay).await;
            waiting += if is_denied(&replayed) { 0 } else { replayed? };
        }
        // The server counts a message that was given back as still delivered.
        Ok(Backlog { waiting, running: None, as_of: SystemTime::now() })
    }

    fn count_every(&self) -> Duration {
        Duration::from_millis(250)
    }

    async fn usable_replicas(&self, group: &Group) -> Result<Option<u64>, BrokerError> {
        let topic = Layout::find(&self.api, &self.wanted, group).await?.topic;
        let config = topic.info(&self.api).await?.map_or(topic.config, |info| info.config);
        let is_exclusive = config["deliver_subject"].is_string() && config["deliver_group"].is_null();
        Ok(if is_exclusive { Some(1) } else { config["max_ack_pending"].as_u64().filter(|most| *most > 0) })
    }

    async fn peek(
        &self,
        group: &Group,
        queue: Queue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Peeked>, BrokerError> {
        inspect::peek(&self.api, &self.sources(group, queue).await?, after, limit).await
    }
}
