//! The web console: a page, and the JSON that it reads and posts. Every operation is `pillion_ops`'s.
//!
//! `guard` decides who may ask, `page` serves what is built into the binary, and `api` answers the rest.

mod api;
mod guard;
mod page;
mod reply;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use pillion_ops::{Fleet, Tracked};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, LocalSet};
use tokio_util::sync::CancellationToken;

use self::api::Api;
use self::guard::Guard;
use self::reply::{Refusal, Reply};

const MOST_CONNECTIONS: usize = 256;
const SILENCE: Duration = Duration::from_secs(30);

pub struct Settings {
    pub files: Tracked,
    pub fleet: Fleet,
    pub read_only: bool,
}

pub struct Console {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
    settings: Settings,
}

#[derive(Debug, thiserror::Error)]
pub enum ConsoleError {
    #[error("the console shows and publishes messages, so on {0} it needs a token; set PILLION_CONSOLE_TOKEN")]
    NeedsToken(SocketAddr),
    #[error("{0} is blank, or has a character that a browser cannot send")]
    BadToken(&'static str),
    #[error("the console cannot listen on {0}: {1}; choose another port")]
    Listen(SocketAddr, std::io::Error),
}

impl Console {
    pub async fn bind(address: SocketAddr, settings: Settings) -> Result<Self, ConsoleError> {
        let guard = Guard::new(address)?;
        let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|error| ConsoleError::Listen(address, error))?;
        Ok(Self { listener, address, guard, settings })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Once `stop` fires, a replay ends after the letters in hand, and then this returns.
    pub async fn serve(self, stop: &CancellationToken) {
        let Self { listener, guard, settings, .. } = self;
        let (guard, api) = (Rc::new(guard), Rc::new(Api::new(settings, stop.clone())));
        let accept = async {
            let mut connections = JoinSet::new();
            loop {
                let Ok((socket, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                if connections.len() < MOST_CONNECTIONS {
                    let (guard, api) = (guard.clone(), api.clone());
                    let service = service_fn(move |request| answer(guard.clone(), api.clone(), request));
                    let mut server = http1::Builder::new();
                    server.timer(TokioTimer::new()).header_read_timeout(SILENCE);
                    connections.spawn_local(server.serve_connection(TokioIo::new(socket), service));
                }
            }
        };
        let life = async {
            stop.run_until_cancelled(accept).await;
            api.replays_ended().await;
        };
        LocalSet::new().run_until(life).await;
    }
}

async fn answer(guard: Rc<Guard>, api: Rc<Api>, request: Request<Incoming>) -> Result<Reply, Infallible> {
    let answered = async {
        guard.check_site(request.headers())?;
        let Some(name) = request.uri().path().strip_prefix("/api/").map(String::from) else {
            return page::serve(&request);
        };
        guard.check_token(request.headers())?;
        api.answer(&name, request).await
    };
    Ok(answered.await.unwrap_or_else(Refusal::into_reply))
}
