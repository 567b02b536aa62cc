//! Adding messages to topics.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use pillion_core::{BrokerError, Message, Stored};
use redis::{Cmd, Value};

use crate::entry;
use crate::router::{Route, Router};
use crate::settings::Trim;

const REMEMBERED_TOPICS: usize = 1024;
/// A command that waits behind this much is not held up for long.
const LIGHT_LOAD: usize = 256 << 10;

pub struct Publisher {
    /// Its own, so that no renewal waits behind large messages.
    router: Arc<Router>,
    trim: Option<Trim>,
    /// Topics that were seen to have a group. A publish to any other asks, in the same round trip.
    subscribed: Mutex<HashSet<String>>,
    has_published: AtomicBool,
    bytes_under_way: AtomicUsize,
}

struct UnderWay<'a>(&'a AtomicUsize, usize);

impl Publisher {
    pub fn new(router: Arc<Router>, trim: Option<Trim>) -> Self {
        Self { router, trim, subscribed: Mutex::default(), has_published: false.into(), bytes_under_way: 0.into() }
    }

    /// The publishes' connection, if it is in use and nothing large is on it. An acknowledgement and a publish that
    /// are ready together then leave in one write.
    pub fn lift_to(&self, key: &str) -> Option<Route> {
        let has_room = self.has_published.load(Relaxed) && self.bytes_under_way.load(Relaxed) < LIGHT_LOAD;
        has_room.then(|| self.router.to(key))
    }

    pub async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        let (route, add) = (self.router.to(topic), self.add_command(topic, message));
        self.has_published.store(true, Relaxed);
        self.bytes_under_way.fetch_add(message.body.len(), Relaxed);
        let _under_way = UnderWay(&self.bytes_under_way, message.body.len());
        if self.subscribed.lock().contains(topic) {
            return route.ask(&add).await.map(|()| Stored::Confirmed);
        }
        // Boxed, so that the usual path carries a small future.
        Box::pin(self.add_and_look_for_groups(&route, topic, add)).await
    }

    async fn add_and_look_for_groups(&self, route: &Route, topic: &str, add: Cmd) -> Result<Stored, BrokerError> {
        let mut commands = redis::pipe();
        commands.add_command(add).cmd("XINFO").arg("GROUPS").arg(topic);
        let replies = route.send_all(&commands).await?;
        let [added, groups] = replies.try_into().map_err(|_| route.unexpected())?;
        route.decode::<()>(added)?;
        if matches!(groups, Value::Array(groups) if groups.is_empty()) {
            return Ok(Stored::NoSubscription);
        }
        let mut subscribed = self.subscribed.lock();
        if subscribed.len() == REMEMBERED_TOPICS {
            subscribed.clear();
        }
        subscribed.insert(topic.to_owned());
        Ok(Stored::Confirmed)
    }

    fn add_command(&self, topic: &str, message: &Message) -> Cmd {
        let metadata: usize = message.metadata.iter().map(|(key, value)| key.len() + value.len() + 6).sum();
        let mut add = Cmd::with_capacity(10, topic.len() + message.body.len() + metadata + 64);
        add.arg("XADD").arg(topic);
        match self.trim {
            Some(Trim::ToLength(length)) => add.arg("MAXLEN").arg("~").arg(length),
            Some(Trim::ToAge(age)) => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                add.arg("MINID").arg("~").arg(now.saturating_sub(age).as_millis() as u64)
            }
            None => &mut add,
        }
        .arg("*");
        entry::write_fields(&mut add, message);
        add
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
