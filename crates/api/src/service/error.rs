//! Dapr's errors, each with its HTTP and its gRPC form. Programs match on these codes and messages.

use std::fmt::Display;
use std::time::Duration;

use http::StatusCode;
use pillion_core::{Metadata, duration};
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::{ErrorDetail, ErrorInfo, ResourceInfo, StatusExt};

use super::MOST_BULK_ENTRIES;

const DOMAIN: &str = "dapr.io";
/// gRPC clients refuse trailers of more than a few KiB, and would report that in place of the error.
const MOST_DETAIL_BYTES: usize = 1024;

#[derive(Debug)]
pub struct ApiError {
    pub http: StatusCode,
    pub grpc: Code,
    pub code: &'static str,
    pub message: String,
    details: Option<Box<Details>>,
}

#[derive(Debug)]
struct Details {
    pubsub: Option<String>,
    reason: String,
    metadata: Metadata,
}

impl ApiError {
    pub fn new(http: StatusCode, grpc: Code, code: &'static str, message: impl Into<String>) -> Self {
        Self { http, grpc, code, message: message.into(), details: None }
    }

    pub fn internal(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, Code::Internal, code, message)
    }

    pub fn invalid(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, Code::InvalidArgument, code, message)
    }

    pub fn malformed(message: impl Into<String>) -> Self {
        Self::invalid("ERR_MALFORMED_REQUEST", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted, "ERR_BODY_TOO_LARGE", message)
    }

    pub fn body_too_large(limit: usize) -> Self {
        Self::too_large(format!("the request is larger than {limit} bytes; send less, or raise --max-body-size"))
    }

    pub fn body_too_slow(limit: Duration) -> Self {
        let message = format!("the request's body did not arrive within {}", duration::format(limit));
        Self::new(StatusCode::REQUEST_TIMEOUT, Code::DeadlineExceeded, "ERR_BODY_TOO_SLOW", message)
    }

    pub fn too_many_entries() -> Self {
        Self::too_large(format!(
            "a bulk publish may have {MOST_BULK_ENTRIES} entries, and fewer if the request's own metadata is over 1 KiB; split it"
        ))
    }

    /// What daprd answers for a path that it does not serve, which it takes for a service invocation.
    pub fn unknown(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, Code::Unimplemented, "ERR_DIRECT_INVOKE", message)
    }

    pub fn denied_api() -> Self {
        Self::unknown("requested endpoint is not available: the Configuration's api rules deny it")
    }

    pub fn other_block(block: &str) -> Self {
        let message = format!("Pillion serves pub/sub, not {block}; pass such calls to a daprd with --forward-to");
        Self::new(StatusCode::NOT_IMPLEMENTED, Code::Unimplemented, "ERR_NOT_IMPLEMENTED", message)
    }

    pub fn to_json(&self) -> Value {
        let mut body = json!({ "errorCode": self.code, "message": self.message });
        let Some(Details { pubsub, reason, metadata }) = self.details.as_deref() else { return body };
        let kind = |name| format!("type.googleapis.com/google.rpc.{name}");
        let resource = pubsub.iter().map(|name| {
            json!({
                "@type": kind("ResourceInfo"),
                "resource_type": "pubsub",
                "resource_name": name,
                "owner": "",
                "description": self.message,
            })
        });
        let metadata = Some(metadata).filter(|metadata| !metadata.is_empty());
        let info = json!({ "@type": kind("ErrorInfo"), "domain": DOMAIN, "reason": reason, "metadata": metadata });
        body["details"] = resource.chain([info]).collect();
        body
    }
}

impl From<ApiError> for Status {
    fn from(ApiError { grpc, mut message, details, .. }: ApiError) -> Self {
        message.truncate(message.floor_char_boundary(MOST_DETAIL_BYTES));
        let Some(Details { pubsub, reason, metadata }) = details.map(|boxed| *boxed) else {
            return Self::new(grpc, message);
        };
        let mut room = MOST_DETAIL_BYTES;
        let fits = |(key, value): &(String, String)| {
            room.checked_sub(key.len() + value.len()).map(|left| room = left).is_some()
        };
        let info = ErrorInfo::new(
            reason,
            DOMAIN,
            metadata.into_iter().filter(fits).collect::<std::collections::HashMap<_, _>>(),
        );
        let resource = pubsub.map(|name| ErrorDetail::from(ResourceInfo::new("pubsub", name, "", &message)));
        Self::with_error_details_vec(grpc, message, resource.into_iter().chain([info.into()]))
    }
}

/// What a pub/sub request is about, and so are its errors.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub app_id: &'a str,
    pub pubsub: &'a str,
    pub topic: &'a str,
}

impl Target<'_> {
    pub fn no_name(self, metadata: &Metadata) -> ApiError {
        self.absent("ERR_PUBSUB_EMPTY", "pubsub name is empty".into(), "NAME_EMPTY", metadata)
    }

    pub fn not_found(self, metadata: &Metadata) -> ApiError {
        let message = format!("pubsub {} is not found", self.pubsub);
        let mut error = self.absent("ERR_PUBSUB_NOT_FOUND", message, "NOT_FOUND", metadata);
        error.details.iter_mut().for_each(|details| details.pubsub = None);
        error
    }

    pub fn no_topic(self, metadata: &Metadata) -> ApiError {
        let message = format!("topic is empty in pubsub {}", self.pubsub);
        self.absent("ERR_TOPIC_NAME_EMPTY", message, "TOPIC_NAME_EMPTY", metadata)
    }

    pub fn bad_metadata(self, cause: impl Display) -> ApiError {
        let message = format!("failed deserializing metadata. Error: {cause}");
        let error = ApiError::invalid("ERR_PUBSUB_REQUEST_METADATA", message);
        self.caused(error, "METADATA_DESERIALIZATION", ("topic", self.topic), cause)
    }

    pub fn bad_cloud_event(self, cause: impl Display) -> ApiError {
        let error = ApiError::invalid("ERR_PUBSUB_CLOUD_EVENTS_SER", format!("cannot create cloudevent: {cause}"));
        self.caused(error, "CLOUD_EVENT_CREATION", ("appID", self.app_id), cause)
    }

    pub fn forbidden(self) -> ApiError {
        let message = format!("topic {} is not allowed for app id {}", self.topic, self.app_id);
        let error = ApiError::new(StatusCode::FORBIDDEN, Code::PermissionDenied, "ERR_PUBSUB_FORBIDDEN", &message);
        self.caused(error, "FORBIDDEN", ("topic", self.topic), message)
    }

    pub fn not_published(self, cause: impl Display) -> ApiError {
        let message = format!("error when publishing to topic {} in pubsub {}: {cause}", self.topic, self.pubsub);
        let error = ApiError::internal("ERR_PUBSUB_PUBLISH_MESSAGE", message);
        self.caused(error, "PUBLISH_MESSAGE", ("topic", self.topic), cause)
    }

    pub fn bad_bulk_body(self, cause: impl Display) -> ApiError {
        self.bad_bulk("error when unmarshaling the request", ":", "UNMARSHAL_EVENTS", cause)
    }

    pub fn bad_bulk_event(self, cause: impl Display) -> ApiError {
        self.bad_bulk("error when marshalling cloud event envelope", ":", "MARSHAL_ENVELOPE", cause)
    }

    pub fn bad_entry_id(self) -> ApiError {
        let cause = "entryId is duplicated or not present for entry";
        self.bad_bulk("error marshaling events to bytes", ". error:", "MARSHAL_EVENTS", cause)
    }

    fn bad_bulk(self, what: &str, joint: &str, reason: &str, cause: impl Display) -> ApiError {
        let message = format!("{what} for topic {} pubsub {}{joint} {cause}", self.topic, self.pubsub);
        self.caused(ApiError::invalid("ERR_PUBSUB_EVENTS_SER", message), reason, ("appID", self.app_id), cause)
    }

    fn absent(self, code: &'static str, message: String, reason: &str, metadata: &Metadata) -> ApiError {
        self.detailed(
            ApiError::new(StatusCode::NOT_FOUND, Code::InvalidArgument, code, message),
            reason,
            metadata.clone(),
        )
    }

    fn caused(self, error: ApiError, reason: &str, (key, value): (&str, &str), cause: impl Display) -> ApiError {
        self.detailed(error, reason, [(key.into(), value.into()), ("error".into(), cause.to_string())].into())
    }

    fn detailed(self, error: ApiError, reason: &str, metadata: Metadata) -> ApiError {
        let details = Details { pubsub: Some(self.pubsub.into()), reason: format!("DAPR_PUBSUB_{reason}"), metadata };
        ApiError { details: Some(Box::new(details)), ..error }
    }
}
