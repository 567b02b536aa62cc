//! A shared, pipelined connection that is dialled on first use and again after it breaks.

use std::sync::atomic::{AtomicU64, Ordering};

use pillion_core::BrokerError;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, Value};
use tokio::sync::Mutex;
use tokio::task::coop::unconstrained;
use tokio_util::task::AbortOnDropHandle;

use crate::errors;
use crate::server::Server;
use crate::session::{Session, Watch};

pub struct Link {
    pub server: Server,
    /// The lock is fair, so commands that waited for a connection leave in the order in which they came.
    state: Mutex<State>,
    failed_dials: AtomicU64,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    /// A task, so that it goes on when the caller that started it gives up.
    dialling: Option<AbortOnDropHandle<Result<Session, BrokerError>>>,
    last_failure: Option<BrokerError>,
}

impl Link {
    pub fn new(server: Server) -> Self {
        Self { server, state: Mutex::default(), failed_dials: AtomicU64::new(0) }
    }

    /// The reply may be an error reply.
    pub async fn send(&self, command: &Cmd) -> Result<Value, BrokerError> {
        // Unconstrained, since a forced yield would let a later command overtake this one.
        let sent = unconstrained(async { Ok(self.connection().await?.send_packed_command(command).await) }).await?;
        let reply = sent.map_err(|error| errors::broken(&self.server, &error))?;
        self.leave_replica(&reply).await;
        Ok(reply)
    }

    /// One reply for each command, error replies included.
    pub async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>, BrokerError> {
        let sending = async { Ok(self.connection().await?.send_packed_commands(commands, 0, commands.len()).await) };
        let replies = unconstrained(sending).await?.map_err(|error| errors::broken(&self.server, &error))?;
        for reply in &replies {
            self.leave_replica(reply).await;
        }
        Ok(replies)
    }

    /// After a failover the address leads to the new primary, but an old connection does not.
    async fn leave_replica(&self, reply: &Value) {
        if errors::has_code(reply, "READONLY") {
            self.state.lock().await.session = None;
        }
    }

    async fn connection(&self) -> Result<MultiplexedConnection, BrokerError> {
        let failed_before = self.failed_dials.load(Ordering::Relaxed);
        let mut state = self.state.lock().await;
        if let Some(session) = state.session.as_ref().filter(|session| session.is_open()) {
            return Ok(session.connection.clone());
        }
        // All who waited for a dial share its failure, or the last would wait for everybody's timeouts.
        if self.failed_dials.load(Ordering::Relaxed) != failed_before
            && let Some(failure) = &state.last_failure
        {
            return Err(failure.clone());
        }
        let dialling = state.dialling.get_or_insert_with(|| {
            let server = self.server.clone();
            AbortOnDropHandle::new(tokio::spawn(async move { Session::open(&server, Watch::Heartbeat).await }))
        });
        let dialled = dialling.await.unwrap_or_else(|_| Err(BrokerError::unavailable("the sidecar is stopping")));
        state.dialling = None;
        match dialled {
            Ok(session) => Ok(state.session.insert(session).connection.clone()),
            Err(failure) => {
                self.failed_dials.fetch_add(1, Ordering::Relaxed);
                Err(state.last_failure.insert(failure).clone())
            }
        }
    }
}
