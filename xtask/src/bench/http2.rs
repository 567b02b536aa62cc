//! HTTP/2 connections and gRPC's framing, with no layer between them and the benchmark.

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::server::Connection;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request, Uri};
use prost::Message;
use tokio::net::TcpStream;

/// Wide enough that flow control never holds a sidecar back.
const WINDOW: u32 = 1 << 30;
const PREFIX: usize = 5;

pub async fn accept(socket: TcpStream) -> Result<Connection<TcpStream, Bytes>> {
    let mut builder = h2::server::Builder::new();
    Ok(builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW).handshake(socket).await?)
}

/// One connection, shared by all calls, as in Dapr's SDKs.
#[derive(Clone)]
pub struct Channel(SendRequest<Bytes>);

impl Channel {
    pub async fn open(socket: TcpStream) -> Result<Self> {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
        let (requests, connection) = builder.handshake(socket).await?;
        tokio::spawn(connection);
        Ok(Self(requests))
    }

    pub async fn start(&mut self, method: &'static str) -> Result<(ResponseFuture, SendStream<Bytes>)> {
        std::future::poll_fn(|context| self.0.poll_ready(context)).await?;
        let request = Request::post(Uri::from_static(method)).header("content-type", "application/grpc");
        Ok(self.0.send_request(request.header("te", "trailers").body(())?, false)?)
    }

    /// A unary call. Any status but OK is an error.
    pub async fn call<T: Message + Default>(&mut self, method: &'static str, request: &impl Message) -> Result<T> {
        let (response, mut requests) = self.start(method).await?;
        requests.send_data(frame(request), true)?;
        let (head, mut body) = response.await?.into_parts();
        let answer = read_to_end(&mut body).await?;
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        ensure!(trailers.get("grpc-status").is_some_and(|status| status == "0"), "{method} failed: {trailers:?}");
        unframe(answer)
    }
}

pub fn status(code: u16) -> HeaderMap {
    HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), code.into())])
}

pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX + length);
    framed.put_u8(0);
    framed.put_u32(length as u32);
    // A vector has room for anything.
    let _ = message.encode(&mut framed);
    framed.into()
}

pub fn unframe<T: Message + Default>(mut framed: Bytes) -> Result<T> {
    ensure!(framed.len() >= PREFIX, "a gRPC message is cut short");
    Ok(T::decode(framed.split_off(PREFIX))?)
}

/// Takes the first message off a stream's input, once all of it is there.
pub fn next_frame(input: &mut BytesMut) -> Option<Bytes> {
    let length = PREFIX + input.get(1..PREFIX)?.get_u32() as usize;
    (input.len() >= length).then(|| input.split_to(length).freeze())
}

pub async fn read(body: &mut RecvStream) -> Result<Option<Bytes>> {
    let Some(data) = body.data().await.transpose()? else { return Ok(None) };
    body.flow_control().release_capacity(data.len())?;
    Ok(Some(data))
}

pub async fn read_to_end(body: &mut RecvStream) -> Result<Bytes> {
    let mut parts = Vec::new();
    while let Some(data) = read(body).await? {
        parts.push(data);
    }
    Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
}
