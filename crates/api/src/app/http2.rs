//! The one HTTP/2 connection to an h2c or gRPC app, opened again when it ends.
//! It sends no pings: gRPC servers answer too many by ending every call.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::uri::Scheme;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::TokioExecutor;
use tokio::sync::Mutex;
use tonic::body::Body;
use tonic::codegen::Service;

use super::dialer::{Dialer, TransportError};
use crate::{causes, root_cause};

#[derive(Clone)]
pub struct Channel(Arc<Shared>);

struct Shared {
    dialer: Arc<Dialer>,
    scheme: Scheme,
    sender: Mutex<Option<Arc<SendRequest<Body>>>>,
}

impl Channel {
    pub fn new(dialer: Arc<Dialer>, tls: bool) -> Self {
        Self(Arc::new(Shared {
            dialer,
            scheme: if tls { Scheme::HTTPS } else { Scheme::HTTP },
            sender: Mutex::default(),
        }))
    }

    /// The request's URI is only a path.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, TransportError> {
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        (parts.scheme, parts.authority) = (Some(self.0.scheme.clone()), Some(self.0.dialer.authority.clone()));
        *request.uri_mut() = Uri::from_parts(parts).expect("a scheme, an authority and a path make a URI");

        let sender = self.sender().await?;
        let mut error = match SendRequest::clone(&sender).try_send_request(request).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let (unsent, error) = (error.take_message().is_some(), error.into_error());
        // These two are how an HTTP/2 server says that it has not begun a request.
        let h2 = causes(&error).find_map(|cause| cause.downcast_ref::<h2::Error>()).filter(|h2| h2.is_remote());
        let (gone, refused) =
            (h2.is_some_and(h2::Error::is_go_away), h2.and_then(h2::Error::reason) == Some(h2::Reason::REFUSED_STREAM));
        if gone {
            self.0.sender.lock().await.take_if(|current| Arc::ptr_eq(current, &sender));
        }
        let cause = root_cause(&error);
        Err(if unsent || gone || refused { TransportError::NotSent(cause) } else { TransportError::Broken(cause) })
    }

    async fn sender(&self) -> Result<Arc<SendRequest<Body>>, TransportError> {
        let mut current = self.0.sender.lock().await;
        if let Some(sender) = current.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        Ok(current.insert(Arc::new(Box::pin(self.open()).await?)).clone())
    }

    async fn open(&self) -> Result<SendRequest<Body>, TransportError> {
        let socket = self.0.dialer.connect().await?;
        let opened = Builder::new(TokioExecutor::new()).max_header_list_size(1 << 20).handshake(socket).await;
        let (sender, connection) = opened.map_err(|error| TransportError::NotSent(root_cause(&error)))?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = TransportError;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let channel = self.clone();
        Box::pin(async move { channel.send(request).await })
    }
}
