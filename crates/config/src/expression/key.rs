//! `idempotencyKey`: which messages are the same work.

use cel::Value;
use pillion_core::{Metadata, envelope};
use serde::de::IgnoredAny;

use super::event::FIRST_INEXACT;
use super::{Event, Expression, Wanted};

#[derive(Clone, Debug, PartialEq)]
pub struct IdempotencyKey {
    expression: Expression,
    wanted: Wanted,
}

impl IdempotencyKey {
    /// The error completes "the expression ...".
    pub(crate) fn compile(source: &str) -> Result<Self, String> {
        let (expression, mut wanted) = (Expression::compile(source.trim())?, Wanted::default());
        if let Some(name) = expression.unknown_variable(&[Event::NAME]) {
            return Err(format!("uses the unknown name {name:?}"));
        }
        if expression.unknown_variable(&[]).is_none() {
            return Err("does not read `event`, so all messages would count as one".into());
        }
        wanted.add(&expression);
        Ok(Self { expression, wanted })
    }

    /// `7` and `"7"` are one key. The error completes "the expression ...", and holds nothing of the message.
    pub fn of(&self, event: &envelope::Event, metadata: &Metadata) -> Result<String, String> {
        let evaluate = |json| Event::parse(json, &self.wanted)?.evaluate(&self.expression);
        let opened = with_text_as_json(event, metadata);
        let value = match &opened {
            // The key may also be the text itself.
            Some(opened) => evaluate(opened)
                .and_then(as_key)
                .or_else(|first| evaluate(event.json()).and_then(as_key).or(Err(first))),
            None => evaluate(event.json()).and_then(as_key),
        };
        value.and_then(|key| if key.is_empty() { Err("gives an empty string".into()) } else { Ok(key) })
    }
}

fn as_key(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.to_string()),
        Value::Int(number) => Ok(number.to_string()),
        Value::UInt(number) => Ok(number.to_string()),
        // Two ids that round to one double would make one of their messages vanish.
        Value::Float(number) if number.abs() < FIRST_INEXACT as f64 => Ok(number.to_string()),
        Value::Float(_) => Err("gives a number too large to be exact; send such ids as strings".into()),
        other => Err(format!("gives a {}, not a string or a number", other.type_of())),
    }
}

/// SDKs often send JSON as text or bytes. This is the event as if it had been sent as JSON.
fn with_text_as_json(event: &envelope::Event, metadata: &Metadata) -> Option<Vec<u8>> {
    let is_wrapped = |(name, json): (&str, &str)| name == "data_base64" || name == "data" && json.starts_with('"');
    if !event.is_cloud_event() || !event.attributes().any(is_wrapped) {
        return None;
    }
    let payload = event.payload(metadata).ok()?;
    let is_json = matches!(payload.trim_ascii_start().first(), Some(b'{' | b'['))
        && serde_json::from_slice::<IgnoredAny>(&payload).is_ok();
    // Of repeated members the last counts.
    let open_object = event.json().trim_ascii_end().strip_suffix(b"}")?;
    is_json.then(|| [open_object, br#","data":"#, &payload, b"}"].concat())
}
