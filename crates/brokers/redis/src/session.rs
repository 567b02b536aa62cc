//! One connection to the server, from dialling to its end.

use std::time::Duration;

use futures_util::FutureExt;
use pillion_core::{BrokerError, duration};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::errors;
use crate::server::Server;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Commands that wait for the socket. Further callers wait with their own, and take it along if they give up.
const QUEUED_COMMANDS: usize = 256;
/// How much is gathered for one write while more commands are ready.
const WRITE_BYTES: usize = 128 * 1024;

/// Who notices that a connection has gone silent.
#[derive(Clone, Copy)]
pub enum Watch {
    /// A PING queues behind the other commands each second, so none of them needs a timer.
    Heartbeat,
    /// Its commands block, so the caller times them.
    Caller,
}

pub struct Session {
    pub connection: MultiplexedConnection,
    /// Owns the socket. When it ends, every waiting command fails and nothing more is sent.
    task: AbortOnDropHandle<()>,
}

impl Session {
    pub async fn open(server: &Server, watch: Watch) -> Result<Self, BrokerError> {
        timeout(server.access.dial_timeout, Self::dial(server, watch)).await.unwrap_or_else(|_| {
            let limit = duration::format(server.access.dial_timeout);
            Err(BrokerError::unavailable(format!("{server} did not answer within {limit} of being dialled")))
        })
    }

    pub fn is_open(&self) -> bool {
        !self.task.is_finished()
    }

    /// Returns once the socket is closed.
    pub async fn close(self) {
        self.task.abort();
        let _cancelled = self.task.await;
    }

    async fn dial(server: &Server, watch: Watch) -> Result<Self, BrokerError> {
        let unreachable = |error| errors::unreachable(server, &error);
        let socket = TcpStream::connect((&*server.address.host, server.address.port)).await.map_err(unreachable)?;
        socket.set_nodelay(true).map_err(unreachable)?;
        // Or the kernel would go on sending, for minutes, commands whose callers were told that they failed.
        socket.set_zero_linger().map_err(unreachable)?;
        let mut session = match &server.access.tls {
            Some(tls) => {
                Self::start(server, tls.secure(&server.address.host, socket).await.map_err(unreachable)?, watch).await?
            }
            None => Self::start(server, socket, watch).await?,
        };
        session.sign_in(server).await?;
        Ok(session)
    }

    async fn start<S>(server: &Server, stream: S, watch: Watch) -> Result<Self, BrokerError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(QUEUED_COMMANDS)
            .set_write_backpressure_boundary(WRITE_BYTES);
        let no_greeting = RedisConnectionInfo::default().set_skip_set_lib_name();
        let (connection, traffic) = MultiplexedConnection::new_with_config(&no_greeting, stream, config)
            .await
            .map_err(|error| errors::broken(server, &error))?;
        let task = match watch {
            Watch::Caller => tokio::spawn(traffic),
            Watch::Heartbeat => {
                // A task of its own, so that the timer is not polled with every command.
                let silence =
                    AbortOnDropHandle::new(tokio::spawn(until_silent(connection.clone(), server.access.patience)));
                tokio::spawn(futures_util::future::select(Box::pin(traffic), silence).map(drop))
            }
        };
        Ok(Self { connection, task: AbortOnDropHandle::new(task) })
    }

    async fn sign_in(&mut self, server: &Server) -> Result<(), BrokerError> {
        let mut greeting = redis::pipe();
        if let Some(password) = &server.access.password {
            greeting.cmd("AUTH").arg(&server.access.username).arg(password);
        }
        if server.access.database != 0 {
            greeting.cmd("SELECT").arg(server.access.database);
        }
        // A server that wants a password says so here. To a large first command it only hangs up.
        greeting.cmd("PING");
        let replies = self.connection.send_packed_commands(&greeting, 0, greeting.len()).await.map_err(|_| {
            let check = if server.access.tls.is_some() { "clientCert and clientKey" } else { "enableTLS" };
            BrokerError::unavailable(format!("{server} hung up on a new connection; if that lasts, check {check}"))
        })?;
        let first_refusal = replies.iter().enumerate().find_map(|(at, reply)| Some((at, errors::refusal(reply)?)));
        match first_refusal {
            Some((0, error)) if server.access.password.is_some() => Err(errors::sign_in_refused(server, error)),
            // The user need not have the right to PING.
            Some((at, error)) if at + 1 == replies.len() && error.code() == "NOPERM" => Ok(()),
            Some((_, error)) => Err(errors::refused(server, error)),
            None => Ok(()),
        }
    }
}

async fn until_silent(mut connection: MultiplexedConnection, patience: Duration) {
    let ping = redis::cmd("PING");
    loop {
        sleep(HEARTBEAT).await;
        if !matches!(timeout(patience, connection.send_packed_command(&ping)).await, Ok(Ok(_))) {
            return;
        }
    }
}
