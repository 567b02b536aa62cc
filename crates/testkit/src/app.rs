use std::collections::HashMap;
use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::{PUBSUB, free_port, within};

/// An entry of `/dapr/subscribe` for `topic` on [`PUBSUB`], with the route `/<topic>`. Add to it by indexing:
/// `entry["metadata"]["maxAttempts"] = "3".into()`.
pub fn subscription(topic: &str) -> Value {
    json!({ "pubsubname": PUBSUB, "topic": topic, "route": format!("/{topic}") })
}

/// An app on HTTP/1.1 and h2c. It answers GETs from a table, and hands every other request to the test.
pub struct TestApp {
    port: u16,
    shared: Arc<Shared>,
    calls: tokio::sync::Mutex<mpsc::UnboundedReceiver<Call>>,
    server: Option<AbortOnDropHandle<()>>,
}

struct Shared {
    pages: Mutex<HashMap<String, (u16, Bytes)>>,
    calls: mpsc::UnboundedSender<Call>,
    load: Arc<Mutex<Load>>,
}

#[derive(Debug, Default)]
struct Load {
    now: usize,
    most: usize,
}

/// A request that waits for the test's answer. Dropping it breaks the connection.
#[derive(Debug)]
pub struct Call {
    /// With the query, if any.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Before `answer`, so that a call stops counting before the sidecar can make the next.
    running: Running,
    answer: oneshot::Sender<Response<Bytes>>,
}

#[derive(Debug)]
struct Running(Arc<Mutex<Load>>);

impl TestApp {
    pub async fn start(subscriptions: impl IntoIterator<Item = Value>) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared { pages: Mutex::default(), calls: sender, load: Arc::default() });
        let mut app = Self { port: free_port(), shared, calls: calls.into(), server: None };
        app.serve("/dapr/subscribe", 200, Value::from_iter(subscriptions).to_string());
        app.serve("/healthz", 200, "");
        app.restart().await;
        app
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Sets the answer to GETs of `path`. Unknown paths get 404.
    pub fn serve(&self, path: &str, status: u16, body: impl Into<Bytes>) {
        self.shared.pages.lock().insert(path.to_owned(), (status, body.into()));
    }

    pub async fn next_call(&self) -> Call {
        within("a call to the app", self.call()).await
    }

    /// Panics if a call is waiting, or comes within `period`.
    pub async fn expect_no_call(&self, period: Duration) {
        if let Ok(call) = tokio::time::timeout(period, self.call()).await {
            panic!("an unexpected call: {call:?}");
        }
    }

    /// Calls that have come and are not answered or dropped.
    pub fn running(&self) -> usize {
        self.shared.load.lock().now
    }

    /// The most that [`Self::running`] has been.
    pub fn most_at_once(&self) -> usize {
        self.shared.load.lock().most
    }

    /// Closes the port and every connection.
    pub async fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            server.abort();
            let _cancelled = server.await;
        }
    }

    /// Stops it if it runs, and listens on the same port again.
    pub async fn restart(&mut self) {
        self.stop().await;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.expect("the app's port");
        self.server = Some(AbortOnDropHandle::new(tokio::spawn(accept(listener, self.shared.clone()))));
    }

    /// Waits as long as it takes.
    pub async fn call(&self) -> Call {
        self.calls.lock().await.recv().await.expect("the app holds a sender")
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.expect("a connection to the app");
        let shared = shared.clone();
        let service = service_fn(move |request| handle(shared.clone(), request));
        let server = auto::Builder::new(TokioExecutor::new());
        connections.spawn(server.serve_connection(TokioIo::new(socket), service).into_owned());
    }
}

async fn handle(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Box<dyn Error + Send + Sync>> {
    let (head, body) = request.into_parts();
    if head.method == Method::GET {
        let (status, body) = shared.pages.lock().get(head.uri.path()).cloned().unwrap_or((404, Bytes::new()));
        return Ok(json_response(status, body).map(Full::new));
    }
    let body = body.collect().await?.to_bytes();
    let path = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let (answer, answered) = oneshot::channel();
    shared.calls.send(Call { path, headers: head.headers, body, running: Running::new(&shared.load), answer })?;
    Ok(answered.await?.map(Full::new))
}

fn json_response(status: u16, body: Bytes) -> Response<Bytes> {
    Response::builder().status(status).header(header::CONTENT_TYPE, "application/json").body(body).expect("a status")
}

impl Call {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// The `data` of the CloudEvent.
    pub fn data(&self) -> Value {
        self.json()["data"].take()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether the sidecar has stopped waiting for the answer.
    pub fn is_abandoned(&self) -> bool {
        self.answer.is_closed()
    }

    pub fn succeed(self) {
        self.answer_status("SUCCESS");
    }

    /// Answers 200 with a `status` such as `RETRY` or `DROP`.
    pub fn answer_status(self, status: &str) {
        self.answer(200, json!({ "status": status }).to_string());
    }

    pub fn answer(self, status: u16, body: impl Into<Bytes>) {
        self.respond(json_response(status, body.into()));
    }

    pub fn respond(self, response: Response<impl Into<Bytes>>) {
        drop(self.running);
        let _sidecar_may_be_gone = self.answer.send(response.map(Into::into));
    }
}

impl Running {
    fn new(shared: &Arc<Mutex<Load>>) -> Self {
        let mut load = shared.lock();
        load.now += 1;
        load.most = load.most.max(load.now);
        Self(shared.clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().now -= 1;
    }
}
