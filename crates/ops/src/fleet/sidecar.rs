//! The client of a running sidecar's operator API.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use pillion_activity::{Activity, PREFIX, RunningCall, Scope};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_util::either::Either;

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 64 << 20;
const DEFAULT_PORT: u16 = 3500;

/// Where a sidecar serves its HTTP API.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Sidecar {
    Tcp(String, u16),
    Unix(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum SidecarError {
    #[error("nothing listens there ({0}); check the address, which is that of the sidecar's --dapr-http-port")]
    Absent(std::io::Error),
    #[error("{0}")]
    Failed(String),
}

type Answer<T> = Result<T, SidecarError>;

impl Sidecar {
    /// The one beside this process, by the variable that SDKs read.
    pub fn beside() -> Self {
        Self::loopback(std::env::var("DAPR_HTTP_PORT").ok().and_then(|port| port.parse().ok()).unwrap_or(DEFAULT_PORT))
    }

    pub fn loopback(port: u16) -> Self {
        Self::Tcp("127.0.0.1".into(), port)
    }

    /// Whether an app could publish through it. A daprd answers this too.
    pub async fn can_publish(&self) -> bool {
        let asked = timeout(ANSWER_WITHIN, self.send(Method::GET, "/v1.0/healthz/outbound", String::new()));
        matches!(asked.await, Ok(Ok(_)))
    }

    pub async fn activity(&self, with_backlog: bool) -> Answer<Activity> {
        self.ask(Method::GET, if with_backlog { "activity?backlog" } else { "activity" }, String::new()).await
    }

    pub async fn set_paused(&self, scope: &Scope, paused: bool) -> Answer<Activity> {
        self.ask(Method::POST, if paused { "pause" } else { "resume" }, serde_json::json!(scope).to_string()).await
    }

    pub async fn cancel(&self, id: &str) -> Answer<Vec<RunningCall>> {
        self.ask(Method::POST, "cancel", serde_json::json!(id).to_string()).await
    }

    /// Returns when its running calls have ended, however long that takes.
    pub async fn drain(&self) -> Answer<()> {
        self.send(Method::POST, &format!("{PREFIX}drain"), String::new()).await.map(drop)
    }

    async fn ask<T: DeserializeOwned>(&self, method: Method, name: &str, body: String) -> Answer<T> {
        let answer = timeout(ANSWER_WITHIN, self.send(method, &format!("{PREFIX}{name}"), body)).await;
        let answer =
            answer.map_err(|_| failed(format!("it did not answer within {} s", ANSWER_WITHIN.as_secs())))??;
        serde_json::from_slice(&answer).map_err(|_| failed("its answer is not that of a Pillion sidecar"))
    }

    async fn send(&self, method: Method, path: &str, body: String) -> Answer<Bytes> {
        let socket = match self {
            Self::Tcp(host, port) => TcpStream::connect((host.as_str(), *port)).await.map(Either::Left),
            Self::Unix(path) => UnixStream::connect(path).await.map(Either::Right),
        };
        let socket = TokioIo::new(socket.map_err(SidecarError::Absent)?);
        let mut request = Request::builder().method(method).uri(path).header(header::HOST, "localhost");
        if let Ok(token) = std::env::var("DAPR_API_TOKEN") {
            request = request.header("dapr-api-token", token.trim());
        }
        let request = request.body(Full::new(Bytes::from(body)));
        let request = request.map_err(|_| failed("DAPR_API_TOKEN has a character that no header can carry"))?;

        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.map_err(failed)?;
        let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
        let (head, body) = sender.send_request(request).await.map_err(failed)?.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await.map_err(failed)?.to_bytes();
        let message = || Some(serde_json::from_slice::<serde_json::Value>(&body).ok()?["message"].as_str()?.to_owned());
        match head.status {
            status if status.is_success() => Ok(body),
            StatusCode::UNAUTHORIZED => Err(failed("it refuses the token; set DAPR_API_TOKEN to the sidecar's")),
            status => Err(failed(format!(
                "it answers {status}: {}",
                message().unwrap_or_else(|| "is it a Pillion sidecar?".into())
            ))),
        }
    }
}

fn failed(cause: impl ToString) -> SidecarError {
    SidecarError::Failed(cause.to_string())
}

impl FromStr for Sidecar {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write http://HOST:PORT, a port on this machine, or unix:PATH";
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.into()));
        }
        if let Ok(port) = text.parse() {
            return Ok(Self::loopback(port));
        }
        let uri: Uri = text.parse().map_err(|_| FORMS)?;
        let is_plain = uri.scheme_str().is_none_or(|scheme| scheme == "http") && matches!(uri.path(), "" | "/");
        let host = uri.host().filter(|_| is_plain && !text.contains('@')).ok_or(FORMS)?;
        Ok(Self::Tcp(host.trim_matches(['[', ']']).into(), uri.port_u16().unwrap_or(DEFAULT_PORT)))
    }
}

impl fmt::Display for Sidecar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "http://[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "http://{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
