//! Adding messages to topics.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use pillion_core::{BrokerError, Message, Stored};
use redis::{Cmd, Value};

use crate::entry;
use crate::router::{Route, Router};
use crate::settings::Trim;

const REMEMBERED_TOPICS: usize = 1024;

pub struct Publisher {
    /// Its own, so that no renewal waits behind large messages.
    router: Arc<Router>,
    trim: Option<Trim>,
    /// Topics that were seen to have a group. A publish to any other asks, in the same round trip.
    subscribed: Mutex<HashSet<String>>,
}

impl Publisher {
    pub fn new(router: Arc<Router>, trim: Option<Trim>) -> Self {
        Self { router, trim, subscribed: Mutex::default() }
    }

    pub async fn publish(&self, topic: &str, message: &Message) -> Result<Stored, BrokerError> {
        let (route, add) = (self.router.to(topic), self.add_command(topic, message));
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
