//! Listing dead letters, and replaying them while the page comes and goes.

use std::rc::Rc;

use http::StatusCode;
use pillion_ops::{Fate, Filter, Letter, Name, Payload, Pick, Removed, Selection, Target, list_dead};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Api;
use crate::reply::{Refusal, Reply, json};

const LETTERS_SHOWN: usize = 50;
const BYTES_SHOWN: usize = 16 << 10;

/// With neither `ids` nor `contains`, all of the subscription's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Letters {
    of: Name,
    ids: Option<Vec<String>>,
    contains: Option<String>,
}

#[derive(Serialize)]
pub struct Progress {
    /// Tells one replay from the next.
    number: u64,
    running: bool,
    found: u64,
    done: u64,
    error: Option<String>,
}

impl Api {
    pub(super) async fn list_dead(&self, letters: Letters) -> Result<Reply, Refusal> {
        let (target, filter) = self.find(letters).await?;
        let found = list_dead(&target, &filter, LETTERS_SHOWN).await.map_err(Refusal::failed)?;
        Ok(json(&json!({ "letters": Value::from_iter(found.letters.iter().map(as_text)), "more": found.has_more })))
    }

    pub(super) async fn start_replay(self: &Rc<Self>, letters: Letters) -> Result<Reply, Refusal> {
        let (target, filter) = self.find(letters).await?;
        let number = match &*self.replay.borrow() {
            Some(last) if last.running => {
                return Err(Refusal::new(StatusCode::CONFLICT, "another replay is still running"));
            }
            last => last.as_ref().map_or(1, |last| last.number + 1),
        };
        let api = self.clone();
        let show = move |running, Removed { found, done, error, .. }: &Removed| {
            api.replay.replace(Some(Progress { number, running, found: *found, done: *done, error: error.clone() }));
        };
        show(true, &Removed::default());
        let api = self.clone();
        self.replays.spawn_local(async move {
            let report = match Pick::of(&target, &filter).await {
                Ok(pick) => pick.remove(Fate::Replay, &api.stop, |report| show(true, report)).await,
                Err(error) => Removed { error: Some(error.cause), ..Removed::default() },
            };
            api.looks.lock().await.outdate();
            show(false, &report);
        });
        Ok(json(&json!({ "number": number })))
    }

    async fn find(&self, Letters { of, ids, contains }: Letters) -> Result<(Target, Filter), Refusal> {
        if ids.as_ref().is_some_and(Vec::is_empty) {
            return Err(Refusal::bad_request("no letter is named"));
        }
        let (targets, _) = self.project().await.known(&Selection::default());
        let target = targets.into_iter().find(|target| target.name == of);
        let target =
            target.ok_or_else(|| Refusal::bad_request(format!("the console's files have no component for {of}")))?;
        Ok((target, Filter { ids: ids.unwrap_or_default(), contains, ..Filter::default() }))
    }
}

/// The payload goes as a string, so that the page neither rounds its numbers nor has anything to interpret.
fn as_text(letter: &Letter) -> Value {
    let Letter { id, shelf, time, reason, attempts, response, content, .. } = letter;
    let data = content.payload.as_str();
    json!({
        "id": id, "where": shelf, "time": time, "reason": reason, "attempts": attempts, "response": response,
        "eventId": content.event_id,
        "data": data[..data.floor_char_boundary(BYTES_SHOWN)],
        "isCut": data.len() > BYTES_SHOWN,
        "isBase64": matches!(content.payload, Payload::Base64(_)),
    })
}
