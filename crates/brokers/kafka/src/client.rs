//! A librdkafka client, with the thread that serves its events and the task that renews its token.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pillion_core::{BrokerError, ErrorKind};
use rdkafka::admin::AdminClient;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::member::Rebalance;
use crate::oidc::Oidc;
use crate::publisher::Report;
use crate::settings::Settings;
use crate::{errors, native};

/// How long a client's thread waits for events before it looks whether the client is still wanted.
pub const TURN: Duration = Duration::from_millis(200);
/// librdkafka repeats an unchanged complaint only this often.
const TROUBLE_LASTS: Duration = Duration::from_secs(35);

/// What librdkafka calls back.
#[derive(Default)]
pub struct Context {
    pub rebalances: Option<UnboundedSender<Rebalance>>,
    pub reports: Option<UnboundedSender<Report>>,
    pub trouble: Mutex<Option<(Instant, BrokerError)>>,
}

impl Context {
    /// The latest failure to connect, sign in or join.
    pub fn trouble(&self) -> Option<BrokerError> {
        self.trouble.lock().clone().filter(|(at, _)| at.elapsed() < TROUBLE_LASTS).map(|(_, error)| error)
    }

    fn note(&self, error: BrokerError) {
        *self.trouble.lock() = Some((Instant::now(), error));
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // A failed connection comes as an error too.
        if level as i32 <= RDKafkaLogLevel::Warning as i32 && facility != "FAIL" {
            tracing::warn!("Kafka client: {message}");
        } else {
            tracing::debug!("Kafka client: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = errors::code(&error);
        if matches!(code, Code::AllBrokersDown | Code::PartitionEOF) {
            return;
        }
        // Nobody waits for a member's answers. Other clients' troubles reach their callers.
        if self.rebalances.is_some() {
            tracing::warn!("Kafka consumer: {reason}");
        }
        self.note(BrokerError { kind: errors::kind(code), cause: reason.to_owned() });
    }
}

pub trait Served: FromClientConfigAndContext<Context> + Send + Sync + 'static {
    fn base(&self) -> &Client<Context>;

    /// Handles events for about one [`TURN`].
    fn serve(&self);
}

impl Served for BaseConsumer<Context> {
    fn base(&self) -> &Client<Context> {
        self.client()
    }

    /// Records come by each partition's own queue, and errors have been shown to the context.
    fn serve(&self) {
        self.poll(TURN);
    }
}

impl Served for AdminClient<Context> {
    fn base(&self) -> &Client<Context> {
        self.inner()
    }

    fn serve(&self) {
        std::thread::sleep(TURN);
    }
}

/// Closing a client blocks, so its own thread does that, once nobody else holds it.
pub struct Connection<T> {
    client: Arc<T>,
    pub settings: Arc<Settings>,
    pub closed: CancellationToken,
    _tokens: Option<AbortOnDropHandle<()>>,
}

impl<T: Served> Connection<T> {
    pub async fn open(settings: &Arc<Settings>, config: ClientConfig, context: Context) -> Result<Self, BrokerError> {
        if let Some(oidc) = &settings.oidc {
            oidc.token().await?;
        }
        let closed = CancellationToken::new();
        let on_close = closed.clone().drop_guard();
        let client = blocking(move || {
            // Unlike librdkafka's, this start has OpenSSL free nothing at exit, when clients may still be closing.
            openssl_sys::init();
            let client = Arc::new(config.create_with_context::<_, T>(context).map_err(creation_error)?);
            let mut served = client.clone();
            let serving = std::thread::Builder::new().name("kafka-events".into()).spawn(move || {
                while let Err(shared) = Arc::try_unwrap(served) {
                    shared.serve();
                    served = shared;
                }
                drop(on_close);
            });
            serving.map(|_| client).map_err(|error| BrokerError::unavailable(format!("cannot start a thread: {error}")))
        });
        let client = client.await?;
        let renew = |oidc| AbortOnDropHandle::new(tokio::spawn(renew_tokens(Arc::downgrade(&client), oidc)));
        Ok(Self { _tokens: settings.oidc.clone().map(renew), client, settings: settings.clone(), closed })
    }

    /// Runs a blocking request once. `doing` completes "cannot ...".
    pub async fn ask<R: Send + 'static>(
        &self,
        doing: &str,
        request: impl FnOnce(&Arc<T>, Duration) -> KafkaResult<R> + Send + 'static,
    ) -> Result<R, BrokerError> {
        self.ask_for_code(request).await.map_err(|code| self.explain(doing, code))
    }

    pub async fn ask_for_code<R: Send + 'static>(
        &self,
        request: impl FnOnce(&Arc<T>, Duration) -> KafkaResult<R> + Send + 'static,
    ) -> Result<R, Code> {
        let (client, patience) = (self.client.clone(), self.settings.patience);
        // Not every request takes a timeout of its own.
        match tokio::time::timeout(patience + TURN, blocking(move || request(&client, patience))).await {
            Ok(result) => result.map_err(|error| errors::code(&error)),
            Err(_) => Err(Code::OperationTimedOut),
        }
    }

    pub fn explain(&self, doing: &str, code: Code) -> BrokerError {
        let address = &self.settings.address;
        match self.client.base().context().trouble().filter(|_| errors::is_silence(code)) {
            Some(BrokerError { kind, cause }) => {
                BrokerError { kind, cause: format!("Kafka at {address}: cannot {doing}: {cause}") }
            }
            None => errors::explain(address, doing, code),
        }
    }
}

impl<T> Deref for Connection<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.client
    }
}

/// Repeats a request while it fails for a passing reason, as it does for moments after a topic is made or a
/// leader changes.
pub async fn persist<R, F>(patience: Duration, mut request: impl FnMut() -> F) -> Result<R, BrokerError>
where
    F: Future<Output = Result<R, BrokerError>>,
{
    let start = Instant::now();
    loop {
        match request().await {
            Err(error) if error.is_transient() && start.elapsed() < patience => tokio::time::sleep(TURN / 2).await,
            result => return result,
        }
    }
}

async fn blocking<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_the_runtime_is_ending)) => std::future::pending().await,
    }
}

fn creation_error(error: KafkaError) -> BrokerError {
    BrokerError::rejected(match error {
        // Its text shows the value.
        KafkaError::ClientConfig(_, _, setting, _) => format!("librdkafka refuses the value for its setting {setting}"),
        error => format!("the Kafka client cannot start: {error}"),
    })
}

async fn renew_tokens<T: Served>(client: Weak<T>, oidc: Arc<Oidc>) {
    loop {
        let token = oidc.token().await;
        let Some(client) = client.upgrade() else { return };
        let renewal = token.and_then(|token| {
            let cause = "the token or oidcExtensions has a character that OAUTHBEARER does not allow".into();
            let is_set = native::set_token(client.base(), &oidc, &token);
            is_set.then_some(token.renew_at).ok_or(BrokerError { kind: ErrorKind::Denied, cause })
        });
        let renew_at = renewal.unwrap_or_else(|error| {
            tracing::warn!("Kafka's token cannot be renewed, and is tried again: {error}");
            client.base().context().note(error);
            tokio::time::Instant::now() + Duration::from_secs(2)
        });
        drop(client);
        tokio::time::sleep_until(renew_at).await;
    }
}
