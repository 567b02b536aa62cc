//! The component's options.

use std::path::PathBuf;
use std::time::Duration;

use pillion_core::{HandlerLimit, OptionDoc, OptionError, Options, Profile, Support};

pub const DEFAULT_PATH: &str = pillion_core::DEFAULT_EMBEDDED_PATH;
const DEFAULT_LEASE: Duration = Duration::from_secs(10);
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_hours(24);

pub const OPTIONS: &[OptionDoc] = &[
    OptionDoc {
        name: "path",
        default: DEFAULT_PATH,
        support: Support::Honoured,
        meaning: "The database file, on a local disk. It and its folder are created when first needed",
    },
    OptionDoc {
        name: "leaseDuration",
        default: "10s",
        support: Support::Honoured,
        meaning: "How long a message stays with a sidecar that has stopped renewing it. Too short, and a stalled \
                  sidecar's work is repeated; too long, and a killed one's waits",
    },
];

#[derive(Clone)]
pub struct Config {
    pub path: PathBuf,
    pub lease: Duration,
}

impl Config {
    pub fn read(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut reader = options.reader();
        let path = reader.text("path").unwrap_or(DEFAULT_PATH);
        if path.ends_with(":memory:") {
            reader.refuse("path", "must name a file; for a broker in memory, use the type pubsub.in-memory");
        }
        let lease = reader.duration("leaseDuration", Duration::from_secs(1)).unwrap_or(DEFAULT_LEASE);
        if !(SHORTEST_LEASE..=LONGEST_LEASE).contains(&lease) {
            reader.refuse("leaseDuration", "must be between 100ms and 24h");
        }
        reader.finish().map(|()| Self { path: path.into(), lease })
    }

    pub fn renew_every(&self) -> Duration {
        self.lease / 3
    }

    /// How often a process looks for lapsed leases and for what dead processes left.
    pub fn upkeep_every(&self) -> Duration {
        self.renew_every().min(Duration::from_secs(1))
    }

    pub fn profile(&self) -> Profile {
        Profile {
            handler_limit: HandlerLimit { calls: HandlerLimit::UNLIMITED, shared: false, written: false },
            bulk_limit: None,
            ordered: false,
            deliveries: None,
            call_deadline: None,
            recovery: Some(self.lease + 2 * self.upkeep_every()),
            caveats: Vec::new(),
        }
    }
}
