//! A network between driver and server that can swallow answers.

use parking_lot::Mutex;
use std::sync::Arc;

use pillion_testkit::RedisServer;
use tokio::io::{copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub address: String,
    /// Fires for the connections that exist at the time.
    deafness: Arc<Mutex<CancellationToken>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(server: &RedisServer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, target) = (listener.local_addr().unwrap().to_string(), server.address());
        let deafness = Arc::new(Mutex::new(CancellationToken::new()));
        let current = deafness.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.unwrap();
                let deaf = current.lock().clone();
                connections.spawn(relay(client, TcpStream::connect(&target).await.unwrap(), deaf));
            }
        });
        Self { address, deafness, _task: AbortOnDropHandle::new(task) }
    }

    /// Open connections stay open and still carry commands, but no answers. New ones work.
    pub fn swallow_answers(&self) {
        std::mem::take(&mut *self.deafness.lock()).cancel();
    }
}

async fn relay(client: TcpStream, server: TcpStream, deaf: CancellationToken) {
    let ((mut commands, mut to_client), (mut answers, mut to_server)) = (client.into_split(), server.into_split());
    let answering = async {
        tokio::select! {
            biased;
            () = deaf.cancelled() => {}
            ended = copy(&mut answers, &mut to_client) => return ended,
        }
        copy(&mut answers, &mut sink()).await
    };
    tokio::select! {
        _ = copy(&mut commands, &mut to_server) => {}
        _ = answering => {}
    }
}
