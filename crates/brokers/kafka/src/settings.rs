//! A component's options, checked and turned into librdkafka's.

use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Caveat, HandlerLimit, OptionError, OptionReader, Options, Pauses, Profile, Promise, duration};
use rdkafka::ClientConfig;
use regex::Regex;

use crate::oidc::Oidc;
use crate::options::OPTIONS;
use crate::record::Codec;
use crate::{retries, security};

const SECOND: Duration = Duration::from_secs(1);
const MEBIBYTE: usize = 1 << 20;
/// librdkafka's own limit is higher, but a fetch must be able to carry the message back.
const LARGEST_MESSAGE: usize = 64 * MEBIBYTE;

pub struct Settings {
    /// As messages name the cluster.
    pub address: String,
    pub common: ClientConfig,
    pub producer: ClientConfig,
    pub member: ClientConfig,
    pub reader: ClientConfig,
    pub oidc: Option<Arc<Oidc>>,
    pub codec: Codec,
    pub consumer_group: Option<String>,
    pub starts_at_oldest: bool,
    pub session: Duration,
    pub heartbeat: Duration,
    /// How long a request about topics or offsets may take.
    pub patience: Duration,
    pub pauses: Option<Pauses>,
    pub profile: Profile,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        let settings = Self::read_all(&mut reader);
        reader.finish().map(|()| settings)
    }

    fn read_all(reader: &mut OptionReader) -> Self {
        reader.refuse_unsupported(OPTIONS);
        let (address, mut common) = read_connection(reader);
        let oidc = security::read(reader, &mut common).map(Arc::new);
        let codec = Codec {
            escapes: reader.flag("escapeHeaders") == Some(true),
            excluded: reader.parse("excludeHeaderMetaRegex", "a regular expression", |text| Regex::new(text).ok()),
            largest: reader.count("maxMessageBytes", 1..=LARGEST_MESSAGE).unwrap_or(MEBIBYTE),
        };
        let (producer, acks_caveat) = read_producer(reader, &common, codec.largest);
        let mut fetching = read_fetching(reader, &common);
        let (member, session, heartbeat) = read_membership(reader, &fetching);
        // A fetch that waits holds up every later request on its connection.
        fetching.set("fetch.wait.max.ms", "5").set("fetch.min.bytes", "1").set("enable.partition.eof", "true");
        let (deliveries, pauses) = retries::read(reader);
        let sharing = Caveat {
            promise: Promise::SharedFairly,
            option: None,
            instead: "replicas share a topic by partition: a message waits for the replica that has its partition, \
                      and replicas beyond the number of partitions are idle"
                .into(),
        };
        Self {
            address,
            common,
            producer,
            member,
            reader: fetching,
            oidc,
            codec,
            consumer_group: reader.text("consumerGroup").map(str::to_owned),
            starts_at_oldest: choice(reader, "initialOffset", &["newest", "oldest"]) == "oldest",
            session,
            heartbeat,
            patience: timeout(reader, "metadataTimeout", 300).unwrap_or(10 * SECOND),
            pauses,
            profile: Profile {
                handler_limit: HandlerLimit { calls: HandlerLimit::UNLIMITED, shared: false, written: false },
                bulk_limit: None,
                ordered: true,
                deliveries,
                call_deadline: None,
                // The session, the heartbeat that tells the others, and the rebalance.
                recovery: Some(session + heartbeat + 3 * SECOND),
                caveats: acks_caveat.into_iter().chain([sharing]).collect(),
            },
        }
    }
}

/// The first of `choices` is the default.
pub fn choice(reader: &mut OptionReader, name: &'static str, choices: &[&'static str]) -> &'static str {
    reader.choice(name, choices).unwrap_or(choices[0])
}

/// 0 reads as not written, as calls must end. The bounds are librdkafka's.
fn timeout(reader: &mut OptionReader, name: &'static str, most_seconds: u32) -> Option<Duration> {
    Some(reader.duration(name, SECOND).filter(|time| !time.is_zero())?.clamp(SECOND, most_seconds * SECOND))
}

fn millis(time: Duration) -> String {
    time.as_millis().to_string()
}

fn read_connection(reader: &mut OptionReader) -> (String, ClientConfig) {
    let expected = "host:port pairs with commas between, such as kafka-1:9092,[::1]:9092, with no scheme or password";
    if reader.text("brokers").is_none() {
        reader.refuse("brokers", format!("is required: {expected}"));
    }
    let address = reader.parse("brokers", expected, |list| {
        let servers: Vec<_> = list.split(',').map(str::trim).filter(|server| !server.is_empty()).collect();
        (!servers.is_empty() && servers.iter().all(|server| is_server(server))).then(|| servers.join(","))
    });
    let address = address.unwrap_or_default();
    let refresh = timeout(reader, "clientConnectionTopicMetadataRefreshInterval", 3600).unwrap_or(480 * SECOND);
    let keeps_alive = timeout(reader, "clientConnectionKeepAliveInterval", 3600).is_some();
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &address)
        .set("client.id", reader.text("clientID").unwrap_or("pillion"))
        .set("socket.connection.setup.timeout.ms", millis(timeout(reader, "dialTimeout", 300).unwrap_or(10 * SECOND)))
        .set("socket.timeout.ms", millis(timeout(reader, "readTimeout", 300).unwrap_or(30 * SECOND).max(2 * SECOND)))
        .set("socket.keepalive.enable", keeps_alive.to_string())
        .set("socket.nagle.disable", "true")
        .set("reconnect.backoff.max.ms", "1000")
        .set("topic.metadata.refresh.interval.ms", millis(refresh))
        .set("topic.metadata.propagation.max.ms", "5000")
        .set("enable.metrics.push", "false");
    (address, config)
}

fn is_server(server: &str) -> bool {
    server.rsplit_once(':').is_some_and(|(host, port)| {
        let ipv6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        port.parse::<std::num::NonZeroU16>().is_ok()
            && (is_name || ipv6.is_some_and(|host| host.parse::<std::net::Ipv6Addr>().is_ok()))
    })
}

fn read_producer(reader: &mut OptionReader, common: &ClientConfig, largest: usize) -> (ClientConfig, Option<Caveat>) {
    let (acks, instead) = match choice(reader, "producerRequiredAcks", &["all", "local", "none"]) {
        "local" => ("1", Some("a confirmed message is lost if its partition's leader fails before it is copied")),
        "none" => ("0", Some("a publish succeeds once it is sent, whether or not the broker stores it")),
        _ => ("all", None),
    };
    let retries = reader.count("producerRetryMax", 0..=i32::MAX as usize).unwrap_or(i32::MAX as usize);
    let mut config = common.clone();
    config
        .set("acks", acks)
        .set("retries", retries.to_string())
        .set("compression.codec", choice(reader, "compression", &["none", "gzip", "snappy", "lz4", "zstd"]))
        .set("message.timeout.ms", millis(timeout(reader, "writeTimeout", 3600).unwrap_or(10 * SECOND)))
        .set("linger.ms", "0")
        // As daprd: FNV-1a of the key, and a partition by chance for each message without one.
        .set("partitioner", "fnv1a_random")
        .set("sticky.partitioning.linger.ms", "0")
        // The codec checks the user's limit, which a dead letter and its record may pass.
        .set("message.max.bytes", (LARGEST_MESSAGE + MEBIBYTE).to_string())
        .set("batch.size", largest.min(1_000_000).to_string());
    let option = Some("producerRequiredAcks");
    (config, instead.map(|instead| Caveat { promise: Promise::Stored, option, instead: instead.into() }))
}

fn read_fetching(reader: &mut OptionReader, common: &ClientConfig) -> ClientConfig {
    let at_once = reader.count("consumerFetchDefault", 1..=LARGEST_MESSAGE).unwrap_or(MEBIBYTE);
    let mut config = common.clone();
    config
        .set("isolation.level", choice(reader, "consumerIsolationLevel", &["read_uncommitted", "read_committed"]))
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        // Every partition is read from a known offset, so this decides only where retention has passed that.
        .set("auto.offset.reset", "earliest")
        .set("fetch.min.bytes", reader.count("consumerFetchMin", 1..=LARGEST_MESSAGE).unwrap_or(1).to_string())
        .set("max.partition.fetch.bytes", at_once.to_string())
        .set("fetch.max.bytes", LARGEST_MESSAGE.to_string())
        .set("queued.max.messages.kbytes", at_once.div_ceil(1024).to_string())
        .set("queued.min.messages", "10000")
        // A partition whose buffer has run low waits for both of these.
        .set("fetch.wait.max.ms", "100")
        .set("fetch.queue.backoff.ms", "20")
        .set("fetch.error.backoff.ms", "100");
    config
}

fn read_membership(reader: &mut OptionReader, fetching: &ClientConfig) -> (ClientConfig, Duration, Duration) {
    let session = timeout(reader, "sessionTimeout", 3600).unwrap_or(10 * SECOND);
    let written = reader.duration("heartbeatInterval", SECOND).filter(|time| time.as_millis() > 0);
    let heartbeat = written.unwrap_or(SECOND.min(session / 3));
    if heartbeat >= session {
        reader.refuse("heartbeatInterval", format!("must be below sessionTimeout, {}", duration::format(session)));
    }
    let strategy = choice(reader, "consumerGroupRebalanceStrategy", &["range", "roundrobin", "sticky"]);
    if strategy == "sticky" {
        let problem = "cannot be sticky, which librdkafka lacks. Use range or roundrobin, in daprd's replicas too";
        reader.refuse("consumerGroupRebalanceStrategy", problem);
    }
    let mut config = fetching.clone();
    config
        .set("group.protocol", "classic")
        .set("partition.assignment.strategy", strategy)
        .set("session.timeout.ms", millis(session))
        .set("heartbeat.interval.ms", millis(heartbeat))
        // Polling never waits for a job, so this is only how long a rebalance waits for us: daprd's 60 s by default.
        .set("max.poll.interval.ms", millis(6 * session));
    (config, session, heartbeat)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(options: &[(&str, &str)]) -> Result<Settings, Vec<OptionError>> {
        Settings::read(&[("brokers", "a:1, [::1]:2"), ("authType", "none")].iter().chain(options).copied().collect())
    }

    #[test]
    fn librdkafka_accepts_the_defaults_and_the_extremes() {
        let times = ["dialTimeout", "readTimeout", "writeTimeout", "sessionTimeout", "metadataTimeout"];
        let sizes = ["maxMessageBytes", "consumerFetchMin", "consumerFetchDefault"];
        for (time, size) in [("", ""), ("1ms", "1"), ("1000h", "67108864")] {
            let options: Vec<_> =
                times.map(|name| (name, time)).into_iter().chain(sizes.map(|it| (it, size))).collect();
            let settings = read(&options).unwrap();
            for config in [settings.producer, settings.member, settings.reader] {
                config.create_native_config().unwrap();
            }
        }
    }

    #[test]
    fn only_weak_acks_give_up_more_than_fair_sharing() {
        let given_up = |acks| {
            let profile = read(&[("producerRequiredAcks", acks)]).unwrap().profile;
            assert!(profile.recovery.unwrap() <= 15 * SECOND);
            profile.caveats.iter().map(|caveat| caveat.promise).collect::<Vec<_>>()
        };
        assert_eq!(given_up(""), [Promise::SharedFairly]);
        assert_eq!(given_up("Local"), [Promise::Stored, Promise::SharedFairly]);
    }

    #[test]
    fn names_the_option_that_is_wrong_and_not_its_value() {
        for (option, value) in [
            ("brokers", ""),
            ("brokers", "SASL_SSL://me:hunter2@host:9092"),
            ("authType", ""),
            ("authType", "awsiam"),
            ("initialOffset", "hunter2"),
            ("consumerGroupRebalanceStrategy", "Sticky"),
            ("consumerIsolationLevel", "serializable"),
            ("heartbeatInterval", "10"),
            ("excludeHeaderMetaRegex", "(hunter2"),
            ("schemaRegistryURL", "https://me:hunter2@registry"),
            ("producerTransactionsEnabled", "true"),
            ("consumerTransactionsEnabled", "yes"),
            ("backOffMultiplier", "NaN"),
            ("caCert", "/etc/hunter2.pem"),
        ] {
            let errors = read(&[(option, value)]).err().expect(option);
            assert_eq!(errors.iter().map(|error| error.option).collect::<Vec<_>>(), [option]);
            assert!(!errors[0].to_string().contains("hunter2"));
        }
    }
}
