//! `pillion scaler`: one port that serves the signal as gRPC and as JSON.

mod gauges;
mod grpc;
mod question;
mod tls;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::codegen::Service;

use self::gauges::Gauges;
pub(crate) use self::question::{Question, query_keys};
pub use self::tls::Tls;
use crate::Apps;
use crate::protocol::external_scaler_server::{ExternalScalerServer, SERVICE_NAME};

pub const SCALER_PORT: u16 = 9500;

const MOST_CONNECTIONS: usize = 256;
const LARGEST_REQUEST: usize = 64 << 10;
/// How long a silent peer keeps its place.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Scaler {
    gauges: Gauges,
    only: Option<String>,
    tls: Option<Tls>,
}

impl Scaler {
    /// With `only`, no other app may be asked about.
    pub fn new(apps: Apps, only: Option<String>, tls: Option<Tls>) -> Self {
        Self { gauges: Gauges::new(apps), only, tls }
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let (scaler, room) = (Arc::new(self), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
        loop {
            match (listener.accept().await, room.clone().try_acquire_owned()) {
                (Ok((socket, _)), Ok(place)) => {
                    let scaler = scaler.clone();
                    tokio::spawn(async move {
                        scaler.greet(socket).await;
                        drop(place);
                    });
                }
                (Ok(_), Err(_)) => {
                    tracing::error!("a connection is refused: the scaler has its limit of {MOST_CONNECTIONS}")
                }
                (Err(error), _) => {
                    tracing::error!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    async fn greet(self: Arc<Self>, socket: TcpStream) {
        let _only_slower_without = socket.set_nodelay(true);
        match self.tls.as_ref().map(Tls::acceptor) {
            None => self.converse(socket).await,
            Some(Err(error)) => tracing::error!("a connection is refused: {error:#}"),
            Some(Ok(acceptor)) => match timeout(SILENCE, acceptor.accept(socket)).await {
                Ok(Ok(stream)) => self.converse(stream).await,
                Ok(Err(error)) => tracing::warn!("a TLS handshake failed: {error}"),
                Err(_) => {}
            },
        }
    }

    async fn converse(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(SILENCE).max_buf_size(LARGEST_REQUEST);
        // KEDA holds a stream for each ScaledObject, all on one connection.
        builder.http2().timer(TokioTimer::new()).keep_alive_interval(SILENCE).max_concurrent_streams(2048);
        let has_asked = Arc::new(Notify::new());
        let service = service_fn(|request| {
            has_asked.notify_one();
            self.clone().answer(request)
        });
        tokio::select! {
            _ = builder.serve_connection(TokioIo::new(stream), service) => {}
            Err(_) = timeout(SILENCE, has_asked.notified()) => {}
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (status, body) = match (request.method(), request.uri().path()) {
            (_, path) if path.split('/').nth(1) == Some(SERVICE_NAME) => {
                let service = ExternalScalerServer::new(grpc::Service(self));
                return service.max_decoding_message_size(LARGEST_REQUEST).call(request).await;
            }
            (&Method::GET, "/healthz") => (StatusCode::OK, json!({})),
            (&Method::GET, "/signal") => self.signal(request.uri().query().unwrap_or_default()).await,
            _ => (StatusCode::NOT_FOUND, json!({"error": "ask GET /signal?appId=ID"})),
        };
        let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
        Ok(response.body(Body::new(body.to_string() + "\n")).expect("a valid response"))
    }

    async fn signal(&self, query: &str) -> (StatusCode, Value) {
        let question = match Question::read(&query_keys(query), self.only.as_deref()) {
            Ok(question) => question,
            Err(cause) => return (StatusCode::BAD_REQUEST, json!({"error": cause})),
        };
        match self.gauges.read(&question).await.value {
            Ok(value) => {
                (StatusCode::OK, json!({"value": value, "replicas": value.div_ceil(question.per_replica.into())}))
            }
            Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, json!({"error": cause})),
        }
    }
}
