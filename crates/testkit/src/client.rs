use std::error::Error;
use std::net::Ipv4Addr;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::within;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

/// Sends one HTTP/1.1 request, whose URI is a path, to a loopback port on a new connection.
pub async fn send(port: u16, request: Request<impl Into<Bytes>>) -> Result<Reply, Box<dyn Error + Send + Sync>> {
    let what = format!("an answer to {} {}", request.method(), request.uri());
    let mut request = request.map(|body| Full::new(body.into()));
    request.headers_mut().entry(header::HOST).or_insert(HeaderValue::from_static("localhost"));
    within(&what, async {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body: body.collect().await?.to_bytes() })
    })
    .await
}
