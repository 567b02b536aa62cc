//! One connection, and the task that reads, writes and keeps it alive.

use std::collections::HashMap;
use std::convert::Infallible;
use std::mem::swap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{AMQPMethod, Close, CloseOk};
use amq_protocol::protocol::constants::REPLY_SUCCESS;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::frames::{Reader, put};
use super::handshake::{Server, Terms, Wire, broken, frame};
use super::session::Session;
use super::{Fault, Result};

/// A buffer that one large message has grown past this is not kept.
const LARGEST_KEPT: usize = 4 << 20;
/// Half heartbeats without a byte from the server, after which it counts as gone.
const MOST_SILENCES: u32 = 5;

/// It is closed when it and all of its channels are dropped.
pub struct Connection {
    pub(super) shared: Arc<Shared>,
    pub(super) terms: Terms,
    server: Arc<Server>,
}

#[derive(Default)]
pub(super) struct Shared {
    pub state: Mutex<State>,
    pub to_write: Notify,
    pub written: Notify,
    silences: AtomicU32,
}

#[derive(Default)]
pub(super) struct State {
    pub outbox: Vec<u8>,
    pub sessions: HashMap<u16, Session>,
    pub last_id: u16,
    /// Why the broker has stopped reading, while it has.
    pub blocked: Option<String>,
    pub loss: Option<(Fault, Instant)>,
}

impl Connection {
    pub async fn open(server: &Arc<Server>) -> Result<Arc<Self>> {
        let (wire, terms) = server.dial().await?;
        let shared = Arc::<Shared>::default();
        let heartbeat = Duration::from_secs(server.heartbeat_seconds.into());
        tokio::spawn(shared.clone().run(wire, heartbeat, server.to_string()));
        Ok(Arc::new(Self { shared, terms, server: server.clone() }))
    }

    pub async fn another(&self) -> Result<Arc<Self>> {
        Self::open(&self.server).await
    }

    /// Why and when it ended, if it has.
    pub fn loss(&self) -> Option<(Fault, Instant)> {
        self.shared.state.lock().loss.clone()
    }

    pub fn server_version(&self) -> (u32, u32) {
        self.terms.version
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.send(&frame(AMQPMethod::Close(Close { reply_code: REPLY_SUCCESS, ..Close::default() })));
    }
}

impl Shared {
    fn send(&self, frame: &AMQPFrame) {
        put(&mut self.state.lock().outbox, frame);
        self.to_write.notify_one();
    }

    async fn run(self: Arc<Self>, Wire { socket, reader }: Wire, heartbeat: Duration, server: String) {
        let (input, mut output) = tokio::io::split(socket);
        let Err(cause) = tokio::select! {
            biased;
            ended = self.read(input, reader) => ended,
            ended = self.write(&mut output) => ended,
            ended = self.beat(heartbeat) => ended,
        };
        // Whatever closed the whole connection, it was not the fault of most requests on it.
        let fault = Fault::passing(format!("lost the connection to {server}: {}", cause.text));
        {
            let mut state = self.state.lock();
            state.sessions.values_mut().for_each(|session| session.fail(fault.clone()));
            state.loss = Some((fault, Instant::now()));
        }
        self.written.notify_waiters();
        if cause.code != 0 {
            let mut farewell = Vec::new();
            put(&mut farewell, &frame(AMQPMethod::CloseOk(CloseOk {})));
            let _only_a_courtesy = tokio::time::timeout(heartbeat, output.write_all(&farewell)).await;
        }
    }

    async fn read(&self, mut input: impl AsyncRead + Unpin, mut reader: Reader) -> Result<Infallible> {
        loop {
            while let Some(frame) = reader.next()? {
                let mut state = self.state.lock();
                let queued = state.outbox.len();
                state.receive(frame)?;
                if state.outbox.len() > queued {
                    self.to_write.notify_one();
                }
            }
            reader.fill(&mut input).await?;
            self.silences.store(0, Ordering::Relaxed);
        }
    }

    async fn write(&self, mut output: impl AsyncWrite + Unpin) -> Result<Infallible> {
        let mut batch = Vec::new();
        loop {
            self.to_write.notified().await;
            swap(&mut batch, &mut self.state.lock().outbox);
            output.write_all(&batch).await.map_err(broken)?;
            output.flush().await.map_err(broken)?;
            batch.clear();
            batch.shrink_to(LARGEST_KEPT);
            self.written.notify_waiters();
        }
    }

    /// Counts periods, not time, so that a pause of our own process is not taken for the server's silence.
    async fn beat(&self, heartbeat: Duration) -> Result<Infallible> {
        while self.silences.fetch_add(1, Ordering::Relaxed) < MOST_SILENCES {
            sleep(heartbeat / 2).await;
            self.send(&AMQPFrame::Heartbeat);
        }
        Err(Fault::passing("its heartbeats have stopped"))
    }
}

impl State {
    fn receive(&mut self, frame: AMQPFrame) -> Result<()> {
        match frame {
            AMQPFrame::Method(_, AMQPClass::Connection(method)) => match method {
                AMQPMethod::Close(close) => {
                    return Err(Fault { code: close.reply_code, text: close.reply_text.into() });
                }
                AMQPMethod::CloseOk(_) => return Err(Fault::passing("it was closed")),
                AMQPMethod::Blocked(blocked) => self.blocked = Some(blocked.reason.into()),
                AMQPMethod::Unblocked(_) => self.blocked = None,
                _ => {}
            },
            frame => {
                let id = frame.channel_id();
                if let Some(session) = self.sessions.get_mut(&id) {
                    session.receive(frame, &mut self.outbox);
                    if session.is_over() {
                        self.sessions.remove(&id);
                    }
                }
            }
        }
        Ok(())
    }
}
