//! Reading envelopes.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Content, DATA_FIRST, EnvelopeError, QUOTED};
use crate::Metadata;

/// A JSON object whose members have been found, and not parsed.
pub struct Event<'a> {
    json: &'a Bytes,
    members: Vec<(Text<'a>, &'a RawValue)>,
}

impl<'a> Event<'a> {
    pub fn parse(json: &'a Bytes) -> Result<Self, EnvelopeError> {
        let text = std::str::from_utf8(json).map_err(|_| EnvelopeError::NotText)?;
        // Checked here because the parser's own message would quote the payload.
        if !text.trim_ascii_start().starts_with('{') {
            return Err(EnvelopeError::NotAnObject);
        }
        let mut parser = serde_json::Deserializer::from_str(text);
        let members = parser.deserialize_map(Members)?;
        parser.end()?;
        Ok(Self { json, members })
    }

    pub fn json(&self) -> &'a Bytes {
        self.json
    }

    /// Each member's name and its JSON text.
    pub fn attributes(&self) -> impl DoubleEndedIterator<Item = (&str, &'a str)> {
        self.members.iter().map(|(name, value)| (&*name.0, value.get()))
    }

    fn raw(&self, name: &str) -> Option<&'a str> {
        self.attributes().rfind(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.raw(name).is_some_and(|value| value != "null")
    }

    /// The attribute, if it is a string that is not empty.
    pub fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        let quoted = self.raw(name).filter(|value| value.len() > 2 && value.starts_with('"'))?;
        serde_json::from_str(quoted).ok().map(|Text(text)| text)
    }

    /// False for plain JSON from a producer without Dapr, whose members are all payload.
    pub fn is_cloud_event(&self) -> bool {
        self.has("specversion")
    }

    pub fn trace_parent(&self) -> Option<Cow<'a, str>> {
        self.text("traceparent").or_else(|| self.text("traceid"))
    }

    pub fn expiration(&self) -> Option<Timestamp> {
        self.text("expiration").filter(|_| self.is_cloud_event())?.parse().ok()
    }

    /// The content type of [`Self::payload`].
    pub fn payload_type(&self) -> Cow<'a, str> {
        match self.text("datacontenttype") {
            Some(written) if self.is_cloud_event() => written,
            _ if self.is_cloud_event() && self.has("data_base64") => super::OCTET_STREAM.into(),
            // The CloudEvents specification implies this.
            _ => "application/json".into(),
        }
    }

    /// The bytes that were published. `metadata` is the message's.
    pub fn payload(&self, metadata: &Metadata) -> Result<Bytes, EnvelopeError> {
        if !self.is_cloud_event() {
            return Ok(self.json.clone());
        }
        if let Some(encoded) = self.raw("data_base64").filter(|value| *value != "null") {
            let Text(encoded) = serde_json::from_str(encoded).map_err(|_| EnvelopeError::NotBase64)?;
            return BASE64_STANDARD.decode(&*encoded).map(Bytes::from).map_err(|_| EnvelopeError::NotBase64);
        }
        let Some(data) = self.raw("data") else { return Ok(Bytes::new()) };
        let is_json = Content::of(&self.payload_type()) == Content::Json && !metadata.contains_key(QUOTED);
        if is_json || !data.starts_with('"') {
            return Ok(self.with_its_spacing(data));
        }
        Ok(match serde_json::from_str(data)? {
            Text(Cow::Borrowed(text)) => self.json.slice_ref(text.as_bytes()),
            Text(Cow::Owned(text)) => text.into(),
        })
    }

    /// In an envelope of ours, any white space around the data is the publisher's.
    fn with_its_spacing(&self, data: &str) -> Bytes {
        let ours = self.json.strip_prefix(DATA_FIRST.as_bytes());
        let Some(rest) = ours.filter(|rest| rest.trim_ascii_start().as_ptr() == data.as_ptr()) else {
            return self.json.slice_ref(data.as_bytes());
        };
        let after = rest.trim_ascii_start()[data.len()..].trim_ascii_start();
        self.json.slice_ref(&rest[..rest.len() - after.len()])
    }
}

/// A JSON string, copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(Text<'a>, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut members = Vec::with_capacity(16);
        while let Some(member) = map.next_entry()? {
            members.push(member);
        }
        Ok(members)
    }
}
