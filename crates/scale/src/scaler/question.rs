//! What a trigger asks for: the same keys in gRPC metadata and in a URL's query.

use pillion_config::Scale;
use pillion_core::Options;

const LONGEST_NAME: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Question {
    pub app_id: String,
    pub pubsub: Option<String>,
    pub topic: Option<String>,
    pub per_replica: u32,
}

impl Question {
    /// `only` is the one app that may be asked about, if there is one.
    pub fn read(keys: &Options, only: Option<&str>) -> Result<Self, String> {
        let text = |key| keys.get(key).map(str::trim).filter(|text| !text.is_empty());
        if let Some(key) =
            ["appId", "pubsub", "topic"].into_iter().find(|key| text(key).is_some_and(|it| it.len() > LONGEST_NAME))
        {
            return Err(format!("{key} is longer than the limit of {LONGEST_NAME} bytes"));
        }
        let app_id = text("appId")
            .or(only)
            .ok_or("appId is missing: name the app in the trigger's metadata, or in the query")?;
        if let Some(only) = only.filter(|only| *only != app_id) {
            return Err(format!("this scaler serves only app {only:?}, not {app_id:?}"));
        }
        let per_replica = match text("messageCount") {
            None => Scale::default().message_count,
            Some(count) => {
                count.parse().ok().filter(|count| *count > 0).ok_or("messageCount must be a whole number above 0")?
            }
        };
        let [pubsub, topic] = ["pubsub", "topic"].map(|key| text(key).map(str::to_owned));
        Ok(Self { app_id: app_id.to_owned(), pubsub, topic, per_replica })
    }
}

pub(crate) fn query_keys(query: &str) -> Options {
    form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}
