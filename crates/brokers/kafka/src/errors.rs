//! Sorting librdkafka's errors into the contract's kinds.

use pillion_core::{BrokerError, ErrorKind};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub fn code(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        error => error.rdkafka_error_code().unwrap_or(Code::Fail),
    }
}

pub fn kind(code: Code) -> ErrorKind {
    match code {
        Code::Authentication
        | Code::SSL
        | Code::SaslAuthenticationFailed
        | Code::UnsupportedSASLMechanism
        | Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::PolicyViolation => ErrorKind::Denied,
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidTopic
        | Code::InvalidRecord
        | Code::InvalidConfig
        | Code::InvalidRequest
        | Code::InvalidGroupId
        | Code::InvalidTimestamp
        | Code::InvalidSessionTimeout
        | Code::InvalidRequiredAcks
        | Code::InconsistentGroupProtocol
        | Code::OffsetMetadataTooLarge
        | Code::UnsupportedCompressionType
        | Code::UnsupportedFeature
        | Code::UnknownPartition => ErrorKind::Rejected,
        _ => ErrorKind::Unavailable,
    }
}

/// The client gave up by itself, so what went wrong with its connection says more.
pub fn is_silence(code: Code) -> bool {
    use Code::*;
    matches!(code, BrokerTransportFailure | AllBrokersDown | OperationTimedOut | MessageTimedOut | TimedOutQueue)
        || matches!(code, WaitingForCoordinator | PurgeQueue)
}

/// `doing` completes "cannot ...".
pub fn explain(address: &str, doing: &str, code: Code) -> BrokerError {
    let remedy = match code {
        Code::UnknownTopic | Code::UnknownTopicOrPartition => "; create the topic, or run `pillion provision`",
        Code::UnknownPartition => "; partitionNumber must be below the topic's number of partitions",
        Code::InvalidSessionTimeout => "; sessionTimeout must be within the broker's limits, 6s to 30m by default",
        Code::InconsistentGroupProtocol => "; give every member the same consumerGroupRebalanceStrategy",
        Code::MessageSizeTooLarge => "; raise the topic's max.message.bytes",
        _ => "",
    };
    BrokerError { kind: kind(code), cause: format!("Kafka at {address}: cannot {doing}: {code}{remedy}") }
}
