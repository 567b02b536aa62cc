//! The entities behind a group, and their addresses.

use std::fmt;
use std::time::Duration;

use pillion_core::{BrokerError, Group, Queue, parse_flag};

use crate::settings::parse_seconds;

const DEAD_LETTERS: &str = "/$DeadLetterQueue";
const LONGEST_PATH: usize = 260;
const LONGEST_SUBSCRIPTION: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Queue,
    Topic,
    Subscription,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone)]
pub struct Layout {
    /// `None` for a queue.
    pub topic: Option<String>,
    /// The queue or subscription.
    pub path: String,
    /// Nothing can be sent to one subscription alone, so each has a queue for its replays.
    pub replay: Option<String>,
    pub sessions: Option<Sessions>,
    pub per_process: bool,
}

#[derive(Clone, Copy)]
pub struct Sessions {
    pub most: usize,
    /// So many more may be held while a message of theirs is retried. A limit that the user wrote allows none.
    pub most_resting: usize,
    /// How long a session that gives or needs nothing is kept. `None` is for ever.
    pub idle: Option<Duration>,
    pub per_call: usize,
}

impl Layout {
    /// `kind` is what the component publishes to.
    pub fn of(kind: Kind, group: &Group) -> Result<Self, BrokerError> {
        let Group { topic, consumer_id, per_process, .. } = group;
        if kind == Kind::Queue {
            check_name(kind, entity_of(topic))?;
            return Ok(Self { topic: None, path: topic.clone(), replay: None, sessions: None, per_process: false });
        }
        check_name(kind, topic)?;
        check_name(Kind::Subscription, entity_of(consumer_id))?;
        let replay = format!("pillion-replay/{topic}/{consumer_id}");
        Ok(Self {
            topic: Some(topic.clone()),
            path: format!("{topic}/Subscriptions/{consumer_id}"),
            replay: (!per_process && check_name(Kind::Queue, &replay).is_ok()).then_some(replay),
            sessions: requires_sessions(group).then(|| Sessions::of(group)).transpose()?,
            per_process: *per_process,
        })
    }

    pub fn kind(&self) -> Kind {
        if self.topic.is_some() { Kind::Subscription } else { Kind::Queue }
    }

    /// Some apps subscribe to an entity's dead letters by their address. The admin API does not know that address.
    pub fn is_entity(&self) -> bool {
        entity_of(&self.path) == self.path
    }

    /// The queue or subscription, and then any replay queue.
    pub fn entities(&self) -> impl Iterator<Item = (Kind, &str)> {
        [(self.kind(), self.path.as_str())].into_iter().chain(self.replay.as_deref().map(|path| (Kind::Queue, path)))
    }

    /// Where the messages of `queue` are, in the order of [`Self::entities`].
    pub fn addresses(&self, queue: Queue) -> Vec<String> {
        let suffix = if queue == Queue::Dead { DEAD_LETTERS } else { "" };
        let has_any = self.is_entity() || queue == Queue::Live;
        self.entities().filter(|_| has_any).map(|(_, path)| format!("{path}{suffix}")).collect()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind(), self.path)
    }
}

impl Sessions {
    fn of(group: &Group) -> Result<Self, BrokerError> {
        let refuse = |key, expected| BrokerError::rejected(format!("the subscription's {key} must be {expected}"));
        let (most, idle) = ("maxConcurrentSessions", "sessionIdleTimeoutInSec");
        let above_zero = |text: &str| text.parse().ok().filter(|count| *count > 0);
        Ok(Self {
            most: key(group, most).map_or(Some(8), above_zero).ok_or_else(|| refuse(most, "a whole number above 0"))?,
            most_resting: if key(group, most).is_some() { 0 } else { 100 },
            idle: key(group, idle)
                .map_or(Some(Some(Duration::from_secs(1))), parse_seconds)
                .ok_or_else(|| refuse(idle, "a number of seconds"))?,
            per_call: group.lanes().per_call,
        })
    }
}

pub fn requires_sessions(group: &Group) -> bool {
    key(group, "requireSessions").and_then(parse_flag).unwrap_or(false)
}

fn key<'a>(group: &'a Group, name: &str) -> Option<&'a str> {
    let (_, value) = group.metadata.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.trim()).filter(|value| !value.is_empty())
}

fn entity_of(name: &str) -> &str {
    let split = name.split_at_checked(name.len().saturating_sub(DEAD_LETTERS.len()));
    split.filter(|(_, end)| end.eq_ignore_ascii_case(DEAD_LETTERS)).map_or(name, |(entity, _)| entity)
}

/// Azure's rules. They also keep a name from reaching another address, or from adding to a URL.
pub fn check_name(kind: Kind, name: &str) -> Result<(), BrokerError> {
    let (marks, longest) =
        if kind == Kind::Subscription { (".-_", LONGEST_SUBSCRIPTION) } else { (".-_/", LONGEST_PATH) };
    let plain = |c: char| c.is_ascii_alphanumeric();
    let valid = name.len() <= longest
        && name.starts_with(plain)
        && name.ends_with(plain)
        && name.chars().all(|c| plain(c) || marks.contains(c))
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."));
    if valid {
        return Ok(());
    }
    let remedy = if kind == Kind::Subscription { "; set consumerID to such a name" } else { "" };
    Err(BrokerError::rejected(format!(
        "{name:?} cannot name a Service Bus {kind}, which takes up to {longest} letters, digits and {marks:?}, \
         with a letter or digit at each end{remedy}"
    )))
}
