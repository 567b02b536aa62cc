//! What a driver declares about itself. Checks, `status` and the docs are all made from this.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Broker, OptionError, Options, Scaling};

/// The drivers that a binary was built with.
pub type Drivers = &'static [&'static Descriptor];

type Open = fn(&Options) -> Result<Arc<dyn Broker>, Vec<OptionError>>;

#[derive(Debug)]
pub struct Descriptor {
    /// The component's `spec.type` first, then any aliases.
    pub types: &'static [&'static str],
    /// Every option that the driver, or Dapr's component of this type, reads.
    pub options: &'static [OptionDoc],
    /// Dapr's capability names, for the metadata API. With `MESSAGE_TTL` the broker itself expires
    /// messages.
    pub capabilities: &'static [&'static str],
    /// Checks the options and returns an unconnected broker. It does no I/O and needs no runtime.
    pub open: Open,
    /// `None` for a broker that only one machine can reach.
    pub scaling: Option<&'static Scaling>,
}

impl PartialEq for Descriptor {
    fn eq(&self, other: &Self) -> bool {
        self.types == other.types
    }
}

#[derive(Clone, Copy, Debug)]
pub struct OptionDoc {
    pub name: &'static str,
    /// As a user would write it; empty if there is none.
    pub default: &'static str,
    pub support: Support,
    /// What it does, or why it does nothing or is refused.
    pub meaning: &'static str,
}

impl OptionDoc {
    pub const fn honoured(name: &'static str, default: &'static str, meaning: &'static str) -> Self {
        Self { name, default, support: Support::Honoured, meaning }
    }

    pub const fn not_needed(name: &'static str, meaning: &'static str) -> Self {
        Self { name, default: "", support: Support::NotNeeded, meaning }
    }

    pub const fn refused(name: &'static str, default: &'static str, meaning: &'static str) -> Self {
        Self { name, default, support: Support::Refused, meaning }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Honoured,
    /// Accepted, and Pillion has no use for it.
    NotNeeded,
    /// Turning it on is an error, since going on without it would mislead.
    Refused,
}

/// What a broker does and promises with one component's options.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub handler_limit: HandlerLimit,
    /// The most messages in one bulk call, where the broker has a limit.
    pub bulk_limit: Option<usize>,
    /// A message in back-off holds up those behind it, so by default it is retried without limit.
    pub ordered: bool,
    /// Deliveries that the component's written options ask for; `u32::MAX` means no limit.
    pub deliveries: Option<u32>,
    /// A deadline for calls, only if the user wrote one.
    pub call_deadline: Option<Duration>,
    /// How soon the work of a killed sidecar reaches another replica. `None` if it never does.
    pub recovery: Option<Duration>,
    /// The promises that do not hold in full. All others do.
    pub caveats: Vec<Caveat>,
}

/// Pauses between attempts: `first`, then each `factor` times the one before, up to `longest`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pauses {
    pub first: Duration,
    pub longest: Duration,
    pub factor: f64,
    /// The share, from 0 to 1, by which a pause may be longer or shorter by chance.
    pub jitter: f64,
}

/// How many calls the component's options allow at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HandlerLimit {
    pub calls: usize,
    /// All of the component's subscriptions share the limit; otherwise each has its own.
    pub shared: bool,
    /// The user wrote it. A default gives way to `maxConcurrency`; a written limit does not.
    pub written: bool,
}

impl HandlerLimit {
    /// What "no limit" means.
    pub const UNLIMITED: usize = 256;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caveat {
    pub promise: Promise,
    /// The written option that gives the promise up, if it is not the broker's nature.
    pub option: Option<&'static str>,
    /// What happens instead.
    pub instead: String,
}

/// The promises that depend on the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    Stored,
    NeverDropped,
    Held,
    SharedFairly,
}

impl Promise {
    pub const ALL: [Self; 4] = [Self::Stored, Self::NeverDropped, Self::Held, Self::SharedFairly];
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stored => "stored",
            Self::NeverDropped => "never silently dropped",
            Self::Held => "held as long as the work takes",
            Self::SharedFairly => "shared fairly",
        })
    }
}
