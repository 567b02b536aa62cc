//! Accepting connections on each port, and closing them without cutting a request short.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::grpc::GrpcApi;
use crate::{Api, BoxError, http as http_api};

/// As long as a publish may wait for its broker.
const LAST_REQUESTS: Duration = Duration::from_secs(10);
/// An idle gRPC client may never answer our goodbye.
const LAST_WRITES: Duration = Duration::from_millis(200);

/// Calls at once on one HTTP/2 connection, where each streaming subscription is one for good.
const MOST_STREAMS: u32 = 10_000;
/// What a call may send before it is read.
const STREAM_WINDOW: u32 = 64 << 10;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Http,
    Grpc,
    /// Health and metadata, without a token.
    Public,
    Metrics,
}

pub struct Servers {
    api: Arc<Api>,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Servers {
    pub fn start(api: Arc<Api>, listeners: Vec<(Port, Listener)>) -> Self {
        let servers = Self { api: api.clone(), closing: CancellationToken::new(), connections: TaskTracker::new() };
        let grpc = Arc::new(GrpcApi::new(api.clone()));
        for (port, listener) in listeners {
            match port {
                Port::Http => servers.serve(port, listener, api.clone(), http_api::serve_api),
                Port::Grpc => servers.serve(port, listener, grpc.clone(), GrpcApi::serve),
                Port::Public => servers.serve(port, listener, api.clone(), http_api::serve_public),
                Port::Metrics => servers.serve(port, listener, api.clone(), http_api::serve_metrics),
            }
        }
        servers
    }

    /// Takes no more requests, and lets those in progress end.
    pub async fn close(self) {
        self.closing.cancel();
        for (tracker, limit) in [(&self.api.in_flight, LAST_REQUESTS), (&self.connections, LAST_WRITES)] {
            tracker.close();
            let _cut_short = timeout(limit, tracker.wait()).await;
        }
    }

    fn serve<S, F, B>(&self, port: Port, listener: Listener, state: Arc<S>, handle: fn(Arc<S>, Request<Incoming>) -> F)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
        B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let (builder, most) = (Arc::new(self.builder(port)), port.most_connections());
        let (closing, connections, room) =
            (self.closing.clone(), self.connections.clone(), Arc::new(Semaphore::new(most)));
        let service = service_fn(move |request| {
            futures_util::FutureExt::map(handle(state.clone(), request), Ok::<_, Infallible>)
        });
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(async move {
            loop {
                let socket = match listener.accept().await {
                    Ok(socket) => socket,
                    Err(error) => {
                        tracing::error!("the {port:?} port cannot accept a connection: {error}");
                        sleep(Duration::from_millis(50)).await;
                        continue;
                    }
                };
                let Ok(place) = room.clone().try_acquire_owned() else {
                    tracing::error!("the {port:?} port refuses a connection: it has its limit of {most}");
                    continue;
                };
                let (builder, service, closing) = (builder.clone(), service.clone(), closing.child_token());
                connections.spawn(async move {
                    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
                    tokio::select! {
                        biased;
                        _ = connection.as_mut() => {}
                        () = closing.cancelled() => {
                            connection.as_mut().graceful_shutdown();
                            let _ends_either_way = connection.await;
                        }
                    }
                    drop(place);
                });
            }
        }));
    }

    fn builder(&self, port: Port) -> auto::Builder<TokioExecutor> {
        let settings = &self.api.settings;
        let mut builder = auto::Builder::new(TokioExecutor::new());
        // Our responses are tiny, and a plain send costs the kernel less than a vectored one. The buffer has room
        // for a head that is somewhat too long, which can then be told so in words.
        builder.http1().writev(false).max_buf_size(settings.max_header_size.saturating_add(16 << 10).max(32 << 10));
        // Streams that wait for their turn must never fill the connection's window, or none could go on.
        builder.http2().max_concurrent_streams(MOST_STREAMS).initial_stream_window_size(STREAM_WINDOW);
        builder.http2().initial_connection_window_size((MOST_STREAMS + 1) * STREAM_WINDOW).auto_date_header(false);
        builder.http2().max_header_list_size(settings.max_header_size.try_into().unwrap_or(u32::MAX));
        match port {
            Port::Grpc => builder.http2_only(),
            Port::Http if settings.h2c => builder,
            Port::Http => builder.http1_only(),
            // These face the network, where a silent peer must not keep its place.
            Port::Public | Port::Metrics => {
                builder.http1().timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(30));
                builder.http1_only()
            }
        }
    }
}

impl Port {
    fn most_connections(self) -> usize {
        match self {
            Self::Http | Self::Grpc => 10_000,
            Self::Public | Self::Metrics => 256,
        }
    }
}

impl Listener {
    async fn accept(&self) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        Ok(match self {
            Self::Tcp(listener) => {
                let (socket, _) = listener.accept().await?;
                socket.set_nodelay(true)?;
                Either::Left(socket)
            }
            Self::Unix(listener) => Either::Right(listener.accept().await?.0),
        })
    }
}
