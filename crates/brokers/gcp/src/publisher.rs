//! Publishing. Each topic and ordering key has one request under way, and what comes meanwhile forms the next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_core::{BrokerError, Stored};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tonic::Code;

use crate::channel::Channel;
use crate::proto::PubsubMessage;
use crate::rpc::{BATCH, Fault};
use crate::{names, wire};

const REMEMBERED_TOPICS: usize = 1024;
/// How often to ask whether a topic has got a subscription. Such calls have a small quota.
const RECHECK: Duration = Duration::from_secs(1);
/// A question that fails holds up its publish.
const RECHECK_AFTER_FAILURE: Duration = Duration::from_mins(1);

type Outcome = Result<Stored, BrokerError>;
/// A topic's id and an ordering key.
type Lane = (String, String);

struct Entry {
    message: PubsubMessage,
    reply: oneshot::Sender<Outcome>,
}

pub struct Publisher {
    /// Its own, so that no renewal waits behind large messages.
    channel: Channel,
    project: String,
    creates_topics: bool,
    /// A lane is here for as long as its task runs.
    lanes: Mutex<HashMap<Lane, VecDeque<Entry>>>,
    /// What was last learnt of each topic's subscriptions, and when to ask again.
    audiences: Mutex<HashMap<String, (Stored, Option<Instant>)>>,
}

impl Publisher {
    pub fn new(channel: Channel, project: String, creates_topics: bool) -> Arc<Self> {
        Arc::new(Self { channel, project, creates_topics, lanes: Mutex::default(), audiences: Mutex::default() })
    }

    pub async fn publish(self: &Arc<Self>, topic: &str, message: PubsubMessage) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let lane = (topic.to_owned(), message.ordering_key.clone());
        let start = |lane: &Lane| {
            tokio::spawn(self.clone().run(lane.clone()));
            VecDeque::new()
        };
        self.lanes.lock().entry(lane).or_insert_with_key(start).push_back(Entry { message, reply });
        outcome.await.unwrap_or_else(|_| Err(BrokerError::unavailable("the process is ending")))
    }

    async fn run(self: Arc<Self>, lane: Lane) {
        let (topic, key) = &lane;
        while let Some(batch) = self.next_batch(&lane) {
            let (mut parts, mut blocked) = (vec![batch], None);
            while let Some(mut part) = parts.pop() {
                part.retain(|entry| !entry.reply.is_closed());
                let result = match blocked.clone() {
                    _ if part.is_empty() => continue,
                    Some(fault) => Err(fault),
                    None => self.send(topic, &part).await,
                };
                // A topic's schema may refuse one message, which must not take the others with it.
                if part.len() > 1 && matches!(result, Err(Fault { code: Code::InvalidArgument, .. })) {
                    parts.extend([part.split_off(part.len() / 2), part]);
                    continue;
                }
                blocked = result.clone().err().filter(|fault| fault.error.is_transient());
                part.into_iter().for_each(|entry| drop(entry.reply.send(result.clone().map_err(Into::into))));
            }
            // Later messages of a key must not pass those that will be sent again.
            if let Some(fault) = blocked.filter(|_| !key.is_empty()) {
                for entry in self.lanes.lock().get_mut(&lane).map(std::mem::take).unwrap_or_default() {
                    let _may_have_left = entry.reply.send(Err(fault.error.clone()));
                }
            }
        }
    }

    /// `None` ends the lane.
    fn next_batch(&self, lane: &Lane) -> Option<Vec<Entry>> {
        let mut lanes = self.lanes.lock();
        let (queue, mut batch, mut room) = (lanes.get_mut(lane)?, Vec::new(), wire::MOST_BYTES);
        while let Some(size) = queue.front().map(|entry| wire::size(&entry.message))
            && size <= room
            && batch.len() < BATCH
        {
            if let Some(entry) = queue.pop_front().filter(|entry| !entry.reply.is_closed()) {
                room -= size;
                batch.push(entry);
            }
        }
        if batch.is_empty() {
            lanes.remove(lane);
        }
        (!batch.is_empty()).then_some(batch)
    }

    async fn send(&self, id: &str, batch: &[Entry]) -> Result<Stored, Fault> {
        let topic = names::topic(&self.project, id)?;
        let publish = || self.channel.publish(&topic, batch.iter().map(|entry| entry.message.clone()).collect());
        let store = async {
            match publish().await {
                Err(Fault { code: Code::NotFound, .. }) if self.creates_topics => {
                    self.audiences.lock().remove(&topic);
                    self.channel.create_topic(&topic).await?;
                    publish().await.map(|()| Some(Stored::NoSubscription))
                }
                result => result.map(|()| None),
            }
        };
        let (stored, audience) = tokio::join!(store, self.audience(&topic));
        stored.map(|of_new_topic| of_new_topic.unwrap_or(audience))
    }

    async fn audience(&self, topic: &str) -> Stored {
        let known = self.audiences.lock().get(topic).copied();
        if let Some((stored, _)) = known.filter(|(_, again)| again.is_none_or(|again| Instant::now() < again)) {
            return stored;
        }
        let (stored, pause) = match self.channel.has_subscriptions(topic).await {
            Ok(false) => (Stored::NoSubscription, Some(RECHECK)),
            // A mere publisher may not ask.
            Ok(true) | Err(Fault { code: Code::PermissionDenied, .. }) => (Stored::Confirmed, None),
            Err(_) => (Stored::Confirmed, Some(RECHECK_AFTER_FAILURE)),
        };
        let mut audiences = self.audiences.lock();
        if audiences.len() >= REMEMBERED_TOPICS {
            audiences.clear();
        }
        audiences.insert(topic.to_owned(), (stored, pause.map(|pause| Instant::now() + pause)));
        stored
    }
}
