//! A gRPC client, and a gRPC app that the test answers for.

use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use pillion_proto::runtime::app_callback_alpha_server::{AppCallbackAlpha, AppCallbackAlphaServer};
use pillion_proto::runtime::app_callback_server::{AppCallback, AppCallbackServer};
use pillion_proto::runtime::dapr_client::DaprClient;
use pillion_proto::runtime::subscribe_topic_events_request_alpha1::SubscribeTopicEventsRequestType as Sent;
use pillion_proto::runtime::subscribe_topic_events_response_alpha1::SubscribeTopicEventsResponseType as Said;
pub use pillion_proto::runtime::topic_event_response::TopicEventResponseStatus as Verdict;
pub use pillion_proto::runtime::*;
use pillion_testkit::{PUBSUB, Sidecar, free_port, within};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::{Request, Response, Status, Streaming};

pub type Channel = Client<HttpConnector, Body>;

pub fn channel() -> Channel {
    Client::builder(TokioExecutor::new()).http2_only(true).build_http()
}

pub fn origin(port: u16) -> http::Uri {
    format!("http://127.0.0.1:{port}").parse().unwrap()
}

pub fn client(sidecar: &Sidecar) -> DaprClient<Channel> {
    DaprClient::with_origin(channel(), origin(sidecar.grpc_port))
}

pub fn publication(topic: &str, content_type: &str, data: impl Into<bytes::Bytes>) -> PublishEventRequest {
    let (pubsub_name, topic, data_content_type) = (PUBSUB.into(), topic.into(), content_type.into());
    PublishEventRequest { pubsub_name, topic, data: data.into(), data_content_type, ..Default::default() }
}

pub fn topic(name: &str) -> TopicSubscription {
    TopicSubscription { pubsub_name: PUBSUB.into(), topic: name.into(), ..Default::default() }
}

/// Serves HTTP/2 on a free port until the handle is dropped.
pub async fn serve<F>(
    handle: impl Fn(http::Request<hyper::body::Incoming>) -> F + Clone + Send + 'static,
) -> (u16, AbortOnDropHandle<()>)
where
    F: Future<Output = Result<http::Response<Body>, std::convert::Infallible>> + Send + 'static,
{
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    let server = tokio::spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            connections.spawn(server.serve_connection(TokioIo::new(socket), service_fn(handle.clone())));
        }
    });
    (port, AbortOnDropHandle::new(server))
}

pub struct Call<T, R> {
    pub request: Request<T>,
    pub answer: oneshot::Sender<Result<R, Status>>,
}

pub type EventCall = Call<TopicEventRequest, TopicEventResponse>;
pub type BulkCall = Call<TopicEventBulkRequest, TopicEventBulkResponse>;

impl EventCall {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.request.metadata().as_ref().get(name)?.to_str().ok()
    }

    pub fn say(self, verdict: Verdict) -> TopicEventRequest {
        self.answer.send(Ok(TopicEventResponse { status: verdict.into() })).unwrap();
        self.request.into_inner()
    }
}

impl BulkCall {
    pub fn succeed(self) -> Vec<TopicEventBulkRequestEntry> {
        let entries = self.request.into_inner().entries;
        let statuses =
            entries.iter().map(|entry| TopicEventBulkResponseEntry { entry_id: entry.entry_id.clone(), status: 0 });
        self.answer.send(Ok(TopicEventBulkResponse { statuses: statuses.collect() })).unwrap();
        entries
    }
}

/// Like the JavaScript SDK, it serves bulk only on the alpha method.
pub struct GrpcApp {
    pub port: u16,
    events: Mutex<mpsc::UnboundedReceiver<EventCall>>,
    bulks: Mutex<mpsc::UnboundedReceiver<BulkCall>>,
    _server: AbortOnDropHandle<()>,
}

struct Callback {
    subscriptions: Vec<TopicSubscription>,
    events: mpsc::UnboundedSender<EventCall>,
    bulks: mpsc::UnboundedSender<BulkCall>,
}

impl GrpcApp {
    pub async fn start(subscriptions: impl Into<Vec<TopicSubscription>>) -> Self {
        let ((events, event_calls), (bulks, bulk_calls)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let callback = Arc::new(Callback { subscriptions: subscriptions.into(), events, bulks });
        let (port, _server) = serve(move |request| match request.uri().path().contains("Alpha") {
            true => AppCallbackAlphaServer::from_arc(callback.clone()).call(request),
            false => AppCallbackServer::from_arc(callback.clone()).call(request),
        })
        .await;
        Self { port, events: event_calls.into(), bulks: bulk_calls.into(), _server }
    }

    pub async fn next_call(&self) -> EventCall {
        within("a call to the gRPC app", self.events.lock().await.recv()).await.unwrap()
    }

    pub async fn next_bulk(&self) -> BulkCall {
        within("a bulk call to the gRPC app", self.bulks.lock().await.recv()).await.unwrap()
    }

    pub async fn expect_no_call(&self) {
        assert!(tokio::time::timeout(crate::QUIET, self.next_call()).await.is_err(), "an unexpected call");
    }
}

async fn ask<T, R>(test: &mpsc::UnboundedSender<Call<T, R>>, request: Request<T>) -> Result<Response<R>, Status> {
    let (answer, answered) = oneshot::channel();
    drop(test.send(Call { request, answer }));
    answered.await.unwrap_or_else(|_| Err(Status::unknown("unanswered"))).map(Response::new)
}

#[tonic::async_trait]
impl AppCallback for Callback {
    async fn list_topic_subscriptions(
        &self,
        _: Request<()>,
    ) -> Result<Response<ListTopicSubscriptionsResponse>, Status> {
        Ok(Response::new(ListTopicSubscriptionsResponse { subscriptions: self.subscriptions.clone() }))
    }

    async fn on_topic_event(
        &self,
        request: Request<TopicEventRequest>,
    ) -> Result<Response<TopicEventResponse>, Status> {
        ask(&self.events, request).await
    }

    async fn on_bulk_topic_event(
        &self,
        _: Request<TopicEventBulkRequest>,
    ) -> Result<Response<TopicEventBulkResponse>, Status> {
        Err(Status::unimplemented("only the alpha method"))
    }
}

#[tonic::async_trait]
impl AppCallbackAlpha for Callback {
    async fn on_bulk_topic_event_alpha1(
        &self,
        request: Request<TopicEventBulkRequest>,
    ) -> Result<Response<TopicEventBulkResponse>, Status> {
        ask(&self.bulks, request).await
    }
}

/// A streaming subscription, which is cancelled when dropped.
pub struct Stream {
    requests: mpsc::UnboundedSender<Sent>,
    pub responses: Streaming<SubscribeTopicEventsResponseAlpha1>,
}

impl Stream {
    /// Returns the moment that the first response arrives.
    pub async fn open(sidecar: &Sidecar, topic: &str, metadata: &[(&str, &str)]) -> Result<Self, Status> {
        let (requests, mut receiver) = mpsc::unbounded_channel();
        let metadata = metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let initial = SubscribeTopicEventsRequestInitialAlpha1 {
            pubsub_name: PUBSUB.into(),
            topic: topic.into(),
            metadata,
            dead_letter_topic: None,
        };
        requests.send(Sent::InitialRequest(initial)).unwrap();
        let wrap = |sent| SubscribeTopicEventsRequestAlpha1 { subscribe_topic_events_request_type: Some(sent) };
        let outgoing = futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx).map(|sent| sent.map(wrap)));
        let mut stream =
            Self { requests, responses: client(sidecar).subscribe_topic_events_alpha1(outgoing).await?.into_inner() };
        assert!(matches!(stream.next().await?, Said::InitialResponse(_)));
        Ok(stream)
    }

    async fn next(&mut self) -> Result<Said, Status> {
        Ok(within("a message on the stream", self.responses.message())
            .await?
            .unwrap()
            .subscribe_topic_events_response_type
            .unwrap())
    }

    pub async fn next_event(&mut self) -> TopicEventRequest {
        let Said::EventMessage(event) = self.next().await.unwrap() else { panic!("a second initial response") };
        event
    }

    pub fn answer(&self, event: &TopicEventRequest, verdict: Verdict) {
        let status = Some(TopicEventResponse { status: verdict.into() });
        self.requests
            .send(Sent::EventProcessed(SubscribeTopicEventsRequestProcessedAlpha1 { id: event.id.clone(), status }))
            .unwrap();
    }
}

/// A text extension of an event.
pub fn extension<'a>(event: &'a TopicEventRequest, name: &str) -> Option<&'a str> {
    match event
        .extensions
        .as_ref()
        .expect("the .NET SDK reads extensions without a check")
        .fields
        .get(name)?
        .kind
        .as_ref()?
    {
        prost_types::value::Kind::StringValue(text) => Some(text),
        _ => None,
    }
}
