//! HTTP/1.1 connections to the app. A call drives its own connection, so no task stands between them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::Full;
use hyper::client::conn::http1::{Connection, SendRequest, handshake};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::dialer::{Dialer, Socket, TransportError};
use super::http::read_response;
use crate::root_cause;

/// Servers close idle connections after as little as 2 s. A request that crosses such a close looks like a
/// call that broke, and would spend an attempt.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

pub struct Pool {
    dialer: Arc<Dialer>,
    idle: Arc<Mutex<Idle>>,
}

#[derive(Default)]
struct Idle {
    /// The oldest first.
    links: Vec<(Instant, Box<Link>)>,
    swept: bool,
}

struct Link {
    sender: SendRequest<Full<Bytes>>,
    /// `None` once it has ended.
    connection: Option<Connection<Socket, Full<Bytes>>>,
}

impl Pool {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, idle: Arc::default() }
    }

    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Option<Bytes>>, TransportError> {
        loop {
            let reused = self.idle.lock().links.pop().filter(|(since, _)| since.elapsed() < LONGEST_IDLE);
            let is_new = reused.is_none();
            let mut link = match reused {
                Some((_, link)) => link,
                None => Box::pin(self.open()).await?,
            };
            // Hyper reads before it writes, and gives the request back if the app has closed the connection.
            let Link { sender, connection } = &mut *link;
            match drive(connection, sender.try_send_request(request)).await {
                Ok(response) => {
                    let response = drive(connection, read_response(response)).await?;
                    if connection.is_some() && response.body().is_some() {
                        self.keep(link);
                    }
                    return Ok(response);
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) if !is_new => request = unsent,
                    Some(_) => return Err(TransportError::NotSent(root_cause(&error.into_error()))),
                    None => return Err(TransportError::Broken(root_cause(&error.into_error()))),
                },
            }
        }
    }

    async fn open(&self) -> Result<Box<Link>, TransportError> {
        let opened = handshake(self.dialer.connect().await?).await;
        let (sender, connection) = opened.map_err(|error| TransportError::NotSent(root_cause(&error)))?;
        Ok(Box::new(Link { sender, connection: Some(connection) }))
    }

    fn keep(&self, link: Box<Link>) {
        let mut idle = self.idle.lock();
        idle.links.push((Instant::now(), link));
        if !std::mem::replace(&mut idle.swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.idle)));
        }
    }
}

/// Awaits `work` while moving the connection that it depends on.
async fn drive<T>(connection: &mut Option<Connection<Socket, Full<Bytes>>>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| {
        if let Poll::Ready(done) = work.as_mut().poll(cx) {
            return Poll::Ready(done);
        }
        // Its errors reach `work`, at the latest when it is dropped.
        connection.take_if(|connection| connection.poll_unpin(cx).is_ready());
        work.as_mut().poll(cx)
    })
    .await
}

/// Closes idle connections, since a server with few threads keeps one for each. It ends when none is left.
async fn sweep(idle: Weak<Mutex<Idle>>) {
    loop {
        sleep(LONGEST_IDLE).await;
        let Some(idle) = idle.upgrade() else { return };
        let mut idle = idle.lock();
        idle.links.retain(|(since, _)| since.elapsed() < LONGEST_IDLE);
        idle.swept = !idle.links.is_empty();
        if !idle.swept {
            return;
        }
    }
}
