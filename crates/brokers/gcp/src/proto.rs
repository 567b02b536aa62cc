//! The messages of `google.pubsub.v1`, as far as this driver uses them.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use prost_types::{Duration, Timestamp};

pub type Attributes = BTreeMap<String, String>;

/// A `Topic` without settings, and every request that only names a topic or a subscription.
#[derive(Message)]
pub struct Named {
    #[prost(string, tag = 1)]
    pub name: String,
}

#[derive(Clone, Message)]
pub struct PubsubMessage {
    #[prost(bytes = "bytes", tag = 1)]
    pub data: Bytes,
    #[prost(btree_map = "string, string", tag = 2)]
    pub attributes: Attributes,
    #[prost(string, tag = 3)]
    pub message_id: String,
    #[prost(message, optional, tag = 4)]
    pub publish_time: Option<Timestamp>,
    #[prost(string, tag = 5)]
    pub ordering_key: String,
}

#[derive(Message)]
pub struct PublishRequest {
    #[prost(string, tag = 1)]
    pub topic: String,
    #[prost(message, repeated, tag = 2)]
    pub messages: Vec<PubsubMessage>,
}

#[derive(Message)]
pub struct ListTopicSubscriptionsRequest {
    #[prost(string, tag = 1)]
    pub topic: String,
    #[prost(int32, tag = 2)]
    pub page_size: i32,
}

#[derive(Message)]
pub struct ListTopicSubscriptionsResponse {
    #[prost(string, repeated, tag = 1)]
    pub subscriptions: Vec<String>,
}

#[derive(Clone, Message)]
pub struct Subscription {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub topic: String,
    #[prost(int32, tag = 5)]
    pub ack_deadline_seconds: i32,
    #[prost(message, optional, tag = 8)]
    pub message_retention_duration: Option<Duration>,
    #[prost(bool, tag = 10)]
    pub enable_message_ordering: bool,
    #[prost(message, optional, tag = 11)]
    pub expiration_policy: Option<ExpirationPolicy>,
    #[prost(string, tag = 12)]
    pub filter: String,
    #[prost(message, optional, tag = 13)]
    pub dead_letter_policy: Option<DeadLetterPolicy>,
}

#[derive(Clone, Message)]
pub struct ExpirationPolicy {
    /// `None` means never.
    #[prost(message, optional, tag = 1)]
    pub ttl: Option<Duration>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeadLetterPolicy {
    #[prost(string, tag = 1)]
    pub dead_letter_topic: String,
    #[prost(uint32, tag = 2)]
    pub max_delivery_attempts: u32,
}

#[derive(Message)]
pub struct PullRequest {
    #[prost(string, tag = 1)]
    pub subscription: String,
    #[prost(bool, tag = 2)]
    pub return_immediately: bool,
    #[prost(int32, tag = 3)]
    pub max_messages: i32,
}

#[derive(Message)]
pub struct PullResponse {
    #[prost(message, repeated, tag = 1)]
    pub received_messages: Vec<ReceivedMessage>,
}

#[derive(Message)]
pub struct ReceivedMessage {
    #[prost(string, tag = 1)]
    pub ack_id: String,
    #[prost(message, required, tag = 2)]
    pub message: PubsubMessage,
}

#[derive(Message)]
pub struct AcknowledgeRequest {
    #[prost(string, tag = 1)]
    pub subscription: String,
    #[prost(string, repeated, tag = 2)]
    pub ack_ids: Vec<String>,
}

#[derive(Message)]
pub struct ModifyAckDeadlineRequest {
    #[prost(string, tag = 1)]
    pub subscription: String,
    #[prost(int32, tag = 3)]
    pub ack_deadline_seconds: i32,
    #[prost(string, repeated, tag = 4)]
    pub ack_ids: Vec<String>,
}
