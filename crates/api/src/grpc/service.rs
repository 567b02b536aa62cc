//! The methods of the `Dapr` service that are ours.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use pillion_proto::runtime::dapr_server::Dapr;
use pillion_proto::runtime::*;
use tonic::metadata::MetadataMap;
use tonic::{Extensions, Request, Response, Status, Streaming};

use super::DAPR;
use crate::intake::Share;
use crate::observe::{GRPC_TRACE_BIN, RequestTrace, trace_bin_value};
use crate::service::{Api, ApiError, BulkEntry};

pub struct DaprService(pub Arc<Api>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Dapr for DaprService {
    type SubscribeTopicEventsAlpha1Stream = BoxStream<'static, Result<SubscribeTopicEventsResponseAlpha1, Status>>;

    async fn publish_event(&self, request: Request<PublishEventRequest>) -> Answer<()> {
        let (headers, extensions, PublishEventRequest { pubsub_name, topic, data, data_content_type, metadata }) =
            request.into_parts();
        let trace = self.start_trace(&headers)?;
        let result = async {
            self.0
                .publish_to(&pubsub_name, &topic, metadata)?
                .one(share(&extensions), data, &data_content_type, &trace)
                .await
        }
        .await;
        self.published("PublishEvent", &topic, &headers, trace, result)
    }

    async fn bulk_publish_event(&self, request: Request<BulkPublishRequest>) -> Answer<BulkPublishResponse> {
        self.bulk_publish("BulkPublishEvent", request).await
    }

    async fn bulk_publish_event_alpha1(&self, request: Request<BulkPublishRequest>) -> Answer<BulkPublishResponse> {
        self.bulk_publish("BulkPublishEventAlpha1", request).await
    }

    async fn subscribe_topic_events_alpha1(
        &self,
        request: Request<Streaming<SubscribeTopicEventsRequestAlpha1>>,
    ) -> Answer<Self::SubscribeTopicEventsAlpha1Stream> {
        Ok(Response::new(super::stream::open(self.0.clone(), request.into_inner())))
    }

    async fn get_metadata(&self, _: Request<GetMetadataRequest>) -> Answer<GetMetadataResponse> {
        Ok(Response::new(self.0.metadata()))
    }

    async fn set_metadata(&self, request: Request<SetMetadataRequest>) -> Answer<()> {
        let SetMetadataRequest { key, value } = request.into_inner();
        self.answer(self.0.set_metadata(key, value))
    }

    async fn get_secret(&self, request: Request<GetSecretRequest>) -> Answer<GetSecretResponse> {
        let GetSecretRequest { store_name, key, metadata } = request.get_ref();
        match &self.0.forward {
            Some(forward) if self.0.forwards_secrets_of(store_name) => forward.client().get_secret(request).await,
            _ => self.answer(self.0.secret(store_name, key, metadata).await.map(|data| GetSecretResponse { data })),
        }
    }

    async fn get_bulk_secret(&self, request: Request<GetBulkSecretRequest>) -> Answer<GetBulkSecretResponse> {
        let GetBulkSecretRequest { store_name: store, metadata } = request.get_ref();
        match &self.0.forward {
            Some(forward) if self.0.forwards_secrets_of(store) => forward.client().get_bulk_secret(request).await,
            _ => self.answer(self.0.all_secrets(store, metadata).await.map(|all| GetBulkSecretResponse {
                data: all.into_iter().map(|(key, secrets)| (key, SecretResponse { secrets })).collect(),
            })),
        }
    }

    async fn shutdown(&self, request: Request<ShutdownRequest>) -> Answer<()> {
        self.0.shut_down(request.metadata().as_ref());
        Ok(Response::new(()))
    }
}

fn share(extensions: &Extensions) -> &Share {
    extensions.get::<Arc<Share>>().expect("every publish is taken in before it is served")
}

impl DaprService {
    /// A partial failure is an error, as in daprd: an app that never reads `failedEntries` must not lose them.
    async fn bulk_publish(&self, method: &str, request: Request<BulkPublishRequest>) -> Answer<BulkPublishResponse> {
        let (headers, extensions, BulkPublishRequest { pubsub_name, topic, entries, metadata }) = request.into_parts();
        let trace = self.start_trace(&headers)?;
        let entry = |BulkPublishRequestEntry { entry_id, event, content_type, metadata }| BulkEntry {
            id: entry_id,
            payload: event,
            content_type,
            metadata,
        };
        let result = async {
            let publish = self.0.publish_to(&pubsub_name, &topic, metadata)?;
            let (target, total) = (publish.target, entries.len());
            let failed = publish
                .bulk(
                    share(&extensions),
                    entries.into_iter().map(entry).collect(),
                    &trace,
                    &format!("/{DAPR}/{method}/"),
                )
                .await?;
            let Some(first) = failed.first() else { return Ok(BulkPublishResponse::default()) };
            let ids: Vec<_> = failed.iter().map(|entry| &entry.id).collect();
            Err(target.not_published(format_args!("{}; {} of {total} entries failed: {ids:?}", first.error, ids.len())))
        }
        .await;
        self.published(method, &topic, &headers, trace, result)
    }

    fn start_trace(&self, headers: &MetadataMap) -> Result<RequestTrace, Status> {
        Ok(RequestTrace::start(self.0.engine.tracer(), headers.as_ref())?)
    }

    fn published<T>(
        &self,
        method: &str,
        topic: &str,
        headers: &MetadataMap,
        trace: RequestTrace,
        result: Result<T, ApiError>,
    ) -> Answer<T> {
        let context = trace.context();
        if trace.is_recorded() {
            let name = format!("/{DAPR}/{method}");
            let attributes = [("rpc.service", "Dapr"), ("dapr.protocol", "grpc"), ("dapr.api", &name)];
            trace.finish(&name, topic, &attributes, headers.as_ref(), result.as_ref().err());
        }
        let mut response = self.answer(result)?;
        if let Some(context) = context {
            response.metadata_mut().as_mut().insert(GRPC_TRACE_BIN, trace_bin_value(context));
        }
        Ok(response)
    }

    fn answer<T>(&self, result: Result<T, ApiError>) -> Answer<T> {
        Ok(Response::new(result.inspect_err(|error| self.0.count_error(error))?))
    }
}
