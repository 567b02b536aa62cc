use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::free_port;

/// A faulty network in front of a loopback port. It has its own thread, so tests may share it.
pub struct Proxy {
    port: u16,
    faults: Arc<Mutex<Faults>>,
    _running: DropGuard,
}

/// Each fires for the connections that exist at the time.
#[derive(Clone, Default)]
struct Faults {
    deaf: CancellationToken,
    cut: CancellationToken,
    /// This one is for all connections, until it is lifted.
    stalled: watch::Sender<bool>,
    /// This one lasts, and is for new connections too.
    refusing: bool,
}

impl Proxy {
    pub fn to(target_port: u16) -> Self {
        let (port, faults, end) = (free_port(), Arc::<Mutex<Faults>>::default(), CancellationToken::new());
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("the proxy's port");
        listener.set_nonblocking(true).expect("a non-blocking listener");
        let serving = end.clone().run_until_cancelled_owned(accept(listener, target_port, faults.clone()));
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_io().build().expect("a runtime").block_on(serving)
        });
        Self { port, faults, _running: end.drop_guard() }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// As `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Open connections stay open and still carry requests, but no answers. New ones work.
    pub fn swallow_answers(&self) {
        std::mem::take(&mut self.faults.lock().deaf).cancel();
    }

    /// While it stalls, requests wait unread, and answers flow.
    pub fn stall(&self, stalled: bool) {
        self.faults.lock().stalled.send_replace(stalled);
    }

    /// While it refuses, it closes every connection, open or new.
    pub fn refuse(&self, refusing: bool) {
        self.faults.lock().refusing = refusing;
        self.drop_connections();
    }

    /// Closes every open connection, on both sides. New ones work.
    pub fn drop_connections(&self) {
        std::mem::take(&mut self.faults.lock().cut).cancel();
    }
}

async fn accept(listener: std::net::TcpListener, target_port: u16, faults: Arc<Mutex<Faults>>) {
    let listener = TcpListener::from_std(listener).expect("a listener");
    loop {
        let (client, _) = listener.accept().await.expect("a connection to the proxy");
        let Faults { deaf, cut, stalled, refusing: false } = faults.lock().clone() else { continue };
        tokio::spawn(cut.run_until_cancelled_owned(relay(client, target_port, deaf, stalled.subscribe())));
    }
}

async fn relay(
    mut client: TcpStream,
    target_port: u16,
    deaf: CancellationToken,
    mut stalled: watch::Receiver<bool>,
) -> std::io::Result<u64> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut requests, mut to_client), (mut answers, mut to_server)) = (client.split(), server.split());
    let answering = async {
        tokio::select! {
            biased;
            () = deaf.cancelled() => {}
            ended = copy(&mut answers, &mut to_client) => return ended,
        }
        copy(&mut answers, &mut sink()).await
    };
    let asking = async {
        let mut buffer = vec![0; 8192];
        while let length @ 1.. = requests.read(&mut buffer).await? {
            drop(stalled.wait_for(|stalled| !stalled).await);
            to_server.write_all(&buffer[..length]).await?;
        }
        Ok(0)
    };
    tokio::select! {
        ended = asking => ended,
        ended = answering => ended,
    }
}
