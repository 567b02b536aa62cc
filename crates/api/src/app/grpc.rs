//! Calls to a gRPC app.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use async_trait::async_trait;
use http::{HeaderMap, HeaderValue};
use pillion_config::SubscriptionSpec;
use pillion_core::random_id;
use pillion_engine::meter::{Counter, Family, Meter, Timing};
use pillion_engine::{Answer, Call, Failure, Handler};
use pillion_proto::runtime::app_callback_alpha_client::AppCallbackAlphaClient;
use pillion_proto::runtime::app_callback_client::AppCallbackClient;
use pillion_proto::runtime::app_callback_health_check_client::AppCallbackHealthCheckClient;
use pillion_proto::runtime::topic_event_bulk_request_entry::Event;
use pillion_proto::runtime::*;
use tokio::sync::watch;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response, Status};
use tonic_types::StatusExt;

use super::dialer::{Dialer, TransportError};
use super::{AppSettings, Channel, SEE_PROTOCOL, bulk, excerpt, headers, http2, subscriptions};
use crate::grpc::event;
use crate::observe::code_name;
use crate::{TOKEN_HEADER, root_cause};

const ON_EVENT: &str = "/dapr.proto.runtime.v1.AppCallback/OnTopicEvent";
const ON_BULK: &str = "/dapr.proto.runtime.v1.AppCallback/OnBulkTopicEvent";
const ON_BULK_ALPHA: &str = "/dapr.proto.runtime.v1.AppCallbackAlpha/OnBulkTopicEventAlpha1";

pub struct GrpcApp {
    dialer: Arc<Dialer>,
    channel: http2::Channel,
    token: Option<HeaderValue>,
    /// Some SDKs serve only the alpha method for bulk. The one that last worked is tried first.
    bulk_is_alpha: AtomicBool,
    calls: Family<Timing, 2>,
    probes: Family<Counter, 1>,
}

impl GrpcApp {
    pub fn new(settings: &AppSettings, dialer: Arc<Dialer>, meter: &Meter) -> Self {
        Self {
            channel: http2::Channel::new(dialer.clone(), settings.protocol.has_tls()),
            dialer,
            token: settings.token.clone(),
            bulk_is_alpha: AtomicBool::new(false),
            calls: meter.timings(
                ["dapr_grpc_io_client_completed_rpcs", "dapr_grpc_io_client_roundtrip_latency"],
                "Calls to a gRPC app",
                ["grpc_client_method", "grpc_client_status"],
            ),
            probes: meter.counters(
                "dapr_grpc_io_healthprobes_completed_count",
                "Health probes of a gRPC app",
                ["grpc_client_status"],
            ),
        }
    }

    fn request<T>(&self, message: T, call: &Call, bulk: bool) -> Request<T> {
        let mut headers = HeaderMap::with_capacity(12);
        headers.extend(self.token.clone().map(|token| (TOKEN_HEADER, token)));
        headers::add(&mut headers, call, true, bulk);
        Request::from_parts(MetadataMap::from_headers(headers), Default::default(), message)
    }

    /// The error is what a failed call means for every message in it.
    fn outcome<T>(&self, method: &str, start: Instant, result: Result<Response<T>, Status>) -> Result<T, Answer> {
        let code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
        self.calls.record([method, &code_name(code)], start.elapsed());
        result.map(Response::into_inner).map_err(|status| match status.source() {
            Some(cause) => {
                cause.downcast_ref::<TransportError>().map_or_else(|| Answer::failed(described(&status)), Answer::from)
            }
            None if code == Code::Unimplemented => Answer::NoHandler(described(&status)),
            None => Answer::Failed(Failure {
                status: Some(pillion_engine::Status::Grpc(code as u16)),
                retry_after: status.get_details_retry_info().and_then(|info| info.retry_delay),
                response: described(&status),
            }),
        })
    }

    async fn send_bulk(
        &self,
        request: Request<TopicEventBulkRequest>,
        alpha: bool,
    ) -> Result<TopicEventBulkResponse, Answer> {
        let (channel, start) = (self.channel.clone(), Instant::now());
        match alpha {
            true => self.outcome(
                ON_BULK_ALPHA,
                start,
                AppCallbackAlphaClient::new(channel).on_bulk_topic_event_alpha1(request).await,
            ),
            false => self.outcome(ON_BULK, start, AppCallbackClient::new(channel).on_bulk_topic_event(request).await),
        }
    }
}

#[async_trait]
impl Handler for GrpcApp {
    async fn call(&self, call: &Call<'_>) -> Answer {
        let answered = async {
            let (request, start) = (self.request(event::topic_event(call)?, call, false), Instant::now());
            self.outcome(ON_EVENT, start, AppCallbackClient::new(self.channel.clone()).on_topic_event(request).await)
        };
        answered.await.map_or_else(|answer| answer, |response| event::answer(response.status))
    }

    async fn call_bulk(&self, calls: &[Call<'_>]) -> Vec<Answer> {
        let (mut request, mut undecodable) = bulk_request(calls);
        let alpha = self.bulk_is_alpha.load(Ordering::Relaxed);
        let mut result = match request.entries.is_empty() {
            true => Ok(TopicEventBulkResponse::default()),
            false => self.send_bulk(self.request(request, &calls[0], true), alpha).await,
        };
        if matches!(result, Err(Answer::NoHandler(_))) {
            self.bulk_is_alpha.store(!alpha, Ordering::Relaxed);
            (request, undecodable) = bulk_request(calls);
            result = self.send_bulk(self.request(request, &calls[0], true), !alpha).await;
        }
        let mut answers = match result {
            Ok(response) => bulk::in_order(
                calls,
                response.statuses.into_iter().map(|entry| (entry.entry_id, event::answer(entry.status))),
            ),
            Err(answer) => vec![answer; calls.len()],
        };
        undecodable.into_iter().for_each(|(index, answer)| answers[index] = answer);
        answers
    }

    fn presence(&self) -> watch::Receiver<bool> {
        self.dialer.presence.watch()
    }
}

#[async_trait]
impl Channel for GrpcApp {
    async fn subscriptions(&self) -> Result<Vec<Result<SubscriptionSpec, String>>, String> {
        let mut request = Request::new(());
        request.metadata_mut().as_mut().extend(self.token.clone().map(|token| (TOKEN_HEADER, token)));
        match AppCallbackClient::new(self.channel.clone()).list_topic_subscriptions(request).await {
            Ok(response) => {
                Ok(response.into_inner().subscriptions.into_iter().map(subscriptions::from_grpc).map(Ok).collect())
            }
            Err(status) if status.code() == Code::Unimplemented && status.source().is_none() => Ok(Vec::new()),
            Err(status) if status.source().is_some() => Err(format!("{}; {SEE_PROTOCOL}", described(&status))),
            Err(status) => Err(format!("ListTopicSubscriptions gave {}", described(&status))),
        }
    }

    async fn probe(&self, _path: &str) -> Result<(), String> {
        let result = AppCallbackHealthCheckClient::new(self.channel.clone()).health_check(()).await;
        self.probes.count([&code_name(result.as_ref().map_or_else(Status::code, |_| Code::Ok))]);
        result.map(drop).map_err(|status| format!("HealthCheck gave {}", described(&status)))
    }
}

/// Also the index and the answer of each call that has no protobuf form, and is left out.
fn bulk_request(calls: &[Call]) -> (TopicEventBulkRequest, Vec<(usize, Answer)>) {
    let (mut entries, mut undecodable) = (Vec::with_capacity(calls.len()), Vec::new());
    for (index, call) in calls.iter().enumerate() {
        match if call.raw {
            Ok(Event::Bytes(call.message.body.clone()))
        } else {
            event::cloud_event(call).map(Event::CloudEvent)
        } {
            Ok(event) => entries.push(TopicEventBulkRequestEntry {
                entry_id: call.id.to_string(),
                content_type: bulk::content_type(call).into(),
                metadata: bulk::entry_metadata(call),
                event: Some(event),
            }),
            Err(answer) => undecodable.push((index, answer)),
        }
    }
    let first = &calls[0];
    let request = TopicEventBulkRequest {
        id: random_id().to_string(),
        entries,
        metadata: bulk::request_metadata(first),
        topic: first.topic.into(),
        pubsub_name: first.pubsub.into(),
        r#type: bulk::BULK_EVENT_TYPE.into(),
        path: first.path.into(),
    };
    (request, undecodable)
}

fn described(status: &Status) -> String {
    match status.source() {
        Some(cause) => root_cause(cause),
        None => {
            format!("gRPC {} {}", code_name(status.code()), excerpt(status.message().as_bytes())).trim_end().to_owned()
        }
    }
}
