//! Dialling a server and signing in.

use std::fmt;
use std::time::Duration;

use amq_protocol::auth::Credentials;
use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{AMQPMethod, Open, Start, StartOk, TuneOk};
use amq_protocol::types::{AMQPValue, FieldTable};
use amq_protocol::uri::AMQPUri;
use pillion_tls::Tls;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::frames::{FRAME_MAX, Reader, put};
use super::{Fault, Result};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// The least that AMQP allows.
const FRAME_MIN: usize = 4096;

pub struct Server {
    pub uri: AMQPUri,
    pub tls: Option<Tls>,
    pub heartbeat_seconds: u16,
    pub client_name: Option<String>,
    /// The least time between losing a connection and dialling again.
    pub reconnect_wait: Duration,
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Wire {
    pub socket: Box<dyn Socket>,
    pub reader: Reader,
}

/// What both sides have agreed on.
#[derive(Clone, Copy)]
pub struct Terms {
    pub frame_max: usize,
    pub channel_max: u16,
    /// The server's major and minor version.
    pub version: (u32, u32),
}

impl Server {
    pub(super) async fn dial(&self) -> Result<(Wire, Terms)> {
        let limit = self.uri.query.connection_timeout.map_or(DIAL_TIMEOUT, Duration::from_millis);
        let late = || Fault::passing(format!("no answer within {}", pillion_core::duration::format(limit)));
        let result = tokio::time::timeout(limit, self.sign_in()).await.unwrap_or_else(|_| Err(late()));
        result.map_err(|fault| Fault { text: format!("cannot connect to {self}: {}", fault.text), ..fault })
    }

    async fn sign_in(&self) -> Result<(Wire, Terms)> {
        let mut wire = Wire { socket: self.open_socket().await.map_err(broken)?, reader: Reader::default() };
        let unexpected = || Fault::passing("it does not follow AMQP 0-9-1's handshake");
        let greeting = AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1());
        let AMQPMethod::Start(start) = wire.ask([greeting]).await? else { return Err(unexpected()) };
        let AMQPMethod::Tune(tune) = wire.ask([frame(AMQPMethod::StartOk(self.introduction(&start)?))]).await? else {
            return Err(unexpected());
        };
        // 0 means no limit.
        let query = &self.uri.query;
        let frames = [tune.frame_max, query.frame_max.unwrap_or(0)].into_iter().filter(|&most| most > 0);
        let channels = [tune.channel_max, query.channel_max.unwrap_or(0)].into_iter().filter(|&most| most > 0);
        let frame_max = frames.min().map_or(FRAME_MAX, |most| (most as usize).clamp(FRAME_MIN, FRAME_MAX));
        let channel_max = channels.min().unwrap_or(u16::MAX);
        let tuned = TuneOk { channel_max, frame_max: frame_max as u32, heartbeat: self.heartbeat_seconds };
        let open = Open { virtual_host: self.uri.vhost.as_str().into() };
        wire.ask([AMQPMethod::TuneOk(tuned), AMQPMethod::Open(open)].map(frame)).await?;
        Ok((wire, Terms { frame_max, channel_max, version: version(&start).unwrap_or_default() }))
    }

    async fn open_socket(&self) -> std::io::Result<Box<dyn Socket>> {
        let socket = TcpStream::connect((self.uri.authority.host.as_str(), self.uri.authority.port)).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.secure(&self.uri.authority.host, socket).await?),
            None => Box::new(socket),
        })
    }

    fn introduction(&self, start: &Start) -> Result<StartOk> {
        let mechanism = self.uri.query.auth_mechanism.unwrap_or_default();
        let (name, offered) = (mechanism.to_string(), start.mechanisms.to_string());
        if !offered.split(' ').any(|offer| offer == name) {
            let text = format!("it offers no {name} authentication, only: {offered}");
            return Err(Fault { code: super::ACCESS_REFUSED, text });
        }
        let mut capabilities = FieldTable::default();
        for capability in ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"] {
            capabilities.insert(capability.into(), AMQPValue::Boolean(true));
        }
        let mut client_properties = FieldTable::default();
        client_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
        let named = self.client_name.as_deref().map(|name| ("connection_name", name));
        for (key, value) in [("product", "Pillion"), ("version", env!("CARGO_PKG_VERSION"))].into_iter().chain(named) {
            client_properties.insert(key.into(), AMQPValue::LongString(value.into()));
        }
        let user = &self.uri.authority.userinfo;
        let credentials = Credentials::new(user.username.as_str().into(), user.password.as_str().into());
        let response = credentials.sasl_auth_string(mechanism);
        Ok(StartOk { client_properties, mechanism: name.into(), response, locale: "en_US".into() })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.uri.authority.host, self.uri.authority.port) {
            (host, port) if host.contains(':') => write!(f, "RabbitMQ at [{host}]:{port}"),
            (host, port) => write!(f, "RabbitMQ at {host}:{port}"),
        }
    }
}

impl Wire {
    async fn ask<const N: usize>(&mut self, frames: [AMQPFrame; N]) -> Result<AMQPMethod> {
        let mut out = Vec::new();
        frames.iter().for_each(|frame| put(&mut out, frame));
        self.socket.write_all(&out).await.map_err(broken)?;
        self.socket.flush().await.map_err(broken)?;
        loop {
            match self.reader.next()? {
                Some(AMQPFrame::Method(_, AMQPClass::Connection(AMQPMethod::Close(close)))) => {
                    return Err(Fault { code: close.reply_code, text: close.reply_text.into() });
                }
                Some(AMQPFrame::Method(_, AMQPClass::Connection(method))) => return Ok(method),
                Some(_) => {}
                None => self.reader.fill(&mut self.socket).await?,
            }
        }
    }
}

pub fn frame(method: AMQPMethod) -> AMQPFrame {
    AMQPFrame::Method(0, AMQPClass::Connection(method))
}

pub fn broken(error: std::io::Error) -> Fault {
    Fault::passing(error.to_string())
}

fn version(start: &Start) -> Option<(u32, u32)> {
    let text = start.server_properties.inner().get("version")?.as_long_string()?.to_string();
    let mut numbers = text.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
