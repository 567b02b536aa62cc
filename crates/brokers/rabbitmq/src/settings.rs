//! A component's options, checked and typed.

use std::time::Duration;

use amq_protocol::uri::{AMQPScheme, AMQPUri, SASLMechanism};
use pillion_core::{BackOff, Caveat, HandlerLimit, OptionError, OptionReader, Options, Pauses, Profile, Promise};
use pillion_tls::{Tls, Trust, read_certificates, read_identity};

use crate::amqp::Server;

const SECOND: Duration = Duration::from_secs(1);
/// The least that RabbitMQ advises. It gives up on a client after at most three of them.
const HEARTBEAT_SECONDS: u16 = 5;
const SHORTEST_RECONNECT_WAIT: Duration = Duration::from_millis(100);
pub const CONSISTENT_HASH: &str = "x-consistent-hash";

pub struct Settings {
    pub server: Server,
    pub declaring: Declaring,
    pub publishing: Publishing,
    pub consuming: Consuming,
    pub pauses: Option<Pauses>,
    pub profile: Profile,
}

#[derive(Clone, Copy)]
pub struct Declaring {
    pub durable: bool,
    /// As written. The default differs between exchanges and queues, and from daprd's.
    pub auto_delete: Option<bool>,
    pub exchange_kind: &'static str,
    pub passive_exchange: bool,
    pub passive_queue: bool,
    pub dead_letters: bool,
    pub max_length: Option<i64>,
    pub max_bytes: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct Publishing {
    pub delivery_mode: u8,
    pub confirmed: bool,
    pub ttl: Option<Duration>,
}

#[derive(Clone, Copy)]
pub struct Consuming {
    pub ack_first: bool,
    pub prefetch: Option<usize>,
    pub show_properties: bool,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        let server = read_server(&mut reader);
        let declaring = read_declaring(&mut reader);
        let publishing = Publishing {
            delivery_mode: reader
                .parse("deliveryMode", "0, 1 or 2", |text| text.parse().ok().filter(|&mode| mode <= 2))
                .unwrap_or(2),
            confirmed: reader.flag("publisherConfirm").unwrap_or(true),
            ttl: reader
                .duration("ttl", SECOND)
                .or(reader.duration("ttlInSeconds", SECOND))
                .filter(|ttl| !ttl.is_zero()),
        };
        let prefetch = reader.number::<u16>("prefetchCount", "a whole number from 0 to 65535");
        let consuming = Consuming {
            ack_first: reader.flag("autoAck").unwrap_or(false),
            prefetch: prefetch.filter(|&count| count > 0).map(usize::from),
            show_properties: reader.flag("publishMessagePropertiesToMetadata").unwrap_or(false),
        };
        let single = reader.choice("concurrencyMode", &["single", "parallel"]) == Some("single");
        let calls = if single { Some(1) } else { consuming.prefetch };
        let back_off = BackOff::read(&mut reader);
        let deliveries = deliveries(reader.flag("requeueInFailure"), back_off, declaring.dead_letters);
        reader.finish()?;
        let profile = Profile {
            handler_limit: HandlerLimit {
                calls: calls.unwrap_or(HandlerLimit::UNLIMITED),
                shared: false,
                written: calls.is_some(),
            },
            bulk_limit: None,
            ordered: false,
            deliveries,
            call_deadline: None,
            recovery: (!consuming.ack_first).then(|| 3 * u32::from(server.heartbeat_seconds) * SECOND),
            caveats: caveats(declaring, publishing, consuming),
        };
        Ok(Self { server, declaring, publishing, consuming, pauses: back_off.map(|back_off| back_off.pauses), profile })
    }
}

/// The attempts at a message that the written options ask for.
fn deliveries(requeue: Option<bool>, back_off: Option<BackOff>, dead_letters: bool) -> Option<u32> {
    match (requeue, back_off.and_then(|back_off| back_off.retries)) {
        (Some(true), _) => Some(u32::MAX),
        (_, Some(retries)) => Some(retries.saturating_add(1)),
        (_, None) => (requeue.is_some() || dead_letters).then_some(1),
    }
}

fn read_server(reader: &mut OptionReader) -> Server {
    let mut uri = read_uri(reader);
    let secure = uri.scheme == AMQPScheme::AMQPS;
    if reader.flag("saslExternal") == Some(true) {
        uri.query.auth_mechanism = Some(SASLMechanism::External);
        if !secure || reader.text("clientCert").is_none() {
            reader.refuse("saslExternal", "needs amqps, clientCert and clientKey");
        }
    }
    let written = reader.duration("heartBeat", SECOND).map(|time| time.as_secs_f64().ceil() as u16);
    let heartbeat = [uri.query.heartbeat, written].into_iter().flatten().find(|&seconds| seconds > 0);
    let wait = reader.duration("reconnectWaitSeconds", SECOND).or(reader.duration("reconnectWait", SECOND));
    Server {
        tls: secure.then(|| {
            Tls::new(read_certificates(reader, "caCert").map_or(Trust::SYSTEM, Trust::Only), read_identity(reader))
        }),
        uri,
        heartbeat_seconds: heartbeat.unwrap_or(HEARTBEAT_SECONDS),
        client_name: reader.text("clientName").map(str::to_owned),
        reconnect_wait: wait.unwrap_or_default().max(SHORTEST_RECONNECT_WAIT),
    }
}

fn read_uri(reader: &mut OptionReader) -> AMQPUri {
    let protocol = reader.choice("protocol", &["amqp", "amqps"]);
    let Some(option) = ["connectionString", "host"].into_iter().find(|option| reader.text(option).is_some()) else {
        let at = |host: &str| format!("{}://{host}", protocol.unwrap_or("amqp")).parse::<AMQPUri>().ok();
        let expected = "one server as host or host:port, such as rabbitmq:5672 or [::1]:5672";
        let written = reader.parse("hostname", expected, |host| at(host).filter(|_| !host.contains(['@', ','])));
        let mut uri = written.or_else(|| at("localhost")).unwrap_or_default();
        if let Some(username) = reader.text("username") {
            uri.authority.userinfo.username = username.to_owned();
            uri.authority.userinfo.password = reader.text("password").unwrap_or("guest").to_owned();
        }
        return with_default_vhost(uri);
    };
    let expected = "one URI such as amqp://user:password@host:5672/vhost, with special characters percent-encoded";
    let Some(uri) = reader.parse(option, expected, |text| text.parse::<AMQPUri>().ok()) else {
        return AMQPUri::default();
    };
    if protocol.is_some_and(|protocol| (protocol == "amqps") != (uri.scheme == AMQPScheme::AMQPS)) {
        reader.refuse("protocol", format!("must match the start of {option}, or be left out"));
    }
    with_default_vhost(uri)
}

/// By the specification a bare `/` names an empty virtual host. People, and daprd, mean the default one.
fn with_default_vhost(uri: AMQPUri) -> AMQPUri {
    if uri.vhost.is_empty() { AMQPUri { vhost: "/".into(), ..uri } } else { uri }
}

fn read_declaring(reader: &mut OptionReader) -> Declaring {
    let [passive_exchange, passive_queue] = ["exchangeDeclareMode", "queueDeclareMode"]
        .map(|option| reader.choice(option, &["declare", "passive"]) == Some("passive"));
    let [max_length, max_bytes] = ["maxLen", "maxLenBytes"]
        .map(|option| reader.number::<i64>(option, "a whole number, or 0 for no limit").filter(|&most| most > 0));
    let kinds = ["fanout", "topic", "direct", "headers", CONSISTENT_HASH];
    // An exchange that someone else declares may be of any kind.
    let foreign_kind = reader
        .text("exchangeKind")
        .is_some_and(|kind| !kinds.iter().any(|known| known.eq_ignore_ascii_case(kind.trim())))
        && passive_exchange;
    Declaring {
        durable: reader.flag("durable").unwrap_or(true),
        auto_delete: reader.flag("deletedWhenUnused"),
        exchange_kind: if foreign_kind { None } else { reader.choice("exchangeKind", &kinds) }.unwrap_or("fanout"),
        passive_exchange,
        passive_queue,
        dead_letters: reader.flag("enableDeadLetter") == Some(true) && !passive_queue,
        max_length,
        max_bytes,
    }
}

fn caveats(declaring: Declaring, publishing: Publishing, consuming: Consuming) -> Vec<Caveat> {
    use Promise::{Held, NeverDropped, Stored};
    let restart = "a restart of the broker loses the waiting messages";
    let deleted = "the queue is deleted, with its messages, when its last consumer stops or reconnects";
    let full = "a full queue drops its oldest message";
    let unconfirmed = "a publish succeeds before the broker has the message";
    let acked = "a message is acknowledged before its call, so a crash loses it";
    let all = [
        (!declaring.durable, Stored, "durable", restart),
        (publishing.delivery_mode != 2, Stored, "deliveryMode", restart),
        (!publishing.confirmed, Stored, "publisherConfirm", unconfirmed),
        (declaring.auto_delete == Some(true), Stored, "deletedWhenUnused", deleted),
        (declaring.max_length.is_some(), NeverDropped, "maxLen", full),
        (declaring.max_bytes.is_some(), NeverDropped, "maxLenBytes", full),
        (consuming.ack_first, NeverDropped, "autoAck", acked),
        (consuming.ack_first, Held, "autoAck", acked),
    ];
    let given_up = all.into_iter().filter(|(applies, ..)| *applies);
    given_up
        .map(|(_, promise, option, instead)| Caveat { promise, option: Some(option), instead: instead.into() })
        .collect()
}
