//! A component's options, checked.

use std::time::Duration;

use pillion_azure::{Credential, Namespace};
use pillion_core::{Caveat, HandlerLimit, OptionError, OptionReader, Options, Profile, Promise, duration};

const SCOPE: &str = "https://servicebus.azure.net//.default";
const SECOND: Duration = Duration::from_secs(1);
pub const DEFAULT_LOCK: Duration = Duration::from_secs(60);
/// The shortest that Azure allows.
pub const SHORTEST_AUTO_DELETE: Duration = Duration::from_secs(300);
/// For Azure to notice a lapsed lock and deliver the message again.
const REDELIVERY: Duration = Duration::from_secs(2);

pub struct Settings {
    pub namespace: Namespace,
    pub manages: bool,
    pub patience: Duration,
    pub most_held: usize,
    /// The longest time between renewals. `None` turns them off.
    pub renewal: Option<Duration>,
    pub creation: Creation,
    handlers: Option<usize>,
    call_deadline: Option<Duration>,
}

/// What is written for new queues and subscriptions.
#[derive(Clone, Copy, Default)]
pub struct Creation {
    pub lock: Option<Duration>,
    pub time_to_live: Option<Duration>,
    pub deliveries: Option<u32>,
    pub auto_delete: Option<Duration>,
}

impl Settings {
    pub fn read(options: &Options) -> Result<Self, Vec<OptionError>> {
        let mut owned = options.reader();
        let reader = &mut owned;
        let namespace = namespace(reader);
        let manages = !reader.flag("disableEntityManagement").unwrap_or(false);
        let patience = seconds(reader, "timeoutInSec").flatten().unwrap_or(10 * SECOND);
        let most_held = reader.count("maxActiveMessages", 1..=u32::MAX).unwrap_or(1000) as usize;
        let renewal = seconds(reader, "lockRenewalInSec").unwrap_or(Some(20 * SECOND));
        let handlers = reader.count("maxConcurrentHandlers", 0..=u32::MAX).filter(|calls| *calls > 0);
        let call_deadline = seconds(reader, "handlerTimeoutInSec").flatten();
        let creation = Creation::read(reader);
        owned.finish()?;
        let (namespace, handlers) = (namespace.expect("its absence is an error"), handlers.map(|calls| calls as usize));
        Ok(Self { namespace, manages, patience, most_held, renewal, creation, handlers, call_deadline })
    }

    pub fn profile(&self) -> Profile {
        let caveat = |promise, option, instead: &str| Caveat { promise, option: Some(option), instead: instead.into() };
        let unrenewed = "a call that outlasts the lock is repeated, as locks are not renewed";
        let deleted = "an entity that stays unused is deleted with its messages";
        let caveats = [
            self.renewal.is_none().then(|| caveat(Promise::Held, "lockRenewalInSec", unrenewed)),
            self.creation.auto_delete.map(|_| caveat(Promise::Stored, "autoDeleteOnIdleInSec", deleted)),
        ];
        Profile {
            handler_limit: HandlerLimit {
                calls: self.handlers.unwrap_or(HandlerLimit::UNLIMITED),
                shared: false,
                written: self.handlers.is_some(),
            },
            bulk_limit: Some(self.most_held),
            ordered: false,
            deliveries: self.creation.deliveries,
            call_deadline: self.call_deadline,
            recovery: Some(self.creation.lock.unwrap_or(DEFAULT_LOCK) + REDELIVERY),
            caveats: caveats.into_iter().flatten().collect(),
        }
    }
}

impl Creation {
    fn read(reader: &mut OptionReader) -> Self {
        let lives = ["defaultMessageTimeToLiveInSec", "ttl", "ttlInSeconds"];
        let life = lives.into_iter().find(|name| reader.text(name).is_some()).unwrap_or(lives[0]);
        let lasting = |text: &str| duration::parse_or_count(text, SECOND).filter(|life| *life >= SECOND);
        let auto_delete = seconds(reader, "autoDeleteOnIdleInSec").flatten();
        if auto_delete.is_some_and(|idle| idle < SHORTEST_AUTO_DELETE) {
            reader.refuse("autoDeleteOnIdleInSec", "must be 300 or more, or 0 for never");
        }
        let lockable = |text: &str| lasting(text).filter(|lock| *lock <= 300 * SECOND);
        Self {
            lock: reader.parse("lockDurationInSec", "from 1 to 300 seconds; longer calls renew their lock", lockable),
            time_to_live: reader.parse(life, "a number of seconds above 0", lasting),
            deliveries: reader.count("maxDeliveryCount", 1..=i32::MAX as u32),
            auto_delete,
        }
    }
}

fn namespace(reader: &mut OptionReader) -> Option<Namespace> {
    let (option, namespace) = match (reader.text("connectionString"), reader.text("namespaceName")) {
        (Some(text), None) => ("connectionString", Namespace::from_connection_string(text)),
        (None, Some(name)) => {
            let name = name.trim();
            let host = if name.contains(['.', ':']) { name.into() } else { format!("{name}.servicebus.windows.net") };
            ("namespaceName", Namespace::with_credential(&host, Credential::read(reader), SCOPE))
        }
        (Some(_), Some(_)) => ("namespaceName", Err("cannot stand beside connectionString: keep one of them".into())),
        (None, None) => ("connectionString", Err("is needed, or namespaceName to sign in with Entra ID".into())),
    };
    namespace.map_err(|problem| reader.refuse(option, problem)).ok()
}

fn seconds(reader: &mut OptionReader, name: &'static str) -> Option<Option<Duration>> {
    reader.parse(name, "a number of seconds", parse_seconds)
}

/// Zero or less means none.
pub fn parse_seconds(text: &str) -> Option<Option<Duration>> {
    match text.parse::<i64>() {
        Ok(..=0) => Some(None),
        // People write a huge number to mean no limit.
        Ok(seconds) => Some(Some(Duration::from_secs(seconds.min(i32::MAX.into()) as u64))),
        Err(_) => duration::parse(text).map(|time| (!time.is_zero()).then_some(time)),
    }
}
