//! The subscribing app, on each protocol, and the collector of spans. It answers SUCCESS at once.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, bail};
use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Request, Response};
use memchr::memmem::{self, Finder};
use pillion_proto::runtime::subscribe_topic_events_request_alpha1::SubscribeTopicEventsRequestType as Sent;
use pillion_proto::runtime::subscribe_topic_events_response_alpha1::SubscribeTopicEventsResponseType as Received;
use pillion_proto::runtime::topic_event_bulk_request_entry::Event;
use pillion_proto::runtime::{self as dapr, TopicEventResponse};
use tokio::net::{TcpListener, TcpStream};

use super::http1;
use super::http2::{self, Channel, frame, unframe};
use super::ledger::Ledger;
use super::scenario::{Feature, PUBSUB, Protocol, ROUTE, Scenario};

const STREAM: &str = "http://localhost/dapr.proto.runtime.v1.Dapr/SubscribeTopicEventsAlpha1";
const UNIMPLEMENTED: u16 = 12;

#[derive(Clone)]
pub struct App {
    pub scenario: &'static Scenario,
    pub ledger: Arc<Ledger>,
}

impl App {
    /// A broken connection is no fault in itself: the ledger shows whether a message suffered.
    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            match self.scenario.protocol {
                Protocol::Http => tokio::spawn(self.clone().serve_http1(socket)),
                _ => tokio::spawn(self.clone().serve_http2(socket)),
            };
        }
    }

    async fn serve_http1(self, socket: TcpStream) -> Result<()> {
        let mut connection = http1::Connection::new(Box::new(socket));
        let mut response = Vec::new();
        loop {
            let request = connection.request().await?;
            let answer = self.answer_http(&request.path, request.has_token, &request.body);
            drop(request);
            response.clear();
            response.extend(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: ");
            for part in [answer.len().to_string().as_bytes(), b"\r\n\r\n", &answer] {
                response.extend(part);
            }
            connection.send(&response).await?;
        }
    }

    fn answer_http(&self, path: &str, has_token: bool, body: &[u8]) -> Bytes {
        match path {
            ROUTE => {
                if self.scenario.feature == Feature::Tokens && !has_token {
                    self.ledger.note(Err(anyhow!("a delivery lacks the app token")));
                }
                self.ledger.receive(body);
                if self.scenario.feature == Feature::Bulk {
                    bulk_answer(body)
                } else {
                    r#"{"status":"SUCCESS"}"#.into()
                }
            }
            "/v1/traces" => {
                // Each publish and each delivery span has this attribute once.
                self.ledger.state().spans += memmem::find_iter(body, "messaging.system").count();
                "{}".into()
            }
            "/dapr/subscribe" => "[]".into(),
            "/dapr/config" => "{}".into(),
            _ => {
                self.ledger.note(Err(anyhow!("a call went to {path:?}, not to {ROUTE}")));
                Bytes::new()
            }
        }
    }

    async fn serve_http2(self, socket: TcpStream) -> Result<()> {
        let mut connection = http2::accept(socket).await?;
        while let Some((request, respond)) = connection.accept().await.transpose()? {
            tokio::spawn(self.clone().serve_call(request, respond));
        }
        Ok(())
    }

    async fn serve_call(self, mut request: Request<RecvStream>, mut respond: SendResponse<Bytes>) -> Result<()> {
        let body = http2::read_to_end(request.body_mut()).await?;
        let path = request.uri().path();
        let head = |content_type| Response::builder().header("content-type", content_type).body(());
        if self.scenario.protocol == Protocol::H2c {
            let answer = self.answer_http(path, false, &body);
            return Ok(respond.send_response(head("application/json")?, false)?.send_data(answer, true)?);
        }
        let mut response = respond.send_response(head("application/grpc")?, false)?;
        let Some(answer) = self.answer_grpc(path, body)? else {
            return Ok(response.send_trailers(http2::status(UNIMPLEMENTED))?);
        };
        response.send_data(answer, false)?;
        Ok(response.send_trailers(http2::status(0))?)
    }

    fn answer_grpc(&self, path: &str, body: Bytes) -> Result<Option<Bytes>> {
        Ok(match path.rsplit('/').next() {
            Some("OnTopicEvent") => {
                self.ledger.receive(&unframe::<dapr::TopicEventRequest>(body)?.data);
                Some(frame(&TopicEventResponse::default()))
            }
            Some("OnBulkTopicEvent") => {
                let statuses = unframe::<dapr::TopicEventBulkRequest>(body)?.entries.into_iter().map(|entry| {
                    if let Some(Event::CloudEvent(event)) = &entry.event {
                        self.ledger.receive(&event.data);
                    }
                    dapr::TopicEventBulkResponseEntry { entry_id: entry.entry_id, ..Default::default() }
                });
                Some(frame(&dapr::TopicEventBulkResponse { statuses: statuses.collect() }))
            }
            Some("ListTopicSubscriptions") => Some(frame(&dapr::ListTopicSubscriptionsResponse::default())),
            _ => None,
        })
    }

    /// Subscribes by a stream, and returns only when that fails or ends.
    pub async fn stream(&self, mut channel: Channel) -> Result<()> {
        let (response, mut requests) = channel.start(STREAM).await?;
        let mut send = |request| {
            let request =
                dapr::SubscribeTopicEventsRequestAlpha1 { subscribe_topic_events_request_type: Some(request) };
            requests.send_data(frame(&request), false)
        };
        send(Sent::InitialRequest(dapr::SubscribeTopicEventsRequestInitialAlpha1 {
            pubsub_name: PUBSUB.into(),
            topic: self.scenario.topic.into(),
            ..Default::default()
        }))?;
        let (mut body, mut input) = (response.await?.into_body(), BytesMut::new());
        while let Some(data) = http2::read(&mut body).await? {
            input.extend_from_slice(&data);
            while let Some(framed) = http2::next_frame(&mut input) {
                let response: dapr::SubscribeTopicEventsResponseAlpha1 = unframe(framed)?;
                if let Some(Received::EventMessage(event)) = response.subscribe_topic_events_response_type {
                    self.ledger.receive(&event.data);
                    let (id, status) = (event.id, Some(TopicEventResponse::default()));
                    send(Sent::EventProcessed(dapr::SubscribeTopicEventsRequestProcessedAlpha1 { id, status }))?;
                }
            }
        }
        bail!("the sidecar ended the stream")
    }
}

fn bulk_answer(body: &[u8]) -> Bytes {
    static ENTRY_ID: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""entryId":""#));
    let statuses = ENTRY_ID.find_iter(body).map(|at| {
        let id = body[at + ENTRY_ID.needle().len()..].split(|byte| *byte == b'"').next().unwrap_or_default();
        format!(r#"{{"entryId":"{}","status":"SUCCESS"}}"#, String::from_utf8_lossy(id))
    });
    format!(r#"{{"statuses":[{}]}}"#, statuses.collect::<Vec<_>>().join(",")).into()
}
