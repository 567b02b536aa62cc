//! Making topics: the user's, and a subscription's side topics.

use std::sync::Arc;

use pillion_core::BrokerError;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use crate::client::{Connection, Context, persist};
use crate::errors;
use crate::inspector::{Inspector, Shape};
use crate::names::Names;
use crate::settings::Settings;

/// As long as Kafka keeps the offsets of a group without members.
const WEEK: &str = "604800000";
/// Stands for the broker's own setting.
const DEFAULT: i32 = -1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Dead,
    Replay,
    Claims,
    Bookmarks,
}

impl Side {
    pub fn topic(self, names: &Names) -> &str {
        match self {
            Self::Dead => &names.dead,
            Self::Replay => &names.replay,
            Self::Claims => &names.claims,
            Self::Bookmarks => &names.bookmarks,
        }
    }

    /// What an operator needs to know when this topic cannot be used.
    pub fn warning(self, names: &Names, error: &BrokerError) -> String {
        let loss = match self {
            Self::Dead => "a message that should be parked stays where it is, and holds up those behind it",
            Self::Replay => "dead letters cannot be replayed",
            Self::Claims => "a job that is running when its partition moves is run again, and counted as a lost lease",
            Self::Bookmarks => "a group that has no member for a week is forgotten, and starts again at initialOffset",
        };
        let topic = self.topic(names);
        format!("without topic {topic:?}, {loss}. Allow Create, Read and Write on the prefix \"pillion.\" ({error})")
    }

    fn config(self, names: &Names) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Dead if names.per_process => &[("cleanup.policy", "compact,delete"), ("retention.ms", "86400000")],
            Self::Dead | Self::Bookmarks => &[("cleanup.policy", "compact"), ("segment.ms", "86400000")],
            Self::Replay => &[("cleanup.policy", "delete"), ("retention.ms", WEEK)],
            Self::Claims => &[
                ("cleanup.policy", "compact,delete"),
                ("retention.ms", WEEK),
                ("segment.ms", "600000"),
                ("delete.retention.ms", "3600000"),
                ("message.timestamp.type", "LogAppendTime"),
            ],
        }
    }
}

/// Makes the topic with the broker's defaults, unless it exists.
pub async fn ensure(inspector: &Inspector, topic: &str) -> Result<(), BrokerError> {
    if inspector.shape(topic).await?.is_none() {
        let new = NewTopic::new(topic, DEFAULT, TopicReplication::Fixed(DEFAULT));
        create(&inspector.client.settings, &new, false).await?;
        appeared(inspector, topic).await?;
    }
    Ok(())
}

/// Makes the side topic unless it exists, or with `rehearse` only asks whether it may.
pub async fn ensure_side(inspector: &Inspector, names: &Names, side: Side, rehearse: bool) -> Result<(), BrokerError> {
    let (topic, settings) = (side.topic(names), &inspector.client.settings);
    if inspector.shape(topic).await?.is_some() {
        return Ok(());
    }
    // It is as safe as the topic that it serves, and has room for that topic's largest message with its record.
    let replicas = inspector.shape(&names.topic).await?.map_or(DEFAULT, |shape| shape.replicas as i32);
    let largest = (settings.codec.largest + (64 << 10)).max(8 << 20).to_string();
    let mut new = NewTopic::new(topic, 1, TopicReplication::Fixed(replicas)).set("max.message.bytes", &largest);
    new.config.extend(side.config(names));
    create(settings, &new, rehearse).await?;
    if !rehearse {
        appeared(inspector, topic).await?;
    }
    Ok(())
}

/// Waits for a topic that is being made.
pub async fn appeared(inspector: &Inspector, topic: &str) -> Result<Shape, BrokerError> {
    let missing = || missing(inspector, topic);
    persist(inspector.client.settings.patience, || async { inspector.shape(topic).await?.ok_or_else(missing) }).await
}

pub fn missing(inspector: &Inspector, topic: &str) -> BrokerError {
    inspector.client.explain(&format!("find topic {topic:?}"), Code::UnknownTopicOrPartition)
}

pub async fn delete(settings: &Arc<Settings>, topic: &str) -> Result<(), BrokerError> {
    let (admin, options) = admin(settings).await?;
    let result = outcome(admin.delete_topics(&[topic], &options).await, Code::UnknownTopicOrPartition);
    result.map_err(|code| admin.explain(&format!("delete topic {topic:?}"), code))
}

async fn create(settings: &Arc<Settings>, topic: &NewTopic<'_>, rehearse: bool) -> Result<(), BrokerError> {
    let (admin, options) = admin(settings).await?;
    let result =
        outcome(admin.create_topics([topic], &options.validate_only(rehearse)).await, Code::TopicAlreadyExists);
    result.map_err(|code| admin.explain(&format!("create topic {:?}", topic.name), code))
}

async fn admin(settings: &Arc<Settings>) -> Result<(Connection<AdminClient<Context>>, AdminOptions), BrokerError> {
    let options = AdminOptions::new().request_timeout(Some(settings.patience));
    Ok((Connection::open(settings, settings.common.clone(), Context::default()).await?, options))
}

fn outcome(results: KafkaResult<Vec<TopicResult>>, harmless: Code) -> Result<(), Code> {
    let mut failures = results.map_err(|error| errors::code(&error))?.into_iter().filter_map(Result::err);
    failures.find(|(_, code)| *code != harmless).map_or(Ok(()), |(_, code)| Err(code))
}
