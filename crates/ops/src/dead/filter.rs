//! Which dead letters are meant.

use jiff::Timestamp;
use pillion_core::{DeadLetter, Message};
use ring::digest::{Context, SHA256};

use crate::Content;

/// A letter must meet all that is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    /// Each is a letter's id, or its event's.
    pub ids: Vec<String>,
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
    pub before: Option<Timestamp>,
    /// Text in its payload or in the app's last response.
    pub contains: Option<String>,
}

impl Filter {
    pub fn is_for_all(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn admits(&self, letter: &Message, is_raw: bool) -> bool {
        if self.is_for_all() {
            return true;
        }
        let record = DeadLetter::read(&letter.metadata);
        let (record, content) = (record.as_ref(), || Content::of(letter.clone(), is_raw));
        let is_named =
            || self.ids.contains(&id_of(letter)) || content().event_id.is_some_and(|id| self.ids.contains(&id));
        let has = |text: &String| {
            record.is_some_and(|it| it.response.contains(text)) || content().payload.as_str().contains(text)
        };
        self.reason.as_ref().is_none_or(|reason| record.is_some_and(|it| it.reason == *reason))
            && self.since.is_none_or(|since| record.is_some_and(|it| it.time >= since))
            && self.before.is_none_or(|before| record.is_some_and(|it| it.time < before))
            && (self.ids.is_empty() || is_named())
            && self.contains.as_ref().is_none_or(has)
    }
}

/// Made from the letter itself, since on some brokers its own id is a position, which passes to another letter.
pub(super) fn id_of(letter: &Message) -> String {
    let mut hash = Context::new(&SHA256);
    if let Some(DeadLetter { time, topic, consumer_id, .. }) = DeadLetter::read(&letter.metadata) {
        hash.update(format!("{time} {topic:?} {consumer_id:?} ").as_bytes());
    }
    hash.update(&letter.body);
    hash.finish().as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
