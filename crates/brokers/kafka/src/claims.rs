//! The claim contract on a compacted topic.
//!
//! Each owner writes only its own row for a key, and then reads. Of two rivals at least the later one sees the
//! other, and withdraws. Rows are timed by the broker, which stamps them as it appends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use pillion_core::{Acquired, BrokerError, Claim, ClaimStore};
use rdkafka::Message as _;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::inspector::Inspector;
use crate::publisher::Publisher;
use crate::record::Outgoing;
use crate::table::Table;

/// How long our own clock is trusted to carry on from the broker's.
const CLOCK_LASTS: Duration = Duration::from_secs(60);

pub struct TopicClaims {
    topic: String,
    inspector: Arc<Inspector>,
    publisher: Arc<Publisher>,
    /// Each claim, and when it lapses.
    table: Table<(Claim, i64)>,
    /// The broker's time at our latest write, and ours.
    clock: Mutex<Option<(i64, Instant)>>,
    /// When each claim that we won lapses, by its row's key.
    won: Mutex<HashMap<String, i64>>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    finished: bool,
    /// How long it lasts from the record's time.
    millis: i64,
}

impl TopicClaims {
    pub fn new(topic: String, inspector: Arc<Inspector>, publisher: Arc<Publisher>) -> Self {
        Self { topic, inspector, publisher, table: Table::new(parse), clock: Mutex::default(), won: Mutex::default() }
    }

    /// Returns the broker's time.
    async fn write(&self, row_key: &str, row: Option<Row>) -> Result<i64, BrokerError> {
        let value = row.map(|row| json!(row).to_string().into());
        let now = self.publisher.send(&self.topic, Outgoing::row(row_key.to_owned(), value)).await?;
        *self.clock.lock() = Some((now, Instant::now()));
        Ok(now)
    }

    async fn now(&self) -> Result<i64, BrokerError> {
        let known = self.clock.lock().filter(|(_, at)| at.elapsed() < CLOCK_LASTS);
        match known {
            Some((then, at)) => Ok(then + millis(at.elapsed())),
            None => self.write("clock", None).await,
        }
    }

    async fn live(&self, chosen: impl Fn(&str) -> bool) -> Result<Vec<Claim>, BrokerError> {
        // The time comes first: a renewal from before it is then sure to be read.
        let now = self.now().await?;
        let rows = self.table.rows(&self.inspector, &self.topic).await?;
        let live = rows.by_offset.values().filter(|(_, (claim, lapses))| *lapses > now && chosen(&claim.key));
        Ok(live.map(|(_, (claim, _))| claim.clone()).collect())
    }

    async fn standing(&self, key: &str, owner: &str) -> Result<Acquired, BrokerError> {
        let claims = self.live(|other| other == key).await?;
        Ok(match claims.iter().filter(|claim| claim.finished || claim.owner != owner).map(|it| it.finished).max() {
            Some(true) => Acquired::Finished,
            Some(false) => Acquired::Taken,
            None => Acquired::Ours,
        })
    }
}

#[async_trait]
impl ClaimStore for TopicClaims {
    async fn acquire(&self, key: &str, owner: &str, lease: Duration) -> Result<Acquired, BrokerError> {
        let row_key = row_key(key, owner);
        let held_until = self.won.lock().remove(&row_key);
        if held_until.is_none()
            && let refused @ (Acquired::Taken | Acquired::Finished) = self.standing(key, owner).await?
        {
            return Ok(refused);
        }
        let now = self.write(&row_key, Some(Row { finished: false, millis: millis(lease) })).await?;
        let is_unbroken = held_until.is_some_and(|end| now < end);
        let acquired = if is_unbroken { Acquired::Ours } else { self.standing(key, owner).await? };
        if acquired == Acquired::Ours {
            self.won.lock().insert(row_key, now + millis(lease));
        } else {
            self.write(&row_key, None).await?;
        }
        Ok(acquired)
    }

    async fn finish(&self, key: &str, owner: &str, remember: Duration) -> Result<(), BrokerError> {
        let row_key = row_key(key, owner);
        self.won.lock().remove(&row_key);
        self.write(&row_key, Some(Row { finished: true, millis: millis(remember) })).await.map(drop)
    }

    async fn release(&self, key: &str, owner: &str) -> Result<(), BrokerError> {
        let row_key = row_key(key, owner);
        self.won.lock().remove(&row_key);
        self.write(&row_key, None).await.map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Claim>, BrokerError> {
        self.live(|key| key.starts_with(prefix)).await
    }
}

fn row_key(key: &str, owner: &str) -> String {
    json!([key, owner]).to_string()
}

fn millis(time: Duration) -> i64 {
    time.as_millis() as i64
}

fn parse(record: &BorrowedMessage) -> Option<(Claim, i64)> {
    let (key, owner) = serde_json::from_slice(record.key()?).ok()?;
    let Row { finished, millis } = serde_json::from_slice(record.payload()?).ok()?;
    Some((Claim { key, owner, finished }, record.timestamp().to_millis()?.saturating_add(millis)))
}
