//! One consumer at the server: reading about it, and making it.

use std::fmt;
use std::time::Duration;

use pillion_core::BrokerError;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Api;

#[derive(Clone)]
pub struct Source {
    pub stream: String,
    pub consumer: String,
    pub subject: String,
    /// What it is made with, but for its name and subject.
    pub config: Value,
    /// For a side queue, the stream that holds it.
    pub side: Option<SideStream>,
}

#[derive(Clone)]
pub struct SideStream {
    /// The topic's stream, whose number of replicas it takes.
    pub beside: String,
    pub config: Value,
}

#[derive(Deserialize)]
pub struct Info {
    pub config: Value,
    pub num_pending: u64,
    pub num_ack_pending: u64,
    pub ack_floor: Position,
    /// Somebody listens to this push consumer.
    #[serde(default)]
    pub push_bound: bool,
}

#[derive(Deserialize)]
pub struct Position {
    pub stream_seq: u64,
}

/// How a consumer delivers. An existing one is taken as it is, so this may not be what the options say.
#[derive(Clone, PartialEq)]
pub struct Terms {
    /// `None` for a pull consumer.
    pub push: Option<Push>,
    /// They differ where each delivery has its own.
    pub shortest_lease: Duration,
    pub longest_lease: Duration,
    pub max_deliver: Option<u64>,
    pub max_batch: Option<u64>,
    pub max_expires: Option<Duration>,
}

#[derive(Clone, PartialEq)]
pub struct Push {
    pub subject: String,
    pub queue_group: Option<String>,
}

impl Source {
    pub fn is_side_queue(&self) -> bool {
        self.side.is_some()
    }

    pub async fn info(&self, api: &Api) -> Result<Option<Info>, BrokerError> {
        api.ask(&format!("CONSUMER.INFO.{}.{}", self.stream, self.consumer), Value::Null).await
    }

    /// Reads first, since the server takes the making of an existing consumer for an update.
    pub async fn ensure(&self, api: &Api) -> Result<Info, BrokerError> {
        let info = match self.info(api).await? {
            Some(info) => info,
            None => {
                let made = self.create(api).await;
                // Another replica may have made it at the same moment.
                let vanished = || BrokerError::unavailable(format!("{self} vanished as it was made"));
                self.info(api).await?.ok_or_else(|| made.err().unwrap_or_else(vanished))?
            }
        };
        self.check(&info).map(|()| info)
    }

    /// Refuses an existing consumer that would lose or mix up messages.
    pub fn check(&self, info: &Info) -> Result<(), BrokerError> {
        if !info.filters(&self.subject) {
            return Err(BrokerError::rejected(format!("{self} is for another subject than {:?}", self.subject)));
        }
        if info.config["ack_policy"] != "explicit" {
            return Err(BrokerError::rejected(format!(
                "{self} has the ack policy {}, under which an unfinished message counts as handled; write another \
                 durableName, or delete the consumer",
                info.config["ack_policy"]
            )));
        }
        Ok(())
    }

    async fn create(&self, api: &Api) -> Result<(), BrokerError> {
        let Self { stream, consumer, subject, .. } = self;
        if let Some(side) = &self.side
            && api.stream_info(stream, Value::Null).await?.is_none()
        {
            let beside = api.stream_info(&side.beside, Value::Null).await?.unwrap_or_default();
            let mut config = side.config.clone();
            config["num_replicas"] = beside["config"]["num_replicas"].clone();
            api.ask::<Value>(&format!("STREAM.CREATE.{stream}"), config).await?;
        }
        let mut config = self.config.clone();
        config["durable_name"] = json!(consumer);
        config["filter_subject"] = json!(subject);
        let path = format!("CONSUMER.CREATE.{stream}.{consumer}.{subject}");
        let made = api.ask::<Value>(&path, json!({ "stream_name": stream, "config": config })).await?;
        made.map(drop).ok_or_else(|| BrokerError::rejected(format!("{} has no stream {stream:?}", api.link.server())))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "consumer {:?} of stream {:?}", self.consumer, self.stream)
    }
}

impl Info {
    /// An operator's consumer without a filter serves its whole stream, which daprd accepts too.
    pub fn filters(&self, subject: &str) -> bool {
        match (&self.config["filter_subject"], &self.config["filter_subjects"]) {
            (Value::Null, Value::Null) => true,
            (one, several) => one == subject || *several == json!([subject]),
        }
    }

    pub fn terms(&self) -> Terms {
        let config = &self.config;
        let text = |field: &str| config[field].as_str().map(str::to_owned);
        let number = |field: &str| config[field].as_u64().filter(|&number| number > 0);
        let waits = config["backoff"].as_array().into_iter().flatten().chain([&config["ack_wait"]]);
        let leases = waits.filter_map(Value::as_u64).map(Duration::from_nanos);
        Terms {
            push: text("deliver_subject").map(|subject| Push { subject, queue_group: text("deliver_group") }),
            shortest_lease: leases.clone().min().unwrap_or_default(),
            longest_lease: leases.max().unwrap_or_default(),
            max_deliver: number("max_deliver"),
            max_batch: number("max_batch"),
            max_expires: number("max_expires").map(Duration::from_nanos),
        }
    }
}
