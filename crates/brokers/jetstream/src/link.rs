//! The connection. It is dialled on first use, and from then on the client library keeps it up.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{
    Client, ClientError, ConnectErrorKind, Event, Message, Request, RequestErrorKind, ServerError, Subject, Subscriber,
};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use pillion_core::BrokerError;
use tokio::sync::broadcast;
use tokio::task::coop::unconstrained;

use crate::server::Server;

const PATIENCE: Duration = Duration::from_secs(5);
/// A connection that is silent for three of these is replaced.
const PING_EVERY: Duration = Duration::from_secs(2);
/// Commands that wait for the socket. Further callers wait with their own, and take it along if they give up.
const QUEUED_COMMANDS: usize = 512;

type Dial = Shared<BoxFuture<'static, Result<Client, BrokerError>>>;

pub struct Link {
    client: OnceLock<Client>,
    dial: Mutex<Option<Dial>>,
    watch: Arc<Watch>,
}

/// Hears what the server says outside of answers.
struct Watch {
    server: Server,
    troubles: broadcast::Sender<Trouble>,
    /// Why the last attempt to reconnect failed.
    failure: Mutex<Option<BrokerError>>,
}

#[derive(Clone)]
enum Trouble {
    Disconnected,
    /// The server's words, which quote the subject.
    Denied(Arc<str>),
}

impl Link {
    pub fn new(server: Server) -> Self {
        let watch = Watch { server, troubles: broadcast::Sender::new(64), failure: Mutex::default() };
        Self { client: OnceLock::new(), dial: Mutex::default(), watch: Arc::new(watch) }
    }

    pub fn server(&self) -> &Server {
        &self.watch.server
    }

    pub fn is_connected(&self) -> bool {
        self.client.get().is_some_and(|client| client.connection_state() == State::Connected)
    }

    pub async fn connect(&self) -> Result<(), BrokerError> {
        self.client().await.map(drop)
    }

    /// `None` if nothing listens on the subject.
    pub async fn request(&self, subject: Subject, request: Request) -> Result<Option<Message>, BrokerError> {
        let client = self.client().await?;
        let error = match self.guard(&subject, client.send_request(subject.clone(), request)).await? {
            Ok(answer) => return Ok(Some(answer)),
            Err(error) => error,
        };
        match error.kind() {
            RequestErrorKind::NoResponders => Ok(None),
            RequestErrorKind::MaxPayloadExceeded => Err(BrokerError::rejected(format!(
                "{} takes no message above {} bytes, headers included; raise its max_payload",
                self.server(),
                client.max_payload()
            ))),
            _ => Err(BrokerError::unavailable(format!("{} did not answer on {subject}: {error}", self.server()))),
        }
    }

    /// Sends without waiting for an answer, which would go to `reply`.
    pub async fn send(&self, subject: Subject, reply: Option<Subject>, payload: Bytes) -> Result<(), BrokerError> {
        let client = self.client().await?;
        let sending = async {
            match reply {
                Some(reply) => client.publish_with_reply(subject.clone(), reply, payload).await,
                None => client.publish(subject.clone(), payload).await,
            }
        };
        self.guard(&subject, sending).await?.map_err(|_| self.watch.lost())
    }

    /// Sends `payload` to subjects that one listener serves in order, and says whether that has heard them all.
    pub async fn send_confirmed(&self, subjects: &[Subject], payload: &'static [u8]) -> Result<bool, BrokerError> {
        let Some((last, others)) = subjects.split_last() else { return Ok(true) };
        let statistics = self.client().await?.statistics();
        let connection = statistics.connects.load(Ordering::Relaxed);
        for subject in others {
            self.send(subject.clone(), None, payload.into()).await?;
        }
        let answer = self.request(last.clone(), Request::new().payload(payload.into())).await?;
        if statistics.connects.load(Ordering::Relaxed) != connection {
            return Err(self.watch.lost());
        }
        Ok(answer.is_some())
    }

    pub async fn subscribe(&self, subject: Subject, queue_group: Option<&str>) -> Result<Subscriber, BrokerError> {
        let client = self.client().await?;
        let subscribing = async {
            match queue_group {
                Some(group) => client.queue_subscribe(subject.clone(), group.to_owned()).await,
                None => client.subscribe(subject.clone()).await,
            }
        };
        self.guard(&subject, subscribing).await?.map_err(|_| self.watch.lost())
    }

    /// Ends `call` as soon as it is known that no answer will come.
    pub async fn guard<T>(&self, subject: &str, call: impl Future<Output = T>) -> Result<T, BrokerError> {
        let mut troubles = self.watch.troubles.subscribe();
        if !self.is_connected() {
            return Err(self.watch.failure.lock().clone().unwrap_or_else(|| self.watch.lost()));
        }
        let trouble = async {
            loop {
                match troubles.recv().await {
                    Ok(Trouble::Disconnected) => return self.watch.lost(),
                    Ok(Trouble::Denied(words)) if words.contains(&format!("\"{subject}\"")) => {
                        return BrokerError::denied(format!("{} answered: {words}", self.server()));
                    }
                    _ => {}
                }
            }
        };
        tokio::select! {
            biased;
            // Unconstrained, since a forced yield would let a later publish overtake this one.
            result = unconstrained(call) => Ok(result),
            error = trouble => Err(error),
        }
    }

    async fn client(&self) -> Result<&Client, BrokerError> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let dial = {
            let mut dial = self.dial.lock();
            dial.take_if(|dial| dial.peek().is_some_and(Result::is_err));
            dial.get_or_insert_with(|| {
                // A task, so that it goes on when the caller that started it gives up.
                let task = tokio::spawn(self.watch.clone().connect());
                task.map(|ended| ended.unwrap_or_else(|_| Err(BrokerError::unavailable("the sidecar is stopping"))))
                    .boxed()
                    .shared()
            })
            .clone()
        };
        let client = dial.await?;
        Ok(self.client.get_or_init(|| client))
    }
}

impl Watch {
    async fn connect(self: Arc<Self>) -> Result<Client, BrokerError> {
        let (server, watch) = (&self.server, self.clone());
        let connecting = (server.options.clone())
            .connection_timeout(PATIENCE)
            .request_timeout(Some(PATIENCE))
            .ping_interval(PING_EVERY)
            .client_capacity(QUEUED_COMMANDS)
            .reconnect_delay_callback(|attempt| Duration::from_millis(50 * (attempt.clamp(1, 21) as u64 - 1)))
            .event_callback(move |event| {
                watch.hear(event);
                std::future::ready(())
            })
            .connect(&server.addresses[..]);
        connecting.await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => self.refused(),
            _ if error.to_string().contains("invalid peer certificate") => BrokerError::denied(format!(
                "the certificate of {server} is not trusted ({error}); add its issuer to the system's roots, or name \
                 it in SSL_CERT_FILE"
            )),
            _ => BrokerError::unavailable(format!("cannot connect to {server}: {error}")),
        })
    }

    fn hear(&self, event: Event) {
        let server = &self.server;
        match event {
            Event::Connected => *self.failure.lock() = None,
            Event::Disconnected => _ = self.troubles.send(Trouble::Disconnected),
            Event::ServerError(ServerError::Other(words)) => {
                tracing::warn!("{server} reports: {words}");
                if words.starts_with("Permissions Violation") {
                    _ = self.troubles.send(Trouble::Denied(words.into()));
                }
            }
            Event::ClientError(ClientError::Other(why)) if why.contains("authorization violation") => {
                *self.failure.lock() = Some(self.refused());
            }
            Event::ClientError(ClientError::Other(why)) => {
                *self.failure.lock() = Some(BrokerError::unavailable(format!("cannot connect to {server}: {why}")));
            }
            Event::SlowConsumer(_) => {
                tracing::warn!(
                    "{server} pushes more than can be held, and will send the rest again; lower maxAckPending"
                );
            }
            _ => {}
        }
    }

    fn lost(&self) -> BrokerError {
        BrokerError::unavailable(format!("lost the connection to {}", self.server))
    }

    fn refused(&self) -> BrokerError {
        let options = "the user and password in natsURL, token, or jwt and seedKey";
        BrokerError::denied(format!("{} refused the credentials; check {options}", self.server))
    }
}
