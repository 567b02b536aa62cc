//! Dialling, the handshake, and bytes in and out.

use std::time::Duration;

use bytes::BytesMut;
use fe2o3_amqp_types::performatives::{Open, Performative};
use fe2o3_amqp_types::sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome};
use pillion_core::random_id;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Fault;
use super::frame::{self, Frame};
use crate::Namespace;
use crate::https::TLS;

/// The broker is asked to send something this often, and is taken for gone after half as long again.
/// It is the default of Microsoft's .NET client.
pub const IDLE: Duration = Duration::from_secs(60);
const READ_SIZE: usize = 64 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The stream, whatever has been read past the handshake, and the broker's terms.
pub async fn dial(namespace: &Namespace) -> Result<(Box<dyn Stream>, BytesMut, Open), Fault> {
    let (host, port) = namespace.amqp_address();
    let socket = TcpStream::connect((host, port)).await.map_err(Fault::unavailable)?;
    socket.set_nodelay(true).map_err(Fault::unavailable)?;
    let mut stream: Box<dyn Stream> = if namespace.plain {
        Box::new(socket)
    } else {
        Box::new(TLS.secure(host, socket).await.map_err(Fault::unavailable)?)
    };
    let mut input = BytesMut::new();
    let theirs = shake_hands(&mut stream, &mut input, host).await?;
    Ok((stream, input, theirs))
}

/// Signs in as nobody, since each link is authorised by a token, and returns the broker's terms.
async fn shake_hands(stream: &mut Box<dyn Stream>, input: &mut BytesMut, host: &str) -> Result<Open, Fault> {
    exchange_headers(stream, input, b"AMQP\x03\x01\x00\x00").await?;
    next::<SaslMechanisms>(stream, input).await?;
    let mut out = Vec::new();
    let init = SaslInit { mechanism: "ANONYMOUS".into(), initial_response: None, hostname: Some(host.to_owned()) };
    frame::write(&mut out, frame::SASL, 0, &init, &[]);
    send(stream, &std::mem::take(&mut out)).await?;
    if !matches!(next::<SaslOutcome>(stream, input).await?.code, SaslCode::Ok) {
        return Err(Fault::unavailable("it refused the SASL handshake"));
    }

    let open = Open {
        container_id: format!("pillion-{}", random_id()),
        hostname: Some(host.to_owned()),
        max_frame_size: (frame::LARGEST as u32).into(),
        channel_max: Default::default(),
        idle_time_out: Some(IDLE.as_millis() as u32),
        outgoing_locales: None,
        incoming_locales: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    };
    out.extend(b"AMQP\x00\x01\x00\x00");
    frame::write(&mut out, frame::AMQP, 0, &open, &[]);
    exchange_headers(stream, input, &out).await?;
    match next(stream, input).await? {
        Performative::Open(theirs) => Ok(theirs),
        _ => Err(Fault::unavailable("it did not open the connection")),
    }
}

/// `ours` starts with a protocol header, and the broker must answer with the same.
async fn exchange_headers(stream: &mut Box<dyn Stream>, input: &mut BytesMut, ours: &[u8]) -> Result<(), Fault> {
    send(stream, ours).await?;
    while input.len() < frame::HEADER {
        fill(stream, input).await?;
    }
    let agreed = input.split_to(frame::HEADER) == ours[..frame::HEADER];
    if agreed { Ok(()) } else { Err(Fault::unavailable("what answers there does not speak AMQP 1.0")) }
}

async fn next<T: DeserializeOwned>(stream: &mut Box<dyn Stream>, input: &mut BytesMut) -> Result<T, Fault> {
    loop {
        match Frame::take(input)? {
            Some(mut frame) if !frame.body.is_empty() => return frame.performative(),
            Some(_) => {}
            None => fill(stream, input).await?,
        }
    }
}

pub async fn fill(reader: &mut (impl AsyncRead + Unpin), input: &mut BytesMut) -> Result<(), Fault> {
    input.reserve(READ_SIZE);
    match reader.read_buf(input).await.map_err(lost)? {
        0 => Err(lost("the other side closed it")),
        _ => Ok(()),
    }
}

pub async fn send(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), Fault> {
    writer.write_all(bytes).await.map_err(lost)?;
    writer.flush().await.map_err(lost)
}

fn lost(cause: impl std::fmt::Display) -> Fault {
    Fault::unavailable(format!("the connection to the broker was lost: {cause}"))
}
