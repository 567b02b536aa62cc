//! A component's options, checked and typed.

use std::sync::Arc;
use std::time::Duration;

use pillion_core::{Caveat, HandlerLimit, OptionError, OptionReader, Options, Profile, Promise, duration};
use pillion_tls::{Tls, Trust, read_identity};

use crate::options::OPTIONS;
use crate::server::{Access, Address, parse_port, split_address};
use crate::sweeper::SWEEP_EVERY;
use crate::topology::{Kind, Topology};

const MILLISECOND: Duration = Duration::from_millis(1);
const LEASE: Duration = Duration::from_secs(10);
/// Below this, an ordinary hiccup of the network would lose leases.
const SHORTEST_LEASE: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Settings {
    pub topology: Topology,
    pub leases: Leases,
    pub trim: Option<Trim>,
    pub trims_finished: bool,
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
        reader.refuse_unsupported(OPTIONS);
        let topology = read_topology(&mut reader);
        let leases = read_leases(&mut reader);
        let trim = read_trim(&mut reader);
        let trims_finished = reader.flag("trimFinished") == Some(true);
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
        Ok(Self { topology, leases, trim, trims_finished, profile })
    }
}

fn read_tls(reader: &mut OptionReader) -> Option<Tls> {
    let trust = if reader.flag("insecureSkipTLSVerify") == Some(true) { Trust::Anyone } else { Trust::SYSTEM };
    reader.flag("enableTLS")?.then(|| Tls::new(trust, read_identity(reader)))
}

fn read_topology(reader: &mut OptionReader) -> Topology {
    let tls = read_tls(reader).map(Arc::new);
    let database = reader.number("redisDB", "a database number, from 0").unwrap_or(0);
    let dial_timeout = read_timeout(reader, "dialTimeout");
    let patience = read_timeout(reader, "readTimeout").max(Duration::from_secs(1));
    let access = |reader: &OptionReader, [username, password]: [&str; 2], options, database| {
        let [username, password] = [username, password].map(|name| reader.text(name).map(str::to_owned));
        Arc::new(Access { tls: tls.clone(), username, password, options, database, dial_timeout, patience })
    };
    let kind = if reader.flag("failover") == Some(true) {
        let primary = reader.text("sentinelMasterName").unwrap_or_default().trim().to_owned();
        if primary.is_empty() {
            reader.refuse("failover", "needs sentinelMasterName too");
        }
        let options = "sentinelUsername and sentinelPassword";
        Kind::Sentinel { primary, access: access(reader, ["sentinelUsername", "sentinelPassword"], options, 0) }
    } else if reader.text("redisType").is_some_and(|kind| kind.trim().eq_ignore_ascii_case("cluster")) {
        Kind::Cluster
    } else {
        Kind::Single
    };
    let seeds = read_seeds(reader);
    if seeds.len() > 1 && matches!(kind, Kind::Single) {
        reader.refuse("redisHost", "must be one server, unless redisType is cluster or failover is on");
    }
    let database = if matches!(kind, Kind::Cluster) { 0 } else { database };
    let access = access(reader, ["redisUsername", "redisPassword"], "redisUsername and redisPassword", database);
    Topology { kind, seeds, access }
}

fn read_seeds(reader: &mut OptionReader) -> Vec<Address> {
    let expected = "host or host:port, such as redis:6379 or [::1]:6379, with no scheme or password";
    let written = reader.parse("redisHost", expected, |list| {
        let addresses = list.split(',').map(str::trim).filter(|address| !address.is_empty());
        addresses.map(split_address).collect::<Option<Vec<_>>>().filter(|addresses| !addresses.is_empty())
    });
    let written = written.unwrap_or_else(|| vec![("localhost".into(), None)]);
    let port = reader.parse("redisPort", "a port from 1 to 65535", parse_port);
    if written.iter().any(|(_, own)| own.zip(port).is_some_and(|(one, other)| one != other)) {
        reader.refuse("redisPort", "must match the port in redisHost, or be left out");
    }
    written.into_iter().map(|(host, own)| Address { host: host.into(), port: own.or(port).unwrap_or(6379) }).collect()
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
        let Settings { topology, profile, .. } = read(&[]).unwrap();
        assert_eq!(topology.to_string(), "Redis at localhost:6379");
        assert_eq!(profile.handler_limit, HandlerLimit { calls: 10, shared: true, written: false });
        assert!(profile.recovery.unwrap() <= Duration::from_secs(15));
        assert_eq!(profile.caveats, []);
    }

    #[test]
    fn reads_addresses() {
        for (written, address) in [("a", "a:7"), ("a.b:7", "a.b:7"), ("::1", "[::1]:7"), ("[::1]:7", "[::1]:7")] {
            let settings = read(&[("redisHost", written), ("redisPort", "7")]).unwrap();
            assert_eq!(settings.topology.to_string(), format!("Redis at {address}"));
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
