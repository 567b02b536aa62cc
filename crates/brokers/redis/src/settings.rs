//! A component's options, checked and typed.

use std::net::Ipv6Addr;
use std::time::Duration;

use pillion_core::{Caveat, HandlerLimit, OptionError, OptionReader, Options, Profile, Promise, Support, duration};

use crate::options::OPTIONS;
use crate::session::Server;
use crate::sweeper::SWEEP_EVERY;
use crate::tls::Tls;

const MILLISECOND: Duration = Duration::from_millis(1);
const LEASE: Duration = Duration::from_secs(10);
/// Below this, an ordinary hiccup of the network would lose leases.
const SHORTEST_LEASE: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Settings {
    pub server: Server,
    pub leases: Leases,
    pub trim: Option<Trim>,
    pub profile: Profile,
}

#[derive(Clone, Copy)]
pub struct Leases {
    pub own: Duration,
    /// The idle time after which an entry is taken from a consumer that is not Pillion, if ever.
    pub foreign: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum Trim {
    ToLength(u64),
    ToAge(Duration),
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        refuse_unsupported(&mut reader);
        let server = read_server(&mut reader);
        let leases = read_leases(&mut reader);
        let trim = read_trim(&mut reader);
        let calls = reader.parse("concurrency", "a whole number above 0", |text| text.parse().ok().filter(|&n| n > 0));
        reader.finish()?;
        let profile = Profile {
            handler_limit: HandlerLimit { calls: calls.unwrap_or(10), shared: true, written: calls.is_some() },
            bulk_limit: None,
            ordered: false,
            deliveries: None,
            call_deadline: None,
            // The lease, the wait for a sweep that sees it lapsed, and as long again for taking it over.
            recovery: Some(leases.own + 2 * SWEEP_EVERY),
            caveats: trim.map(caveats).unwrap_or_default(),
        };
        Ok(Self { server, leases, trim, profile })
    }
}

fn refuse_unsupported(reader: &mut OptionReader) {
    for option in OPTIONS.iter().filter(|option| option.support == Support::Refused) {
        let turned_on = match option.name {
            "redisType" => reader.text(option.name).is_some_and(|kind| kind.trim().eq_ignore_ascii_case("cluster")),
            flag => reader.flag(flag) == Some(true),
        };
        if turned_on {
            reader.refuse(option.name, format!("cannot be used as written. {}", option.meaning));
        }
    }
}

fn read_server(reader: &mut OptionReader) -> Server {
    let expected = "one server as host or host:port, such as redis:6379 or [::1]:6379, with no scheme or password";
    let (host, host_port) = reader.parse("redisHost", expected, split_address).unwrap_or(("localhost".into(), None));
    let port = reader.parse("redisPort", "a port from 1 to 65535", parse_port);
    if host_port.zip(port).is_some_and(|(one, other)| one != other) {
        reader.refuse("redisPort", "must match the port in redisHost, or be left out");
    }
    Server {
        tls: Tls::read(reader, &host),
        host,
        port: host_port.or(port).unwrap_or(6379),
        username: reader.text("redisUsername").map(str::to_owned),
        password: reader.text("redisPassword").map(str::to_owned),
        database: reader.number("redisDB", "a database number, from 0").unwrap_or(0),
        dial_timeout: read_timeout(reader, "dialTimeout"),
        patience: read_timeout(reader, "readTimeout").max(Duration::from_secs(1)),
    }
}

fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|&port| port > 0)
}

fn split_address(address: &str) -> Option<(String, Option<u16>)> {
    let ipv6 = |text: &str| text.trim_start_matches('[').trim_end_matches(']').parse::<Ipv6Addr>().ok();
    if let Some(host) = ipv6(address) {
        return Some((host.to_string(), None));
    }
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) => (host, Some(parse_port(port)?)),
        None => (address, None),
    };
    match ipv6(host) {
        Some(host) => Some((host.to_string(), port)),
        // Go dials this machine for an address such as ":6379".
        None if host.is_empty() => Some(("localhost".into(), port)),
        None => host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)).then(|| (host.into(), port)),
    }
}

/// daprd's client reads 0 as its default and -1 as no limit. Calls must end, so both give the default.
fn read_timeout(reader: &mut OptionReader, name: &'static str) -> Duration {
    if reader.text(name).is_some_and(|text| text.trim() == "-1") {
        return TIMEOUT;
    }
    reader.duration(name, MILLISECOND).filter(|timeout| !timeout.is_zero()).unwrap_or(TIMEOUT)
}

fn read_leases(reader: &mut OptionReader) -> Leases {
    let timeout = reader.duration("processingTimeout", MILLISECOND).unwrap_or(Duration::from_secs(60));
    let redelivers = reader.duration("redeliverInterval", MILLISECOND) != Some(Duration::ZERO);
    if timeout.is_zero() {
        return Leases { own: LEASE, foreign: None };
    }
    Leases { own: timeout.clamp(SHORTEST_LEASE, LEASE), foreign: redelivers.then_some(timeout.max(MILLISECOND)) }
}

fn read_trim(reader: &mut OptionReader) -> Option<Trim> {
    let length = reader.number::<i64>("maxLenApprox", "a whole number").filter(|&length| length > 0);
    let age = reader.duration("streamTTL", MILLISECOND).filter(|age| !age.is_zero());
    length.map(|length| Trim::ToLength(length.unsigned_abs())).or(age.map(Trim::ToAge))
}

fn caveats(trim: Trim) -> Vec<Caveat> {
    let (option, which) = match trim {
        Trim::ToLength(length) => ("maxLenApprox", format!("beyond the newest {length}")),
        Trim::ToAge(age) => ("streamTTL", format!("older than {}", duration::format(age))),
    };
    [
        (Promise::Stored, format!("messages {which} do not wait for a subscription that is down")),
        (Promise::NeverDropped, format!("a publish removes messages {which}, handled or not")),
    ]
    .map(|(promise, instead)| Caveat { promise, option: Some(option), instead })
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(options: &[(&str, &str)]) -> Result<Settings, Vec<OptionError>> {
        Settings::read(&options.iter().copied().collect())
    }

    #[test]
    fn defaults_keep_every_promise() {
        let Settings { server, profile, .. } = read(&[]).unwrap();
        assert_eq!(server.to_string(), "Redis at localhost:6379");
        assert_eq!(profile.handler_limit, HandlerLimit { calls: 10, shared: true, written: false });
        assert!(profile.recovery.unwrap() <= Duration::from_secs(15));
        assert_eq!(profile.caveats, []);
    }

    #[test]
    fn reads_addresses() {
        for (written, address) in [("a", "a:7"), ("a.b:7", "a.b:7"), ("::1", "[::1]:7"), ("[::1]:7", "[::1]:7")] {
            let settings = read(&[("redisHost", written), ("redisPort", "7")]).unwrap();
            assert_eq!(settings.server.to_string(), format!("Redis at {address}"));
        }
    }

    #[test]
    fn processing_timeout_sets_leases_and_never_a_deadline() {
        for (written, own, foreign) in
            [("5m", 10_000, Some(300_000)), ("2000", 2000, Some(2000)), ("5ms", 300, Some(5)), ("0", 10_000, None)]
        {
            let Settings { leases, profile, .. } = read(&[("processingTimeout", written)]).unwrap();
            assert_eq!((leases.own.as_millis(), leases.foreign.map(|idle| idle.as_millis())), (own, foreign));
            assert_eq!(profile.call_deadline, None);
        }
        assert_eq!(read(&[("redeliverInterval", "0")]).unwrap().leases.foreign, None);
    }

    #[test]
    fn names_the_option_that_is_wrong_and_not_its_value() {
        for (option, value) in [
            ("redisHost", "redis://me:hunter2@host:6379"),
            ("redisHost", "a:1,b:2"),
            ("redisHost", "a:99999"),
            ("redisPort", "2"),
            ("redisDB", "-1"),
            ("concurrency", "0"),
            ("redisType", "Cluster"),
            ("failover", "true"),
            ("useEntraID", "true"),
            ("useOIDC", "1"),
            ("clientCert", "hunter2"),
        ] {
            let base = [("redisHost", "a:1"), ("enableTLS", "true"), ("redisType", "node"), ("failover", "false")];
            let errors = read(&[&base[..], &[(option, value)]].concat()).err().expect(option);
            assert_eq!(errors.iter().map(|error| error.option).collect::<Vec<_>>(), [option]);
            assert!(!errors[0].to_string().contains("hunter2"));
        }
    }
}
