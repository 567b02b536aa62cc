//! A request's body, read a part at a time into one buffer.

use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use crate::root_cause;
use crate::service::ApiError;

/// What a body counts as while its size is unknown.
const GUESSED_SIZE: usize = 1 << 20;
/// Room is made ahead for no more than this, whatever a sender announces.
const MOST_AHEAD: usize = 16 << 20;

pub struct Upload<'a> {
    body: &'a mut Incoming,
    limit: usize,
    /// Bytes of framing, which the limit does not count.
    framing: usize,
    announced: Option<usize>,
    /// A body that comes in one piece is never copied.
    lone: Bytes,
    joined: Vec<u8>,
    ended: bool,
}

impl<'a> Upload<'a> {
    pub fn new(body: &'a mut Incoming, limit: usize, framing: usize) -> Result<Self, ApiError> {
        let (length, ended) = (body.size_hint().exact(), body.is_end_stream());
        let mut upload = Self { body, limit, framing, announced: None, lone: Bytes::new(), joined: Vec::new(), ended };
        length.map(|length| upload.announce(length.try_into().unwrap_or(usize::MAX))).transpose()?;
        Ok(upload)
    }

    pub fn announce(&mut self, size: usize) -> Result<(), ApiError> {
        self.announced = Some(size);
        self.check(size)
    }

    fn check(&self, size: usize) -> Result<(), ApiError> {
        if size.saturating_sub(self.framing) > self.limit { Err(ApiError::body_too_large(self.limit)) } else { Ok(()) }
    }

    pub fn received(&self) -> &[u8] {
        if self.joined.is_empty() { &self.lone } else { &self.joined }
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Of the whole body, as far as can be told.
    pub fn size(&self) -> usize {
        self.received().len().max(if self.ended { 0 } else { self.announced.unwrap_or(GUESSED_SIZE) })
    }

    /// Spares the copies of a growing buffer.
    pub fn make_room(&mut self) {
        if let Some(size) = self.announced.filter(|_| !self.ended) {
            self.joined.reserve_exact(size.min(MOST_AHEAD).saturating_sub(self.joined.len()));
        }
    }

    /// Reads until it has `length` bytes or all. Nothing is lost if the future is dropped.
    pub async fn read_to(&mut self, length: usize) -> Result<(), ApiError> {
        while !self.ended && self.received().len() < length {
            let frame = self.body.frame().await.transpose();
            let frame = frame
                .map_err(|error| ApiError::malformed(format!("the body cannot be read: {}", root_cause(&error))))?;
            self.ended = frame.is_none() || self.body.is_end_stream();
            let Some(data) = frame.and_then(|frame| frame.into_data().ok()).filter(|data| !data.is_empty()) else {
                continue;
            };
            self.check(self.received().len() + data.len())?;
            if self.received().is_empty() {
                self.lone = data;
            } else {
                self.joined.extend_from_slice(&std::mem::take(&mut self.lone));
                self.joined.extend_from_slice(&data);
            }
        }
        Ok(())
    }

    pub async fn finish_within(&mut self, limit: Duration) -> Result<(), ApiError> {
        timeout(limit, self.read_to(usize::MAX)).await.unwrap_or_else(|_| Err(ApiError::body_too_slow(limit)))
    }

    pub fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() { self.lone } else { self.joined.into() }
    }
}
