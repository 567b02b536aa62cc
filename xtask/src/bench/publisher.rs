//! A publisher: one call at a time, each confirmed.

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use pillion_proto::runtime::{BulkPublishRequest, BulkPublishRequestEntry, BulkPublishResponse, PublishEventRequest};
use tokio::net::{TcpStream, UnixStream};

use super::http1::{Connection, Socket};
use super::http2::Channel;
use super::payload::{PROBE, Payloads, excerpt};
use super::scenario::{Feature, PUBSUB, Protocol, Scenario, TOKEN};

const PUBLISH: &str = "http://localhost/dapr.proto.runtime.v1.Dapr/PublishEvent";
const BULK_PUBLISH: &str = "http://localhost/dapr.proto.runtime.v1.Dapr/BulkPublishEvent";
const JSON: &str = "application/json";

/// Where a sidecar listens.
#[derive(Clone)]
pub struct Api {
    pub http_port: u16,
    pub grpc_port: u16,
    pub http_socket: PathBuf,
}

impl Api {
    pub async fn channel(&self) -> Result<Channel> {
        Channel::open(connect(self.grpc_port).await?).await
    }

    pub async fn publishers(&self, scenario: &Scenario, count: usize) -> Result<Vec<Publisher>> {
        let topic = scenario.topic;
        if matches!(scenario.protocol, Protocol::Grpc | Protocol::Stream) {
            return Ok(std::iter::repeat_n(self.channel().await?, count)
                .map(|channel| Publisher::Grpc(channel, topic))
                .collect());
        }
        let token =
            if scenario.feature == Feature::Tokens { format!("dapr-api-token: {TOKEN}\r\n") } else { String::new() };
        let head = |topic| {
            format!("/{PUBSUB}/{topic} HTTP/1.1\r\nhost: localhost\r\n{token}content-type: {JSON}\r\ncontent-length: ")
        };
        let heads: Arc<[String]> = scenario.topic_names().map(head).collect();
        let mut publishers = Vec::new();
        for _ in 0..count {
            let socket: Box<dyn Socket> = match scenario.feature {
                Feature::UnixSocket => Box::new(UnixStream::connect(&self.http_socket).await?),
                _ => Box::new(connect(self.http_port).await?),
            };
            let (connection, heads) = (Connection::new(socket), heads.clone());
            publishers.push(Publisher::Http(Http { connection, heads, body: Vec::new(), request: Vec::new() }));
        }
        Ok(publishers)
    }
}

pub async fn connect(port: u16) -> Result<TcpStream> {
    let socket = TcpStream::connect((std::net::Ipv4Addr::LOCALHOST, port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

pub enum Publisher {
    Http(Http),
    /// With its topic.
    Grpc(Channel, &'static str),
}

impl Publisher {
    pub async fn probe(&mut self) -> Result<()> {
        self.publish_one(0, |body| body.extend(PROBE)).await
    }

    /// More than one number makes it a bulk publish.
    pub async fn publish(&mut self, payloads: &Payloads, numbers: Range<usize>) -> Result<()> {
        match self {
            _ if numbers.len() == 1 => {
                self.publish_one(numbers.start, |body| payloads.write(numbers.start, body)).await
            }
            Self::Http(http) => {
                for number in numbers.clone() {
                    let before = if number == numbers.start { '[' } else { ',' };
                    write!(http.body, r#"{before}{{"entryId":"{number}","contentType":"{JSON}","event":"#)?;
                    payloads.write(number, &mut http.body);
                    http.body.push(b'}');
                }
                http.body.push(b']');
                http.post("/v1.0/publish/bulk", 0).await
            }
            Self::Grpc(channel, topic) => {
                let entries = numbers.map(|number| {
                    let mut event = Vec::new();
                    payloads.write(number, &mut event);
                    let (entry_id, content_type) = (number.to_string(), JSON.into());
                    BulkPublishRequestEntry { entry_id, event: event.into(), content_type, ..Default::default() }
                });
                let (pubsub_name, topic) = (PUBSUB.into(), topic.to_string());
                let request =
                    BulkPublishRequest { pubsub_name, topic, entries: entries.collect(), ..Default::default() };
                let failed = channel.call::<BulkPublishResponse>(BULK_PUBLISH, &request).await?.failed_entries;
                ensure!(failed.is_empty(), "a bulk publish failed: {:?}", failed[0]);
                Ok(())
            }
        }
    }

    async fn publish_one(&mut self, number: usize, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        match self {
            Self::Http(http) => {
                write(&mut http.body);
                http.post("/v1.0/publish", number).await
            }
            Self::Grpc(channel, topic) => {
                let mut data = Vec::new();
                write(&mut data);
                let request = PublishEventRequest {
                    pubsub_name: PUBSUB.into(),
                    topic: topic.to_string(),
                    data: data.into(),
                    data_content_type: JSON.into(),
                    ..Default::default()
                };
                channel.call(PUBLISH, &request).await
            }
        }
    }
}

pub struct Http {
    connection: Connection,
    /// For each topic, from the component's name in the path to the value of `content-length`.
    heads: Arc<[String]>,
    body: Vec<u8>,
    request: Vec<u8>,
}

impl Http {
    /// Sends `body` to the topic whose turn it is at this number, and empties it.
    async fn post(&mut self, api: &str, number: usize) -> Result<()> {
        self.request.clear();
        write!(self.request, "POST {api}{}{}\r\n\r\n", self.heads[number % self.heads.len()], self.body.len())?;
        self.request.append(&mut self.body);
        self.connection.send(&self.request).await?;
        let (status, body) = self.connection.response().await?;
        ensure!(status == 204, "a publish was answered with {status}: {}", excerpt(&body));
        Ok(())
    }
}
