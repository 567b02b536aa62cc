//! A subscription's size and age, from Cloud Monitoring. Pub/Sub's own API has no count.

use std::collections::HashMap;
use std::error::Error;
use std::time::{Duration, SystemTime};

use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use parking_lot::Mutex;
use pillion_core::{BrokerError, root_cause};
use serde_json::Value;
use tokio::time::Instant;
use tonic::body::Body;

use crate::channel::{Channel, Client};

pub const UNFINISHED: Metric = "pubsub.googleapis.com/subscription/num_undelivered_messages";
pub const OLDEST_SECONDS: Metric = "pubsub.googleapis.com/subscription/oldest_unacked_message_age";
/// A metric is sampled each minute, shows up to two minutes later, and has gaps.
const WINDOW: Duration = Duration::from_secs(600);
/// Queries are billed, and the answer changes only once a minute.
pub const FRESH: Duration = Duration::from_secs(20);
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 1 << 20;

type Metric = &'static str;
type Answer = (Option<Sample>, Instant);

#[derive(Clone, Copy)]
pub struct Sample {
    pub value: u64,
    pub time: SystemTime,
}

pub struct Monitoring {
    channel: Channel,
    project: String,
    recent: Mutex<HashMap<(Metric, String), Answer>>,
}

impl Monitoring {
    pub fn new(channel: Channel, project: String) -> Self {
        Self { channel, project, recent: Mutex::default() }
    }

    /// The latest sample for a valid subscription id. `None` if there is none of the last ten minutes.
    pub async fn latest(&self, metric: Metric, id: &str) -> Result<Option<Sample>, BrokerError> {
        let key = (metric, id.to_owned());
        self.recent.lock().retain(|_, (_, asked)| asked.elapsed() < FRESH);
        if let Some((sample, _)) = self.recent.lock().get(&key) {
            return Ok(*sample);
        }
        let sample = read_sample(&self.query(metric, id).await?)?;
        self.recent.lock().insert(key, (sample, Instant::now()));
        Ok(sample)
    }

    async fn query(&self, metric: Metric, id: &str) -> Result<Value, BrokerError> {
        let now = Timestamp::now();
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("filter", &format!("metric.type = \"{metric}\" AND resource.labels.subscription_id = \"{id}\" AND resource.labels.project_id = \"{}\"", self.project))
            .append_pair("interval.startTime", &(now - WINDOW).to_string())
            .append_pair("interval.endTime", &now.to_string())
            .finish();
        let url = format!("https://{}/v3/projects/{}/timeSeries?{query}", self.channel.host(), self.project);
        let exchange = |client: Client, headers| async move {
            let mut request = Request::get(url).body(Body::empty())?;
            *request.headers_mut() = headers;
            let (head, body) = client.request(request).await?.into_parts();
            let body = Limited::new(body, LONGEST_ANSWER).collect().await?.to_bytes();
            Ok::<_, Box<dyn Error + Send + Sync>>((
                head.status,
                serde_json::from_slice::<Value>(&body).unwrap_or_default(),
            ))
        };
        let (status, answer) = self.channel.within(TIMEOUT, exchange).await?.map_err(|error| {
            let host = self.channel.host();
            BrokerError::unavailable(format!("cannot reach Cloud Monitoring at {host}: {}", root_cause(&*error)))
        })?;
        let words = answer["error"]["message"].as_str().unwrap_or_default();
        let cause = format!("Cloud Monitoring, which counts Pub/Sub's messages, answered {status}: {words}");
        match status {
            StatusCode::OK => Ok(answer),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(BrokerError::denied(format!("{cause} (counting needs roles/monitoring.viewer)")))
            }
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => Err(BrokerError::rejected(cause)),
            _ => Err(BrokerError::unavailable(cause)),
        }
    }
}

/// Points come newest first.
fn read_sample(answer: &Value) -> Result<Option<Sample>, BrokerError> {
    let point = &answer["timeSeries"][0]["points"][0];
    if answer.is_object() && point.is_null() {
        return Ok(None);
    }
    let value = point["value"]["int64Value"].as_str().and_then(|count| count.parse().ok());
    let time = point["interval"]["endTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let time = time.and_then(|time| SystemTime::try_from(time).ok());
    let sample = value.zip(time).map(|(value, time)| Some(Sample { value, time }));
    sample.ok_or_else(|| BrokerError::unavailable("Cloud Monitoring's answer is not a series of counts"))
}
