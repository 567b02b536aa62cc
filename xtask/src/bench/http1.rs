//! Just enough HTTP/1.1 for both ends. A full library would cost as much as the sidecar that is measured.

use std::mem::MaybeUninit;

use anyhow::{Result, ensure};
use bytes::{Buf, BytesMut};
use httparse::{Header, ParserConfig, Status};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::scenario::TOKEN;

const MOST_HEADERS: usize = 48;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub struct Connection {
    socket: Box<dyn Socket>,
    input: BytesMut,
}

pub struct Request {
    pub path: String,
    pub has_token: bool,
    pub body: BytesMut,
}

impl Connection {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, input: BytesMut::new() }
    }

    pub async fn send(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.socket.write_all(message).await?)
    }

    pub async fn request(&mut self) -> Result<Request> {
        let (path, has_token, length) = self
            .head(|input| {
                let mut headers = [MaybeUninit::uninit(); MOST_HEADERS];
                let mut request = httparse::Request::new(&mut []);
                let Status::Complete(size) = request.parse_with_uninit_headers(input, &mut headers)? else {
                    return Ok(None);
                };
                let has_token = header(request.headers, "dapr-api-token") == Some(TOKEN.as_bytes());
                Ok(Some((size, (request.path.unwrap_or_default().to_owned(), has_token, length(request.headers)?))))
            })
            .await?;
        Ok(Request { path, has_token, body: self.body(length).await? })
    }

    /// The status and the body.
    pub async fn response(&mut self) -> Result<(u16, BytesMut)> {
        let (status, length) = self
            .head(|input| {
                let mut headers = [MaybeUninit::uninit(); MOST_HEADERS];
                let mut response = httparse::Response::new(&mut []);
                let parsed =
                    ParserConfig::default().parse_response_with_uninit_headers(&mut response, input, &mut headers);
                let Status::Complete(size) = parsed? else { return Ok(None) };
                Ok(Some((size, (response.code.unwrap_or_default(), length(response.headers)?))))
            })
            .await?;
        Ok((status, self.body(length).await?))
    }

    /// Reads until `parse` has a whole head, and consumes the number of bytes that it gives.
    async fn head<T>(&mut self, parse: impl Fn(&[u8]) -> Result<Option<(usize, T)>>) -> Result<T> {
        loop {
            if let Some((size, head)) = parse(&self.input)? {
                self.input.advance(size);
                return Ok(head);
            }
            self.fill(0).await?;
        }
    }

    async fn body(&mut self, length: Option<usize>) -> Result<BytesMut> {
        if let Some(length) = length {
            return self.take(length).await;
        }
        let mut body = BytesMut::new();
        loop {
            let chunk_size = |input: &[u8]| match httparse::parse_chunk_size(input) {
                Ok(Status::Complete(parsed)) => Ok(Some(parsed)),
                Ok(Status::Partial) => Ok(None),
                Err(_) => anyhow::bail!("a chunk has no valid size"),
            };
            let size = self.head(chunk_size).await? as usize;
            body.extend_from_slice(&self.take(size + 2).await?[..size]);
            if size == 0 {
                return Ok(body);
            }
        }
    }

    async fn take(&mut self, length: usize) -> Result<BytesMut> {
        while self.input.len() < length {
            self.fill(length - self.input.len()).await?;
        }
        Ok(self.input.split_to(length))
    }

    /// Spare room matters: a read that does not fill the buffer tells tokio not to try another.
    async fn fill(&mut self, missing: usize) -> Result<()> {
        self.input.reserve(missing + 4096);
        ensure!(self.socket.read_buf(&mut self.input).await? > 0, "the connection was closed");
        Ok(())
    }
}

fn header<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value)
}

/// `None` for a chunked body.
fn length(headers: &[Header<'_>]) -> Result<Option<usize>> {
    Ok(match header(headers, "content-length") {
        Some(digits) => Some(str::from_utf8(digits)?.parse()?),
        None => header(headers, "transfer-encoding").is_none().then_some(0),
    })
}
