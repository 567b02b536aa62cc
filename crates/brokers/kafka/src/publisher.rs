//! Writing records, and waiting for the broker's confirmation.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pillion_core::{BrokerError, ErrorKind};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig};
use rdkafka::{ClientConfig, Message as _};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::client::{Connection, Context, Served, TURN};
use crate::errors;
use crate::record::Outgoing;
use crate::settings::Settings;

const MOST_AT_ONCE: usize = 1024;
/// With this many of a partition's records unconfirmed, librdkafka's idempotent producer sends no more, and its thread
/// spins on those that wait. So they wait here, where they also gather into one batch.
const MOST_UNCONFIRMED: usize = 5;
/// Records that take longer, as when their leader is down, stop holding up other partitions'.
const LONGEST_ROUND: Duration = Duration::from_millis(50);

type Link = Arc<Connection<BaseProducer<Context>>>;
/// The record's time in the log, in milliseconds.
type Reply = oneshot::Sender<Result<i64, Failure>>;
pub type Report = (Box<Reply>, Result<i64, Code>);

pub enum Failure {
    NoClient(BrokerError),
    Refused(Code),
}

struct Request {
    topic: String,
    record: Outgoing,
    reply: Reply,
}

pub struct Publisher {
    producers: Arc<Producers>,
    /// The task starts with the first record, and ends when this is dropped.
    requests: OnceLock<mpsc::UnboundedSender<Request>>,
    refreshing: Mutex<()>,
}

/// Makes the producer, and another after a fatal error.
struct Producers {
    settings: Arc<Settings>,
    config: ClientConfig,
    current: Mutex<Option<Link>>,
    reports: mpsc::UnboundedSender<Report>,
    reported: Mutex<mpsc::UnboundedReceiver<Report>>,
}

impl Publisher {
    pub fn new(settings: Arc<Settings>, config: ClientConfig) -> Self {
        let (reports, reported) = mpsc::unbounded_channel();
        let producers = Producers { settings, config, current: Mutex::default(), reports, reported: reported.into() };
        Self { producers: Arc::new(producers), requests: OnceLock::new(), refreshing: Mutex::default() }
    }

    /// Returns the record's time in the log, in milliseconds.
    pub async fn send(&self, topic: &str, record: Outgoing) -> Result<i64, BrokerError> {
        let requests = self.requests.get_or_init(|| {
            let (requests, queue) = mpsc::unbounded_channel();
            tokio::spawn(self.producers.clone().run(queue));
            requests
        });
        let (reply, answer) = oneshot::channel();
        let _answered_below = requests.send(Request { topic: topic.to_owned(), record, reply });
        match answer.await.unwrap_or(Err(Failure::Refused(Code::BrokerDestroy))) {
            Ok(time) => Ok(time),
            Err(Failure::NoClient(error)) => Err(error),
            Err(Failure::Refused(code)) => Err(Box::pin(self.explain(topic, code)).await),
        }
    }

    /// Asks about one topic, which makes it if the broker makes topics on first use, or about all.
    pub async fn look_up(&self, topic: Option<&str>) -> Result<(), BrokerError> {
        let (producer, topic) = (self.producers.get().await?, topic.map(str::to_owned));
        producer
            .ask("connect", move |it, patience| it.client().fetch_metadata(topic.as_deref(), patience).map(drop))
            .await
    }

    async fn explain(&self, topic: &str, code: Code) -> BrokerError {
        use Code::{TopicAuthorizationFailed, UnknownPartition, UnknownTopic, UnknownTopicOrPartition};
        // The client would believe this until its next refresh, minutes away.
        if matches!(code, UnknownTopic | UnknownTopicOrPartition | UnknownPartition | TopicAuthorizationFailed)
            && let Ok(_one_at_a_time) = self.refreshing.try_lock()
        {
            let _for_the_next_try = self.look_up(Some(topic)).await;
        }
        match self.producers.get().await {
            Ok(producer) => producer.explain(&format!("write to topic {topic:?}"), code),
            Err(error) => error,
        }
    }
}

impl Producers {
    /// Going through one task puts records that are ready together into one batch, with no timer, and
    /// wakes the runtime once for a batch of confirmations.
    async fn run(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Request>) {
        let unconfirmed = watch::Sender::new(0_usize);
        let sending = async {
            let (mut requests, mut counts, mut sent) = (Vec::new(), unconfirmed.subscribe(), Instant::now());
            while queue.recv_many(&mut requests, MOST_AT_ONCE).await > 0 {
                if *counts.borrow() >= MOST_UNCONFIRMED {
                    let room = counts.wait_for(|count| *count < MOST_UNCONFIRMED);
                    if timeout_at(sent + LONGEST_ROUND, room).await.is_err() {
                        unconfirmed.send_replace(0);
                    }
                    requests.extend(std::iter::from_fn(|| queue.try_recv().ok()));
                }
                let (producer, mut taken) = (self.get().await, 0);
                for request in requests.drain(..).filter(|request| !request.reply.is_closed()) {
                    match &producer {
                        Ok(producer) => taken += usize::from(produce(producer, request)),
                        Err(error) => drop(request.reply.send(Err(Failure::NoClient(error.clone())))),
                    }
                }
                unconfirmed.send_modify(|count| *count += taken);
                sent = Instant::now();
            }
        };
        let confirming = async {
            let (mut reported, mut reports) = (self.reported.lock().await, Vec::new());
            while reported.recv_many(&mut reports, MOST_AT_ONCE).await > 0 {
                unconfirmed.send_modify(|count| *count = count.saturating_sub(reports.len()));
                reports.drain(..).for_each(|(reply, result)| drop(reply.send(result.map_err(Failure::Refused))));
            }
        };
        tokio::select! {
            () = sending => {}
            () = confirming => {}
        }
    }

    async fn get(&self) -> Result<Link, BrokerError> {
        let mut current = self.current.lock().await;
        let fatal = match current.as_ref().map(|producer| (producer, producer.client().fatal_error())) {
            Some((producer, None)) => return Ok(producer.clone()),
            Some((_, fatal)) => fatal,
            None => None,
        };
        if let Some((_, reason)) = &fatal {
            tracing::warn!("the Kafka producer is replaced after an error: {reason}");
        }
        // Before Kafka 2.8, idempotence took a right of its own, which daprd does without.
        let is_barred = fatal.is_some_and(|(code, _)| errors::kind(code) != ErrorKind::Unavailable);
        let mut config = self.config.clone();
        if config.get("acks") == Some("all") && config.get("retries") != Some("0") && !is_barred {
            config.set("enable.idempotence", "true");
        } else {
            // The other way to keep order through retries.
            config.set("max.in.flight", "1");
        }
        let context = Context { reports: Some(self.reports.clone()), ..Context::default() };
        Ok(current.insert(Arc::new(Connection::open(&self.settings, config, context).await?)).clone())
    }
}

/// False if the client refused it at once.
fn produce(producer: &BaseProducer<Context>, Request { topic, record, reply }: Request) -> bool {
    let record = BaseRecord {
        topic: &topic,
        partition: record.partition,
        payload: record.value.as_deref(),
        key: record.key.as_deref(),
        timestamp: None,
        headers: record.native_headers(),
        delivery_opaque: Box::new(reply),
    };
    let Err((error, record)) = producer.send(record) else { return true };
    let _unless_it_gave_up = record.delivery_opaque.send(Err(Failure::Refused(errors::code(&error))));
    false
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<Reply>;

    fn delivery(&self, result: &DeliveryResult, reply: Box<Reply>) {
        let result = match result {
            Ok(record) => Ok(record.timestamp().to_millis().unwrap_or(0)),
            Err((error, _)) => Err(errors::code(error)),
        };
        if let Some(reports) = &self.reports {
            let _unless_it_ended = reports.send((reply, result));
        }
    }
}

impl Served for BaseProducer<Context> {
    fn base(&self) -> &Client<Context> {
        self.client()
    }

    /// Records would wait out their timeout for a connection that has just been denied.
    fn serve(&self) {
        let start = std::time::Instant::now();
        self.poll(TURN);
        let is_denial = |(at, error): &(_, BrokerError)| *at >= start && error.kind == ErrorKind::Denied;
        if self.context().trouble.lock().as_ref().is_some_and(is_denial) {
            self.purge(PurgeConfig::default().queue());
        }
    }
}
