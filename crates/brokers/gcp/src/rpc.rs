//! The calls of Pub/Sub's API, and what their failures mean.

use std::error::Error;
use std::time::Duration;

use futures_util::future::try_join_all;
use http::uri::PathAndQuery;
use pillion_core::{BrokerError, root_cause};
use prost::Message;
use tokio::time::Instant;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::{Code, Extensions, Request, Status};
use tonic_prost::ProstCodec;

use crate::channel::{Channel, Client};
use crate::proto::{self, Named, PubsubMessage, ReceivedMessage, Subscription};

/// The most messages in a publish or a pull. As many ack ids stay well below the 512 kB of a request about them.
pub const BATCH: usize = 1000;
const LONGEST_RESPONSE: usize = 64 << 20;
/// Short enough that a renewal can be tried on a new connection before the lease lapses.
const BRIEF: Duration = Duration::from_secs(4);
/// For large requests, and for making things, which takes Google several seconds.
const LONG: Duration = Duration::from_secs(30);

macro_rules! method {
    ($name:literal) => {
        concat!("/google.pubsub.v1.", $name)
    };
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// Pub/Sub's own verdict; `Unavailable` if it gave none.
    pub code: Code,
    pub error: BrokerError,
}

impl From<Fault> for BrokerError {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

impl From<BrokerError> for Fault {
    fn from(error: BrokerError) -> Self {
        Self { code: Code::Unavailable, error }
    }
}

/// `None` where Pub/Sub answered with `expected`.
pub fn unless<T>(expected: Code, result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if fault.code == expected => Ok(None),
        result => result.map(Some),
    }
}

/// What to do with delivered messages.
#[derive(Clone, Copy)]
pub enum Settlement {
    Acknowledge,
    /// Let the lease end so long from now. Zero hands them back.
    Lease(Duration),
}

impl Channel {
    async fn call<Q: Message + 'static, A: Message + Default + 'static>(
        &self,
        (method, resource): (&'static str, &str),
        request: Q,
        limit: Duration,
        deadline: Option<Duration>,
    ) -> Result<A, Fault> {
        let exchange = |client: Client, headers| async move {
            let mut request = Request::from_parts(MetadataMap::from_headers(headers), Extensions::new(), request);
            deadline.into_iter().for_each(|deadline| request.set_timeout(deadline));
            let mut grpc = Grpc::with_origin(client, self.origin.clone()).max_decoding_message_size(LONGEST_RESPONSE);
            grpc.unary(request, PathAndQuery::from_static(method), ProstCodec::default()).await
        };
        let answer = self.within(limit, exchange).await?;
        answer.map(tonic::Response::into_inner).map_err(|status| self.fault(method, resource, &status))
    }

    fn fault(&self, method: &str, resource: &str, status: &Status) -> Fault {
        if let Some(source) = status.source() {
            let cause = format!("cannot reach Pub/Sub at {}: {}", self.host(), root_cause(source));
            return BrokerError::unavailable(cause).into();
        }
        let (code, method) = (status.code(), method.rsplit('/').next().unwrap_or(method));
        let cause = format!("Pub/Sub answered {method} of {resource} with {code:?}: {}", status.message());
        let error = match code {
            Code::Unauthenticated | Code::PermissionDenied => BrokerError::denied(cause),
            Code::InvalidArgument
            | Code::NotFound
            | Code::AlreadyExists
            | Code::FailedPrecondition
            | Code::OutOfRange
            | Code::Unimplemented => BrokerError::rejected(cause),
            _ => BrokerError::unavailable(cause),
        };
        Fault { code, error }
    }

    async fn by_name<A: Message + Default + 'static>(&self, method: &'static str, name: &str) -> Result<A, Fault> {
        self.call((method, name), Named { name: name.to_owned() }, LONG, None).await
    }

    /// Any verdict on a topic shows that Pub/Sub is there and knows who we are.
    pub async fn ask_about(&self, topic: &str) -> Result<(), Fault> {
        let request = Named { name: topic.to_owned() };
        let asked = self.call::<_, ()>((method!("Publisher/GetTopic"), topic), request, BRIEF, None).await;
        unless(Code::PermissionDenied, unless(Code::NotFound, asked)).map(drop)
    }

    pub async fn create_topic(&self, topic: &str) -> Result<(), Fault> {
        unless::<()>(Code::AlreadyExists, self.by_name(method!("Publisher/CreateTopic"), topic).await).map(drop)
    }

    pub async fn delete_topic(&self, topic: &str) -> Result<(), Fault> {
        unless::<()>(Code::NotFound, self.by_name(method!("Publisher/DeleteTopic"), topic).await).map(drop)
    }

    pub async fn has_subscriptions(&self, topic: &str) -> Result<bool, Fault> {
        let request = proto::ListTopicSubscriptionsRequest { topic: topic.to_owned(), page_size: 1 };
        let listed = self.call((method!("Publisher/ListTopicSubscriptions"), topic), request, BRIEF, None).await;
        let page: Option<proto::ListTopicSubscriptionsResponse> = unless(Code::NotFound, listed)?;
        Ok(page.is_some_and(|page| !page.subscriptions.is_empty()))
    }

    pub async fn publish(&self, topic: &str, messages: Vec<PubsubMessage>) -> Result<(), Fault> {
        let megabytes = messages.iter().map(|message| message.data.len()).sum::<usize>() >> 20;
        let (request, limit) =
            (proto::PublishRequest { topic: topic.to_owned(), messages }, BRIEF * (2 + megabytes as u32));
        self.call((method!("Publisher/Publish"), topic), request, limit, None).await
    }

    pub async fn subscription(&self, name: &str) -> Result<Option<Subscription>, Fault> {
        unless(Code::NotFound, self.by_name(method!("Subscriber/GetSubscription"), name).await)
    }

    pub async fn create_subscription(&self, wanted: &Subscription) -> Result<Subscription, Fault> {
        self.call((method!("Subscriber/CreateSubscription"), &wanted.name), wanted.clone(), LONG, None).await
    }

    pub async fn delete_subscription(&self, name: &str) -> Result<(), Fault> {
        unless::<()>(Code::NotFound, self.by_name(method!("Subscriber/DeleteSubscription"), name).await).map(drop)
    }

    /// Waits up to `wait` for messages; with `None`, not at all. Run it to its end: whatever is on its way to a
    /// pull that is dropped stays leased until the subscription's ack deadline.
    pub async fn pull(&self, name: &str, most: usize, wait: Option<Duration>) -> Result<Vec<ReceivedMessage>, Fault> {
        let request = proto::PullRequest {
            subscription: name.to_owned(),
            return_immediately: wait.is_none(),
            max_messages: most.min(BATCH) as i32,
        };
        let (began, limit) = (Instant::now(), wait.unwrap_or_default() + 2 * BRIEF);
        let pulled = match self.call((method!("Subscriber/Pull"), name), request, limit, wait).await {
            // A gRPC server may mark a deadline by resetting the stream.
            Err(Fault { code: Code::Unavailable, .. })
                if wait.is_some_and(|wait| (wait..wait + Duration::from_secs(1)).contains(&began.elapsed())) =>
            {
                return Ok(Vec::new());
            }
            pulled => pulled,
        };
        let pulled: Option<proto::PullResponse> = unless(Code::DeadlineExceeded, pulled)?;
        Ok(pulled.unwrap_or_default().received_messages)
    }

    /// Returns the ack ids that Pub/Sub refuses as no longer valid. Only a subscription with exactly-once delivery,
    /// or one that is gone, refuses any.
    pub async fn settle(&self, name: &str, ack_ids: &[String], how: Settlement) -> Result<Vec<String>, Fault> {
        let batches = ack_ids.chunks(BATCH).map(|batch| self.settle_batch(name, batch, how));
        Ok(try_join_all(batches).await?.concat())
    }

    async fn settle_batch(&self, name: &str, batch: &[String], how: Settlement) -> Result<Vec<String>, Fault> {
        let (subscription, ack_ids) = (name.to_owned(), batch.to_vec());
        let result = match how {
            Settlement::Acknowledge => {
                let request = proto::AcknowledgeRequest { subscription, ack_ids };
                self.call((method!("Subscriber/Acknowledge"), name), request, BRIEF, None).await
            }
            Settlement::Lease(lease) => {
                let ack_deadline_seconds = lease.as_secs() as i32;
                let request = proto::ModifyAckDeadlineRequest { subscription, ack_deadline_seconds, ack_ids };
                self.call((method!("Subscriber/ModifyAckDeadline"), name), request, BRIEF, None).await
            }
        };
        match result {
            Ok(()) => Ok(Vec::new()),
            // One stale id fails the request, so halving finds it.
            Err(Fault { code: Code::InvalidArgument, .. }) if batch.len() > 1 => {
                let (left, right) = batch.split_at(batch.len() / 2);
                let mut stale = Box::pin(self.settle_batch(name, left, how)).await?;
                stale.extend(Box::pin(self.settle_batch(name, right, how)).await?);
                Ok(stale)
            }
            Err(Fault { code: Code::InvalidArgument | Code::NotFound, .. }) => Ok(batch.to_vec()),
            Err(fault) => Err(fault),
        }
    }
}
