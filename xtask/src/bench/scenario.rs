//! What is measured, and the files that set a sidecar up for it.

pub const APP_ID: &str = "bench";
pub const PUBSUB: &str = "bus";
pub const ROUTE: &str = "/jobs";
pub const TOKEN: &str = "bench-token";
pub const BULK_SIZE: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Broker {
    /// `tuned` raises the limit on calls from 10 to 256.
    Redis {
        tuned: bool,
    },
    RabbitMq,
    Kafka,
    Gcp,
    /// `named` writes `durableName` and `queueGroupName`, so that every sidecar uses a push consumer.
    JetStream {
        named: bool,
    },
    ServiceBusTopics,
    ServiceBusQueues,
    EventHubs,
    InMemory,
    Embedded,
}

/// How the app is reached. The publishers use gRPC with the last two, and otherwise HTTP/1.1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    H2c,
    Grpc,
    Stream,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    Plain,
    Bulk,
    Routing,
    Tracing,
    Resiliency,
    Tokens,
    UnixSocket,
    Deduplication,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// A few seconds of publishing and delivering.
    Load,
    /// Only delivering, of what was there before the start.
    Backlog,
    Idle,
    /// A load of ten million messages.
    Soak,
}

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    /// Each run has its own.
    pub topic: &'static str,
    /// Each has a subscription, and they get the messages in turn. Only for HTTP publishers.
    pub topics: usize,
    pub shape: Shape,
    pub broker: Broker,
    pub protocol: Protocol,
    pub feature: Feature,
    /// Bytes in a payload.
    pub size: usize,
    pub publishers: usize,
    /// Messages a second, in an open loop. Without it each publisher sends as soon as it has an answer.
    pub rate: Option<u32>,
}

const HTTP: Scenario = Scenario {
    name: "http",
    topic: "jobs",
    topics: 1,
    shape: Shape::Load,
    broker: Broker::Redis { tuned: true },
    protocol: Protocol::Http,
    feature: Feature::Plain,
    size: 1024,
    publishers: 64,
    rate: None,
};

pub static SCENARIOS: &[Scenario] = &[
    HTTP,
    Scenario { name: "grpc", protocol: Protocol::Grpc, ..HTTP },
    Scenario { name: "default-concurrency", broker: Broker::Redis { tuned: false }, ..HTTP },
    Scenario { name: "fixed-rate", rate: Some(1000), ..HTTP },
    Scenario { name: "one-publisher", publishers: 1, ..HTTP },
    Scenario { name: "stream", protocol: Protocol::Stream, ..HTTP },
    Scenario { name: "bulk-http", feature: Feature::Bulk, ..HTTP },
    Scenario { name: "bulk-grpc", feature: Feature::Bulk, protocol: Protocol::Grpc, ..HTTP },
    Scenario { name: "routing", feature: Feature::Routing, ..HTTP },
    Scenario { name: "tracing", feature: Feature::Tracing, ..HTTP },
    Scenario { name: "resiliency", feature: Feature::Resiliency, ..HTTP },
    Scenario { name: "tokens", feature: Feature::Tokens, ..HTTP },
    Scenario { name: "h2c", protocol: Protocol::H2c, ..HTTP },
    Scenario { name: "unix-socket", feature: Feature::UnixSocket, ..HTTP },
    Scenario { name: "100b", size: 100, ..HTTP },
    Scenario { name: "64kb", size: 64 << 10, ..HTTP },
    Scenario { name: "1mb", size: 1 << 20, ..HTTP },
    Scenario { name: "deduplication", feature: Feature::Deduplication, ..HTTP },
    Scenario { name: "1000-topics", topics: 1000, broker: Broker::Redis { tuned: false }, ..HTTP },
    Scenario { name: "backlog", shape: Shape::Backlog, ..HTTP },
    Scenario { name: "idle", shape: Shape::Idle, topics: 100, broker: Broker::Redis { tuned: false }, ..HTTP },
    Scenario { name: "soak", shape: Shape::Soak, ..HTTP },
    Scenario { name: "rabbitmq", broker: Broker::RabbitMq, ..HTTP },
    Scenario { name: "kafka", broker: Broker::Kafka, ..HTTP },
    Scenario { name: "gcp", broker: Broker::Gcp, ..HTTP },
    Scenario { name: "jetstream", broker: Broker::JetStream { named: true }, ..HTTP },
    Scenario { name: "jetstream-pull", broker: Broker::JetStream { named: false }, ..HTTP },
    Scenario { name: "servicebus-topics", broker: Broker::ServiceBusTopics, ..HTTP },
    Scenario { name: "servicebus-queues", broker: Broker::ServiceBusQueues, ..HTTP },
    Scenario { name: "eventhubs", broker: Broker::EventHubs, ..HTTP },
    Scenario { name: "in-memory", broker: Broker::InMemory, ..HTTP },
    Scenario { name: "embedded", broker: Broker::Embedded, ..HTTP },
];

impl Scenario {
    /// Messages in one publish call.
    pub fn batch(&self) -> usize {
        if self.feature == Feature::Bulk { BULK_SIZE } else { 1 }
    }

    /// The first is [`Self::topic`].
    pub fn topic_names(&self) -> impl Iterator<Item = String> {
        (0..self.topics).map(|index| if index == 0 { self.topic.into() } else { format!("{}-{index}", self.topic) })
    }

    pub fn resources(&self, component: String) -> String {
        let mut documents = vec![component];
        if self.protocol != Protocol::Stream {
            documents.extend(self.topic_names().map(|topic| self.subscription(&topic)));
        }
        if self.feature == Feature::Resiliency {
            documents.push(resiliency());
        }
        documents.join("---\n")
    }

    fn subscription(&self, topic: &str) -> String {
        let delivery = match self.feature {
            Feature::Routing => {
                let rule = |kind: &str, path: &str| format!("{{match: 'event.data.kind == \"{kind}\"', path: {path}}}");
                format!("routes: {{rules: [{}, {}], default: /other}}", rule("other", "/other"), rule("bench", ROUTE))
            }
            Feature::Bulk => format!(
                "routes: {{default: {ROUTE}}}, \
                 bulkSubscribe: {{enabled: true, maxMessagesCount: {BULK_SIZE}, maxAwaitDurationMs: 20}}"
            ),
            // A probe has no number.
            Feature::Deduplication => format!(
                "routes: {{default: {ROUTE}}}, \
                 metadata: {{idempotencyKey: 'has(event.data.job) ? event.data.job : event.id'}}"
            ),
            // With daprd's default of one checkpoint an event, the run would measure Azurite.
            _ if self.broker == Broker::EventHubs => {
                format!("routes: {{default: {ROUTE}}}, metadata: {{checkPointFrequencyPerPartition: '300'}}")
            }
            _ => format!("routes: {{default: {ROUTE}}}"),
        };
        document("v2alpha1", "Subscription", topic, &format!("pubsubname: {PUBSUB}, topic: {topic}, {delivery}"))
    }

    /// `nameformat` keeps daprd from announcing itself by mDNS.
    pub fn configuration(&self, collector_port: u16) -> String {
        let mut spec =
            "nameResolution: {component: nameformat, configuration: {format: '{appid}.localhost'}}".to_owned();
        if self.feature == Feature::Tracing {
            spec += &format!(
                ", tracing: {{samplingRate: '1', \
                 otel: {{endpointAddress: '127.0.0.1:{collector_port}', protocol: http, isSecure: false}}}}"
            );
        }
        document("v1alpha1", "Configuration", APP_ID, &spec)
    }
}

fn resiliency() -> String {
    let all = "{timeout: call, retry: again, circuitBreaker: fuse}";
    let spec = format!(
        "policies: {{timeouts: {{call: 30s}}, retries: {{again: {{policy: constant, duration: 1s, maxRetries: 3}}}}, \
         circuitBreakers: {{fuse: {{maxRequests: 1, timeout: 5s, trip: 'consecutiveFailures > 5'}}}}}}, \
         targets: {{components: {{{PUBSUB}: {{inbound: {all}, outbound: {all}}}}}}}"
    );
    document("v1alpha1", "Resiliency", APP_ID, &spec)
}

fn document(version: &str, kind: &str, name: &str, spec: &str) -> String {
    format!("apiVersion: dapr.io/{version}\nkind: {kind}\nmetadata:\n  name: {name}\nspec: {{{spec}}}\n")
}
