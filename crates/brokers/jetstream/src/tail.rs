//! Watching a subject by a plain subscription. A consumer would not do: a work queue allows no second one, and
//! under interest retention it would keep messages.

use std::sync::Arc;

use async_nats::Subscriber;
use async_trait::async_trait;
use futures_util::StreamExt;
use pillion_core::{BrokerError, ErrorKind, Lookout, Message};

use crate::api::Api;
use crate::{names, wire};

pub struct Tail {
    /// Keeps the connection.
    _api: Arc<Api>,
    subscriber: Subscriber,
}

impl Tail {
    pub async fn start(api: Arc<Api>, topic: &str) -> Result<Self, BrokerError> {
        names::check_subject(topic)?;
        api.link.connect().await?;
        let subscribing = async {
            let subscriber = api.link.subscribe(topic.into(), None).await?;
            // By the first answer the server has taken or denied the subscription. The client library reports a
            // denial by another task, which has run by the second.
            let _only_a_round_trip = api.streams_of(topic).await;
            match api.streams_of(topic).await {
                Ok(streams) if streams.is_empty() => Err(api.no_stream(topic)),
                Err(error) if error.kind != ErrorKind::Denied => Err(error),
                _ => Ok(subscriber),
            }
        };
        Ok(Self { subscriber: api.link.guard(topic, subscribing).await??, _api: api })
    }
}

#[async_trait]
impl Lookout for Tail {
    async fn next(&mut self) -> Result<Vec<Message>, BrokerError> {
        let heard = self.subscriber.next().await.ok_or_else(|| BrokerError::rejected("NATS ended the subscription"))?;
        Ok(vec![wire::read_from_topic(heard)])
    }
}
